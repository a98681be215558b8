"""Gateways that count differently, grids that no rule gives, and the limits of a lookback."""

import pytest

from tests.scenarios.variants import every_flavour, on
from tests.support.agents import CLAUDE, IMAGE, OPENAI, RESPONSES, Flavour
from tests.support.callers import Caller, results, system, user, words
from tests.support.verdicts import column, misses


def opening(tokens=2000):
    return [system(words("rules", tokens)), user(words("task", 300))]


def details(usage):
    return usage.get("prompt_tokens_details") or usage["input_tokens_details"]


def with_usage(edit):
    return lambda reply: reply.get("usage") and edit(reply["usage"])


def reads_inside(writes):
    def edit(usage):
        if "input_tokens" in usage:
            usage.pop("cache_creation", None)
            written = usage.pop("cache_creation_input_tokens")
            usage["input_tokens"] += usage["cache_read_input_tokens"] + written
            usage |= {"none": {}, "zero": {"cache_creation_input_tokens": 0}}.get(
                writes, {"cache_creation_input_tokens": written}
            )

    return with_usage(edit)


def assert_true_counts_and_one_miss(caller, history, provider, turns, tokens=600):
    caller.loop(history, 5, tokens=tokens)
    provider.evict()
    caller.loop(history, 2, tokens=tokens)
    assert misses(turns()) == {6: "provider_miss"}
    assert column(turns(), "tokens.input")[1:] == [call.input_tokens for call in provider.calls][1:]
    assert column(turns(), "tokens.output") == [call.output_tokens for call in provider.calls]
    assert turns()[-1]["pattern"] == "healthy"


@on(CLAUDE, CLAUDE._replace(model="deepseek-v4"))
@pytest.mark.parametrize("writes", ["none", "zero", "inside too"])
@pytest.mark.parametrize("tokens", [100, 4000])
@pytest.mark.parametrize("image", [[], [IMAGE]], ids=["text", "image"])
def test_reads_inside_the_input_count(make_caller, provider, turns, writes, tokens, image):
    history = opening()
    history[1].blocks[:0] = image
    caller = make_caller(outbound=reads_inside(writes))
    assert_true_counts_and_one_miss(caller, history, provider, turns, tokens)


@on(CLAUDE._replace(model="deepseek-v4"), CLAUDE)
@pytest.mark.parametrize("tokens", [1500, 2300, 6000])
def test_a_true_count_with_much_uncached_is_left_alone(make_caller, provider, turns, tokens):
    make_caller(marks=("system",)).loop(opening(), 5, tokens=tokens)
    assert column(turns(), "tokens.input") == [call.input_tokens for call in provider.calls]


@on(*OPENAI)
@pytest.mark.parametrize("total", ["whole", "without reads", "absent"])
def test_reads_outside_the_prompt_count(make_caller, provider, turns, total):
    def edit(usage):
        read = details(usage)["cached_tokens"]
        details(usage).pop("cache_write_tokens", None)
        usage["prompt_tokens" if "prompt_tokens" in usage else "input_tokens"] -= read
        usage["total_tokens"] -= read * (total == "without reads")
        if total == "absent":
            del usage["total_tokens"]

    caller = make_caller(outbound=with_usage(edit))
    assert_true_counts_and_one_miss(caller, opening(), provider, turns)


@every_flavour
def test_no_cached_field_when_it_is_zero(make_caller, provider, turns):
    def edit(usage):
        if usage.get("cache_read_input_tokens") == 0:
            del usage["cache_read_input_tokens"]
        elif "total_tokens" in usage and not details(usage)["cached_tokens"]:
            usage.pop("prompt_tokens_details", None) or usage.pop("input_tokens_details")

    caller = make_caller(outbound=with_usage(edit))
    assert_true_counts_and_one_miss(caller, opening(), provider, turns)


@on(*OPENAI[:2])
def test_a_server_that_never_reports_reads_is_not_taken_to_miss(make_caller, turns):
    caller = make_caller(outbound=with_usage(lambda usage: details(usage).clear()))
    caller.loop(opening(), 5)
    assert set(column(turns(), "outcome")) == {"unreported"}


def on_grid(first, step):
    def edit(usage):
        read = details(usage)["cached_tokens"]
        details(usage)["cached_tokens"] = read - (read - first) % step if read >= first else 0

    return with_usage(edit)


GRIDS = [
    ("gpt-5.4-nano", 1536, 1024),
    ("gpt-5.3-nano", 1536, 1024),
    ("gpt-5.3-mini", 1024, 512),
    ("qwen3.6", 1056, 528),
    ("nemotron", 2048, 2048),
    ("deepseek-v4", 1024, 1024),
    ("minimax-m3", 4096, 4096),
]


