"""Each threshold in finding the earlier call, from both sides."""

import pytest

from otel_prefixcache.engine.sessions import finder
from otel_prefixcache.engine.sessions.lookalikes import find_lookalikes
from otel_prefixcache.store.memory import MemoryStore
from tests.engine.calls import (
    OPENING,
    RULES,
    Calls,
    assistant,
    exchange,
    limit,
    prompts,
    rounds,
    system,
    tool_round,
    user,
)
from tests.support.callers import words

OTHER_OPENING = [RULES, user("Something else entirely.")]
SUMMARY = words("summary", 300)


@limit(8, 30)
def test_the_earlier_calls_end_is_sought_among_the_last_blocks(size, within):
    calls, history = Calls(), rounds(4)
    calls.send([*OPENING, *history[:-2]])
    calls.send([*OPENING, *history])
    calls.send([*OTHER_OPENING, *history[2:], *rounds(size, "later")])
    assert calls.joined == within


@limit(150, 400)
def test_however_wide_the_last_turn_up_to_a_bound(size, within):
    calls, history = Calls(), rounds(4)
    calls.send([*OPENING, *history[:-2]])
    calls.send([*OPENING, *history])
    calls.send([*OTHER_OPENING, *history[2:], *tool_round(*map(str, range(size)))])
    assert calls.joined == within


@limit(10, 2)
def test_two_small_blocks_in_common_are_chance(size, within):
    calls, last = Calls(), rounds(1, tokens=size)
    calls.send([*OPENING, *rounds(2, "one"), *last])
    calls.send([*OTHER_OPENING, *rounds(2, "two"), *last, *rounds(1, "next")])
    assert calls.joined == within


@limit(2, 1)
def test_four_small_blocks_in_common_are_not(size, within):
    calls, last = Calls(), rounds(size, tokens=2)
    calls.send([*OPENING, *rounds(2, "one"), *last])
    calls.send([*OTHER_OPENING, *rounds(2, "two"), *last, *rounds(1, "next")])
    assert calls.joined == within


@limit(6, 20)
def test_other_workers_may_take_a_few_turns_after_the_first(size, within):
    calls = Calls()
    calls.send(OPENING)
    calls.send([RULES, user("Another user, who is now the latest with this head.")])
    calls.send([*OPENING, *rounds(size)])
    assert calls.joined == within


@limit(40, 100)
def test_a_summary_is_sought_among_recent_replies(size, within):
    calls = Calls()
    calls.send([*OPENING, *rounds(4)], says=SUMMARY)
    for number in range(size):
        calls.send([RULES, user(f"Task {number}"), *rounds(1, number)], says=words(number, 20))
    calls.send([RULES, user(SUMMARY)])
    assert calls.joined == within


@limit(2, 4)
def test_a_summary_is_one_of_the_first_blocks(size, within):
    calls = Calls()
    calls.send([*OPENING, *rounds(9)], says=SUMMARY)
    calls.send([RULES, *(user(f"Note {n}") for n in range(size)), user(SUMMARY)])
    assert calls.joined == within


@limit(300, 900)
def test_a_summary_is_near_the_top_of_its_block(size, within):
    calls = Calls()
    calls.send([*OPENING, *rounds(9)], says=SUMMARY)
    calls.send([RULES, user(f"{words('preamble', size)} {SUMMARY}")])
    assert calls.joined == within


@pytest.mark.parametrize(
    ("kept", "found"),
    [(slice(10), True), (slice(5), False), (slice(12, 99), True), (slice(40, 99), False)],
)
def test_a_few_phrases_from_the_start_of_a_summary_are_enough(kept, found):
    calls = Calls()
    calls.send([*OPENING, *rounds(9)], says=SUMMARY)
    calls.send([RULES, user(" ".join(SUMMARY.split()[kept]))])
    assert calls.joined == found


@pytest.mark.parametrize(
    ("says", "found"), [("We fixed the queue and its tests.", True), ("It is done.", False)]
)
def test_a_very_short_reply_is_no_summary(says, found):
    calls = Calls()
    calls.send([*OPENING, *rounds(9)], says=says)
    calls.send([RULES, user(f"Notes: {says}")])
    assert calls.joined == found


@pytest.mark.parametrize(("call_id", "found"), [("call_x81hq0b7ma4k", True), ("call_7", False)])
def test_only_a_long_call_id_proves_a_session(call_id, found):
    calls = Calls()
    calls.send([*OPENING, *rounds(2)], call_id=call_id)
    calls.send([*OTHER_OPENING, *tool_round(call_id)])
    assert calls.joined == found


@limit(20, 5)
def test_a_transcript_grows_by_more_than_a_few_words(size, within):
    calls, log = Calls(), words("log", 30)
    calls.send([RULES, user(log)])
    calls.send([RULES, user(log + words("entry", size))])
    assert calls.joined == within


@limit(1000, 250)
def test_a_transcript_is_followed_through_a_change_above_it_once_it_is_long(size, within):
    calls, log = Calls(), words("log", size)
    calls.send([RULES, user(f"Files: a\n{log}")])
    calls.send([RULES, user(f"Files: b\n{log}\n{words('entry', 50)}")])
    assert calls.joined == within


