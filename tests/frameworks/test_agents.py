"""The same support desk, written on each framework, held to what the provider really saw."""

import json
import re
from collections import defaultdict

import pytest

APIS = ["messages", "chat", "responses"]
AGENTS = [
    *((framework, api) for framework in ("langgraph", "pydantic_ai") for api in APIS),
    ("openai_agents", "chat"),
    ("openai_agents", "responses"),
    ("tool_runner", "messages"),
]
ANSWERS = [f"{name}, parcel {n} is in Zürich." for n in range(3) for name in ("Ada", "Bob")]
CALLS = 3 * len(ANSWERS)


def conversations(ran):
    """Each customer's calls, as the provider saw them, with the attributes of their spans."""
    assert ran.output.splitlines() == ANSWERS
    spans = ran.otlp.spans()
    assert len(spans) == len(ran.calls) == ran.otlp.total("prefixcache.turns") == CALLS
    assert ran.otlp.total("prefixcache.errors") == 0
    found = defaultdict(list)
    for call, span in zip(ran.calls, spans, strict=True):
        turn = {name.removeprefix("prefixcache."): v for name, v in span.attributes.items()}
        assert turn["gen_ai.response.id"] == call.id
        assert turn["tokens.input"] == call.input_tokens
        assert turn["tokens.cache_read"] == call.cache_read
        assert turn["tokens.output"] == call.output_tokens
        assert ("ttft" in turn) == bool(call.body.get("stream"))
        found[re.search(r"Ada|Bob", json.dumps(call.body))[0]].append((call, turn))
    assert all(call.body["stream"] for call, _ in found["Bob"])
    sessions = [{turn["session.id"] for _, turn in calls} for calls in found.values()]
    assert [len(ids) for ids in sessions] == [1, 1]
    assert sessions[0] != sessions[1]
    for calls in found.values():
        assert [turn["turn"] for _, turn in calls] == list(range(1, CALLS // 2 + 1))
    return found.values()


def usage_counts(ran):
    """The input tokens that each span states, in either convention that backends add up."""
    names = ("gen_ai.usage.input_tokens", "llm.token_count.prompt")
    stated = [
        next((span.attributes[name] for name in names if name in span.attributes), None)
        for span in ran.otlp.spans(scope=None)
    ]
    return [count for count in stated if count is not None]


def value_at(body, path):
    for step in re.findall(r"\w+", path):
        body = body[int(step) if step.isdigit() else step]
    return body


@pytest.mark.parametrize(("framework", "api"), AGENTS)
def test_a_healthy_agent_raises_no_alarm(run_on, framework, api):
    ran = run_on(framework, SHOP_API=api)
    for calls in conversations(ran):
        outcomes = [turn["outcome"] for _, turn in calls]
        assert outcomes[0] in ("cold", "hit")
        assert set(outcomes[1:]) == {"hit"}
        assert calls[-1][1]["pattern"] == "healthy"
    if framework != "tool_runner":  # The SDK's span for a whole run repeats its calls' usage.
        assert usage_counts(ran) == [call.input_tokens for call in ran.calls]


@pytest.mark.parametrize(("framework", "api"), AGENTS)
def test_a_timestamp_in_the_instructions_is_named(run_on, framework, api):
    for calls in conversations(run_on(framework, SHOP_API=api, SHOP_CLOCK="on")):
        stamps = set()
        for call, turn in calls:
            # A request that continues a thread on the server has no instructions.
            stamp = re.search(r"It is (\S+)\. ", json.dumps(call.body))
            if not stamp or stamp[1] in stamps:
                assert turn["outcome"] == "hit"
                continue
            if stamps:
                assert (turn["miss.cause"], turn["miss.change"]) == ("system_changed", "timestamp")
                start = value_at(call.body, turn["miss.path"]).index(stamp[1])
                assert start <= turn["miss.offset"] < start + len(stamp[1])
            stamps.add(stamp[1])
        # The tool runner takes its instructions once a question, the others once a call.
        assert sum(turn["outcome"] == "miss" for _, turn in calls[1:]) == (
            2 if framework == "tool_runner" else 8
        )
        if framework != "tool_runner":
            assert calls[-1][1]["pattern"] == "flat_zero"


@pytest.mark.parametrize(
    ("framework", "instrumentor"),
    [
        ("pydantic_ai", ""),
        ("langgraph", "openinference-instrumentation-langchain"),
        ("langgraph", "opentelemetry-instrumentation-genai-langchain"),
        ("langgraph", "opentelemetry-instrumentation-langchain"),
        ("openai_agents", "openinference-instrumentation-openai-agents"),
        ("openai_agents", "opentelemetry-instrumentation-genai-openai-agents"),
        ("openai_agents", "opentelemetry-instrumentation-openai-agents"),
    ],
)
def test_usage_is_counted_once_beside_a_frameworks_instrumentor(run_on, framework, instrumentor):
    ran = run_on(framework, also=instrumentor.split(), SHOP_API="responses", SHOP_OWN_SPANS="on")
    conversations(ran)
    assert len(ran.otlp.spans(scope=None)) > CALLS
    assert usage_counts(ran) == [call.input_tokens for call in ran.calls]