@pytest.mark.parametrize(("model", "first", "step"), GRIDS)
@pytest.mark.parametrize("tokens", [100, 700, 2500])
def test_a_grid_is_learned_from_the_reads(provider, turns, model, first, step, tokens):
    api = "chat" if step == 1024 else "responses"
    caller = Caller(provider, Flavour(api, model, "steps"), outbound=on_grid(first, step))
    history = caller.loop(opening(first + 100), 14, tokens=tokens)
    assert misses(turns()) == {}
    assert set(column(turns(), "pattern")) == {"undetermined", "healthy"}
    provider.evict()
    caller.loop(history, 2)
    assert misses(turns()) == {15: "provider_miss"}


@pytest.mark.parametrize("model", ["gpt-4.1", "qwen3.6"])
def test_reads_that_stop_growing_are_no_grid(provider, turns, model):
    def edit(usage):
        details(usage)["cached_tokens"] = min(details(usage)["cached_tokens"], 3072)

    caller = Caller(provider, Flavour("chat", model, "steps"), outbound=with_usage(edit))
    caller.loop(opening(), 12, tokens=700)
    assert column(turns(), "outcome")[-4:] == ["miss"] * 4
    assert turns()[-1]["pattern"] == "steady_decline"


@on(CLAUDE)
def test_a_run_of_parallel_calls_is_one_position_of_the_lookback(make_caller, provider, turns):
    caller = make_caller()
    history = caller.loop(opening(), 3, calls=25, tokens=60)
    provider.evict()
    caller.ask(history)
    assert misses(turns()) == {4: "provider_miss"}


@on(CLAUDE)
@pytest.mark.parametrize(("blocks", "cause"), [(17, None), (18, "lookback_exceeded")])
def test_other_blocks_each_take_a_position(make_caller, turns, blocks, cause):
    caller = make_caller()
    history = caller.loop(opening(), 2, tokens=1500)
    reply = caller.ask(history, calls=12)
    caller.ask([*history, reply, *results(reply), user(*(words(n, 9) for n in range(blocks)))])
    assert turns()[-1].get("miss.cause") == cause


@on(CLAUDE, *RESPONSES)
@pytest.mark.parametrize("hosted_at", [1, 4])
@pytest.mark.parametrize("lost", [False, True])
def test_the_turn_after_a_hosted_tool(provider, turns, flavour, hosted_at, lost):
    def sum_passes(reply):
        usage = reply["usage"]
        if len(provider.calls) == hosted_at:
            usage["input_tokens"] += 30_000
            if flavour.api == "messages":
                reply["content"].insert(0, {"type": "web_search_tool_result", "content": []})
            else:
                reply["output"].insert(0, {"type": "web_search_call", "id": "ws_1"})
        elif lost and len(provider.calls) == hosted_at + 1:
            if flavour.api == "messages":
                usage["cache_read_input_tokens"] -= 5000
                usage["cache_creation_input_tokens"] += 5000
            else:
                details(usage)["cached_tokens"] -= 5000

    Caller(provider, flavour, outbound=sum_passes).chat(opening(20_000), 6, tokens=2000)
    assert list(misses(turns())) == [hosted_at + 1] * lost


@every_flavour
@pytest.mark.parametrize("evicted", [False, True])
def test_a_large_file_does_not_swell_the_text_ahead_of_it(
    make_caller, provider, turns, flavour, evicted
):
    caller = make_caller(marks=("system", "last") if evicted else ("system",))
    for number in range(3):
        data = words(("file", number), 40_000).replace(" ", "")
        file = {
            "messages": {"type": "document", "source": {"type": "base64", "data": data}},
            "chat": {"type": "file", "file": {"file_data": data}},
            "responses": {"type": "input_file", "file_data": data},
        }[flavour.api]
        if evicted and number == 2:
            provider.evict()
        caller.ask([opening()[0], user(file, "Sum this up.")])
    assert misses(turns()) == ({3: "provider_miss"} if evicted else {})
    assert turns()[-1].get("tokens.missed", 0) < 2600


@pytest.mark.parametrize(("model", "outcome"), [("gpt-4o", "miss"), ("gpt-5.3", "hit")])
def test_only_an_undocumented_grid_gets_the_benefit_of_the_doubt(provider, turns, model, outcome):
    caller = Caller(provider, Flavour("chat", model, "steps"), outbound=on_grid(1024, 1024))
    caller.loop(opening(3100), 2)
    assert (turns()[1]["tokens.cache_read"], turns()[1]["outcome"]) == (3072, outcome)