@limit(1, 3)
def test_only_the_largest_texts_are_sketched(size, within):
    def build(variable):
        larger = (user(words((variable, n), 2000)) for n in range(size))
        return [user(f"{variable} {words('fixed', 1500)} {variable}"), *larger]

    calls = Calls()
    for number in range(3):
        calls.send(build(words(number, 4)), (1500 + 2000 * size, 0))
        for other in range(5):  # so that it is not found by being recent
            calls.send([user(f"Unrelated {number} {other}")])
    calls.send(build("last"), (1500 + 2000 * size, 0))
    assert (calls[-1].outcome == "miss") == within


@limit(4, 12)
def test_a_call_with_many_examples_is_not_sketched(size, within):
    calls, examples = Calls(), rounds(size)[:-1]
    for number in range(4):
        variable = words(number, 4)
        calls.send(
            [system(f"{variable} {words('fixed', 1500)} {variable}"), *examples, user("?")],
            (2000, 0),
        )
        for other in range(5):
            calls.send([user(f"Unrelated {number} {other}")])
    assert (calls[-6].miss is not None and calls[-6].miss.cause == "system_changed") == within


@limit(3, 8)
def test_a_few_transcripts_with_one_long_preamble_are_told_apart(size, within):
    calls, preamble = Calls(), words("preamble", 3000)
    for number in range(size):
        calls.send([RULES, user(f"{preamble} Task {number}. {preamble}")])
    calls.send([RULES, user(f"{preamble} Task 0. {words('entry', 30)} {preamble}")])
    assert calls.joined == within


@limit(3, 8)
def test_a_few_open_streams_are_looked_at(size, within):
    history = [*OPENING, *rounds(2)]
    others = [exchange([*OPENING, *rounds(2, n)], at=n + 1.0) for n in range(size)]
    verdict = Calls().send([*history, *rounds(1, "next")], unfinished=[*others, exchange(history)])
    assert (verdict.basis == "turn") == within


@limit(2, 3)
def test_under_a_name_a_longer_history_from_elsewhere_is_that_sessions_own(size, within):
    calls = Calls(name="job")
    calls.send([system("Write a title."), user("Hello.")])
    verdict = calls.send([*OPENING, *rounds(size)])
    assert verdict.session_id == ("job/2" if within else "job")


@limit(40, 100)
def test_a_rewind_is_judged_as_far_back_as_turns_are_remembered(size, within):
    calls, history = Calls(), rounds(size + 2, tokens=2)
    for turn in range(size + 2):
        calls.send([*OPENING, *history[: 2 * turn]], (1600 + 10 * turn, 1590 + 10 * turn))
    verdict = calls.send([*OPENING, *history[:3], user("Another way.")], (1630, 0))
    assert (verdict.outcome == "miss") == within


@limit(5, 14)
def test_a_head_that_was_used_lately_may_still_have_a_history_cached(size, within):
    calls, history = Calls(), rounds(size + 2, tokens=2000)
    for turn in range(size + 1):
        head = system(f"{RULES['content']} Mode {turn % size}.")
        verdict = calls.send(
            [head, OPENING[1], *history[: 2 * turn + 2]], (5500 + 4000 * turn, 5400)
        )
    assert verdict.miss.cause == ("system_changed" if within else "provider_miss")


@pytest.mark.parametrize(("tokens", "blocks", "sketched"), [(30, 1, 0), (80, 1, 1), (80, 5, 2)])
def test_a_first_call_is_filed_under_a_few_of_its_texts(tokens, blocks, sketched):
    texts = [user(f"{number}" * 4 * tokens) for number in range(blocks)]
    bare, full = (find_lookalikes(MemoryStore(1000), p, None) for p in prompts([user("")], texts))
    # Two edges and one piece of each, and the ending of the last.
    assert len(full.keys) - len(bare.keys) == 3 * sketched + bool(sketched)


def test_a_bounded_number_of_branches_is_weighed():
    calls, weighed, last = Calls(), [], rounds(11)
    for number in range(22):
        calls.send(
            [
                system(f"Agent {number}"),
                user(f"Task {number}"),
                assistant("Hm."),
                user(last[number | 1]["content"]),
            ]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finder, "carries_on", lambda state, *_, **__: weighed.append(state))
        calls.send([*OPENING, *last])
    assert len(weighed) == 16


def test_a_call_is_filed_at_the_third_attempt_whatever_other_threads_do():
    calls, attempts, put = Calls(), [], MemoryStore.put

    def contended(store, state, keys, after=None):
        attempts.append(after)
        return after is None and put(store, state, keys)

    calls.send(OPENING)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemoryStore, "put", contended)
        calls.send([*OPENING, *rounds(1)])
    assert (attempts, calls.joined) == ([1, 1, None], True)


@pytest.mark.parametrize(
    ("opener", "found"),
    [("Summary: we began.", True), ("Give the full text, not a summary.", False)],
)
def test_a_history_that_is_no_shorter_follows_only_an_earlier_summary(opener, found):
    calls = Calls()
    calls.send([RULES, user(opener), *rounds(1)], says=SUMMARY)
    calls.send([RULES, user(f"Summarise: {SUMMARY}")])
    assert calls.joined == found
