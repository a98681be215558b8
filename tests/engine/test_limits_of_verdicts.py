"""Each threshold in judging the counts, from both sides."""

import pytest

from otel_prefixcache.engine.verdict.patterns import pattern_of_counts
from tests.engine.calls import OPENING, RULES, Calls, limit, marked, rounds, system, user, variants
from tests.support.callers import words

FILE = [{"type": "file", "file": {"file_id": "file_1"}}]
CLAUDE = {"model": "claude-sonnet-4-6"}


def last_outcome(*counts, **fields):
    """Of a chat that only appends."""
    calls = Calls(**fields)
    for turn, usage in enumerate(counts):
        calls.send([*OPENING, *rounds(turn)], usage)
    return calls[-1].outcome


@limit(200, 400)
def test_a_few_hundred_tokens_are_forgiven(size, within):
    assert last_outcome((2000, 0), (2100, 2000 - size)) == ("hit" if within else "miss")


@limit(4000, 6000)
def test_and_a_twentieth_of_a_long_prompt(size, within):
    assert last_outcome((100_000, 0), (100_100, 100_000 - size)) == ("hit" if within else "miss")


@limit(600, 1100)
def test_the_doubt_about_a_tail_is_half_of_it(size, within):
    calls, history = Calls(), [*OPENING, *rounds(1, tokens=800)]
    calls.send([*history, user(words("tail", 1000))], (4130, 0))
    verdict = calls.send([*history, *rounds(1, "next")], (3200, 3130 - size))
    assert verdict.outcome == ("hit" if within else "miss")


@pytest.mark.parametrize(("read", "outcome"), [(1150, "hit"), (800, "miss")])
def test_text_ahead_of_a_file_has_four_to_five_bytes_a_token(read, outcome):
    calls = Calls()
    calls.send([RULES, user(FILE)], (50_000, 0))
    verdict = calls.send([RULES, user("Another question.")], (1600, read))
    assert verdict.outcome == outcome


@limit(500, 2000)
def test_a_provider_may_add_a_thousand_tokens_to_a_head(size, within):
    calls, history = Calls(), rounds(3, tokens=2000)
    calls.send([*OPENING, *history[:4]], (9530, 0))
    calls.send([*OPENING, *history], (13_530, 2200 + size), reasoning_effort="low")
    assert calls.causes == ["settings_changed" if within else "provider_miss"]


@limit(4000, 8000)
def test_a_marked_prompt_may_be_under_a_minimum_that_no_rule_gives(size, within):
    calls = Calls(**CLAUDE)
    for turn in range(2):
        calls.send([RULES, user(marked("Go.")), *rounds(turn)], (size, 0, 0))
    assert calls[-1].outcome == ("too_short" if within else "miss")


@limit(1500, 3000)
def test_an_unknown_server_may_cache_only_whole_blocks(size, within):
    outcome = last_outcome((10_000, 0), (10_100, 10_000 - size), model="own")
    assert outcome == ("hit" if within else "miss")


@limit(3000, 6000)
def test_reads_that_are_far_apart_show_no_wider_grid(size, within):
    outcome = last_outcome((8200, 0), (16_400, 8192), (16_384 + size, 16_384), (23_000, 16_384))
    assert outcome == ("hit" if within else "miss")


@pytest.mark.parametrize(("read", "outcome"), [(2560, "hit"), (2688, "miss")])
def test_a_first_read_may_lie_on_a_coarse_grid(read, outcome):
    assert last_outcome((3400, 0), (3500, read), model="gpt-5.3") == outcome


@pytest.mark.parametrize(("count", "outcome"), [(2, "cold"), (3, "miss")])
def test_a_third_variant_shows_a_variable_part(count, outcome):
    calls = variants(lambda part: [system(f"{part} {RULES['content']}"), user("Go.")], count)
    assert calls[-1].outcome == outcome


