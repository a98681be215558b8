"""Agents on boto3's Converse get the verdict that their fault, or its absence, deserves."""

import pytest

from otel_prefixcache.engine.core import Engine
from tests.dialects.agents import POINT, Watched, run_converse, stamp

NOVA = "us.amazon.nova-pro-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"


def timestamp(turn, request):
    request["system"][0]["text"] = stamp(turn) + request["system"][0]["text"]


def shuffled_tools(turn, request):
    if turn % 2:
        request["toolConfig"]["tools"].reverse()


def no_points(_, request):
    request["system"].pop()
    history_unmarked(_, request)


def history_unmarked(_, request):
    request["messages"][-1]["content"].pop()


def forced_tool(turn, request):
    request["toolConfig"]["toolChoice"] = {"any" if turn % 2 else "auto": {}}


def thinking_budget(turn, request):
    thinking = {"type": "enabled", "budget_tokens": 1024 + turn}
    request["additionalModelRequestFields"] = {"thinking": thinking}


def masked_result(turn, request):
    if turn > 3:
        result = request["messages"][2]["content"][0]["toolResult"]
        request["messages"][2]["content"][0] = {"toolResult": result | {"content": [{"text": "-"}]}}


def window(_, request):
    request["messages"][1:] = request["messages"][1:][-6:]


def point_opens_next_message(_, request):
    request["messages"][-1]["content"].pop()
    request["messages"].append({"role": "user", "content": [POINT, {"text": "Go on."}]})


def points_in_tools(_, request):
    request["toolConfig"]["tools"].append(POINT)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["us.anthropic.claude-sonnet-4-6", NOVA, PROFILE])
def test_a_healthy_agent(model, stream):
    provider = run_converse(Watched(), model=model, stream=stream)
    assert provider.column("outcome") == ["cold"] + ["hit"] * 7
    assert provider.column("turn") == list(range(1, 9))
    assert provider.column("pattern")[-1] == "healthy"
    for turn, call in zip(provider.turns, provider.calls, strict=True):
        usage = turn.reply.usage
        assert (usage.input, usage.cache_read) == (call.input_tokens, call.cache_read)
        assert (usage.cache_creation, usage.output) == (call.cache_creation, call.output_tokens)
        assert "123456789012" not in repr(turn)
        assert "a1b2c3" not in repr(turn)


@pytest.mark.parametrize("change", [point_opens_next_message, points_in_tools])
def test_a_cache_point_marks_the_block_before_it_wherever_that_is(change):
    assert run_converse(Watched(), change).column("outcome") == ["cold"] + ["hit"] * 7


@pytest.mark.parametrize(
    ("fault", "cause", "path", "pattern"),
    [
        (timestamp, "system_changed", "system[0].text", "flat_zero"),
        (no_points, "no_breakpoint", None, "flat_zero"),
        (shuffled_tools, "tools_changed", "toolConfig.tools[0].toolSpec", None),
        (forced_tool, "settings_changed", "toolConfig.toolChoice", None),
        (thinking_budget, "settings_changed", "additionalModelRequestFields.thinking", None),
        (
            masked_result,
            "history_rewritten",
            "messages[2].content[0].toolResult.content[0].text",
            None,
        ),
    ],
)
def test_a_fault_is_named_at_its_place(fault, cause, path, pattern):
    provider = run_converse(Watched(), fault)
    assert provider.misses == {(cause, path)}
    assert len(set(provider.column("session_id"))) == 1
    assert pattern in (None, provider.column("pattern")[-1])


@pytest.mark.parametrize(
    ("fault", "cause"), [(history_unmarked, "history_not_cached"), (window, "history_trimmed")]
)
def test_a_fault_of_the_history(fault, cause):
    provider = run_converse(Watched(), fault, turns=10)
    assert {found for found, _ in provider.misses} == {cause}
    assert provider.column("pattern")[-1] == "steady_decline"


@pytest.mark.parametrize(("ttl", "misses"), [("5m", {("ttl_expired", None)}), ("1h", set())])
def test_a_pause_of_ten_minutes(ttl, misses):
    provider = Watched()

    def pause(_, request):
        provider.clock.advance(600)
        point = {"cachePoint": {"type": "default", "ttl": ttl}}
        request["system"][-1] = request["messages"][-1]["content"][-1] = point

    assert run_converse(provider, pause, turns=3).misses == misses


def test_what_lies_past_the_most_that_nova_caches_is_no_miss():
    provider = run_converse(Watched(), model=NOVA, system_tokens=19_000, turns=14)
    assert provider.calls[-1].cache_read == 20_000 < provider.calls[-2].input_tokens - 5000
    assert provider.misses == set()
    assert Engine().turn(provider.exchanges[-1]).verdict.outcome == "hit"
    assert provider.column("pattern")[-1] == "healthy"


@pytest.mark.parametrize(
    "model", ["meta.llama3-3-70b-instruct-v1:0", "anthropic.claude-3-haiku-20240307-v1:0"]
)
def test_a_model_with_no_cache_is_not_told_to_use_one(model):
    provider = run_converse(Watched(), no_points, model=model, turns=3)
    assert provider.column("outcome") == ["unreported"] * 3
    assert provider.misses == set()


@pytest.mark.parametrize("stream", [False, True])
def test_the_spans_say_the_same(telemetry, stream):
    provider = run_converse(Watched(), timestamp, stream=stream, turns=5)
    assert [turn["outcome"] for turn in telemetry.turns] == provider.column("outcome")
    last = telemetry.turns[-1]
    assert (last["miss.path"], last["pattern"]) == ("system[0].text", "flat_zero")
    assert last["cost.wasted_usd"] > 0