@pytest.mark.parametrize(("count", "outcome"), [(6, "cold"), (7, "miss")])
def test_heads_that_differ_at_their_end_take_more(count, outcome):
    calls = variants(lambda part: [system(f"{RULES['content']} {part}"), user("Go.")], count)
    assert calls[-1].outcome == outcome


@limit(1300, 700)
def test_a_stretch_under_a_thousand_tokens_is_boilerplate(size, within):
    fixed = words("fixed", size)
    calls = variants(lambda part: [system(f"{part} {fixed}"), user(words(part, 900))], model="own")
    assert (calls[-1].outcome == "miss") == within


@limit(3600, 4 * 3600)
def test_one_shot_calls_expire_unless_the_service_was_idle(size, within):
    calls = Calls()
    for number in range(2):
        calls.send([RULES, user(f"Question {number}")], (1550, 0), at=float(size * number))
    assert calls.causes == ["ttl_expired"] * within


@limit(200, 500)
def test_an_agent_gets_a_few_minutes_to_show_that_it_goes_on(size, within):
    calls = Calls(model="gpt-5.6", tools=[{"type": "function", "function": {"name": "read"}}])
    for number in range(11):
        calls.send([RULES, user(f"Question {number}")], (1550, 0, 1550), at=size * number / 10)
    assert calls.causes == ([] if within else ["breakpoint_on_volatile"])


@limit(10, 80)
def test_an_input_count_that_matches_what_was_cached_holds_it(size, within):
    calls = Calls(api="messages", **CLAUDE)
    calls.send([user([*FILE, *marked("Sum this up.")])], (10_000 + size, 0, 5000))
    assert calls.turn.reply.usage.input == (5000 if within else 10_000) + size


@limit(3000, 2000)
def test_a_first_count_holds_its_reads_if_the_text_cannot_have_so_many(size, within):
    calls = Calls(api="messages", model="own")
    calls.send([user(RULES["content"])], (size, 900))
    assert calls.turn.reply.usage.input == size - 900 * within


def pattern(*reads, start=20_000, growth=1000):
    return pattern_of_counts((start + growth * turn, read) for turn, read in enumerate((0, *reads)))


def following(turns, drops=(), share=0.0):
    """Reads of the previous turn's input, or of a share of it."""
    return [int((20_000 + 1000 * n) * (share if n in drops else 1)) for n in range(turns)]


@limit(1000, 4000)
def test_a_flat_curve_reads_under_a_tenth(size, within):
    assert pattern(*[size] * 5) == ("flat_zero" if within else "steady_decline")


@limit(0.4, 0.7)
def test_a_drop_reads_under_half(size, within):
    reads = following(12, (4, 7, 10), size)
    assert pattern(100, *reads[1:]) == ("sawtooth" if within else "healthy")


@pytest.mark.parametrize(
    ("turns", "drops", "name"),
    [
        (3, (), "undetermined"),
        (4, (), "healthy"),
        (9, (2, 5), "healthy"),
        (20, (2, 9, 18), "sawtooth"),
        (26, (2, 12, 24), "healthy"),
    ],
)
def test_a_sawtooth_is_three_drops_in_twenty_turns(turns, drops, name):
    assert pattern(*following(turns, drops)) == name


@limit(20, 70)
def test_a_plateau_may_wobble(size, within):
    reads = [1500 + size * (turn % 2) for turn in range(8)]
    assert (pattern(*reads, start=6000, growth=500) == "steady_decline") == within


@limit(1900, 3000)
def test_a_plain_log_forgives_a_common_step(size, within):
    assert (pattern(*[32_000 - size] * 6, start=32_000, growth=1) == "healthy") == within


@limit(3500, 6000)
def test_and_the_widest_step_while_reads_wobble(size, within):
    reads = [30_000 - size + 10 * (turn % 2) for turn in range(9)]
    assert (pattern(*reads, start=30_000, growth=1) == "healthy") == within
