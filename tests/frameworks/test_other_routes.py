"""Agents whose frameworks call neither the Anthropic nor the OpenAI SDK."""

import pytest

from otel_prefixcache.testing import Reply, ToolCall
from tests.frameworks.conftest import look_up

ANSWER = "In Zürich."
LOOKS = [Reply("Let me look.", [look_up("1", box)]) for box in "abc"]


def bash(command):
    return Reply("Let me look.", [ToolCall("bash", {"command": command})])


SCRIPTS = {
    "smolagents": [*LOOKS, Reply("", [ToolCall("final_answer", {"answer": ANSWER})])],
    "mini_swe_agent": [
        *(bash(f"seq {last}") for last in (300, 400, 500)),
        bash(f"echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo {ANSWER}"),
    ],
    "strands": [LOOKS[0], ANSWER, LOOKS[1], ANSWER],
    "google_adk": [*LOOKS, ANSWER],
}
COLD, HIT = ("cold", None, None), ("hit", None, None)
CLOCK = ("miss", "system_changed", "timestamp")


@pytest.mark.parametrize(
    ("framework", "option", "expected"),
    [
        ("smolagents", "marked", [COLD, HIT, HIT, HIT]),
        ("smolagents", "", [COLD, *[("miss", "no_breakpoint", None)] * 3]),
        ("mini_swe_agent", "", [COLD, HIT, HIT, HIT]),
        ("mini_swe_agent", "clock", [COLD, CLOCK, CLOCK, CLOCK]),
        ("strands", "", [COLD, HIT, HIT, HIT]),
        ("strands", "clock", [COLD, HIT, CLOCK, HIT]),
        ("google_adk", "", [COLD, HIT, HIT, HIT]),
        ("google_adk", "clock", [COLD, CLOCK, CLOCK, CLOCK]),
    ],
)
def test_the_verdict(run_on, framework, option, expected):
    script = iter(SCRIPTS[framework])
    clock = {"SHOP_CLOCK": "on"} if option == "clock" else {}
    ran = run_on(framework, option, reply=lambda _: next(script), **clock)
    assert ran.output.splitlines()[-1] == ANSWER
    turns = [span.attributes for span in ran.otlp.spans()]

    def columns(*names):
        return [tuple(turn.get(f"prefixcache.{name}") for name in names) for turn in turns]

    assert columns("outcome", "miss.cause", "miss.change") == expected
    assert columns("turn") == [(1,), (2,), (3,), (4,)]
    counts = [(call.input_tokens, call.cache_read) for call in ran.calls]
    assert columns("tokens.input", "tokens.cache_read") == counts
    assert ran.otlp.total("prefixcache.errors") == 0
    # Strands and the ADK give each call a span of their own, with its usage.
    ours = ["gen_ai.usage.input_tokens" in turn for turn in turns]
    assert ours == [framework not in ("strands", "google_adk")] * 4


@pytest.mark.parametrize("framework", ["smolagents", "google_adk"])
def test_usage_is_left_to_the_frameworks_instrumentor(run_on, framework):
    script = iter(SCRIPTS[framework])
    ran = run_on(framework, beside=framework, reply=lambda _: next(script))
    assert [span.name for span in ran.otlp.spans()] == ["prefixcache.turn"] * 4
    theirs = [
        span.attributes for span in ran.otlp.spans(f"openinference.instrumentation.{framework}")
    ]
    counts = [s["llm.token_count.prompt"] for s in theirs if s["openinference.span.kind"] == "LLM"]
    assert counts == [call.input_tokens for call in ran.calls]


@pytest.mark.parametrize(("engine", "spans", "warnings"), [("auto", 0, 1), ("litellm", 2, 0)])
def test_dspy_is_seen_or_named(run_on, engine, spans, warnings):
    ran = run_on("dspy", engine, reply=lambda _: "Zürich")
    assert (len(ran.calls), len(ran.otlp.spans())) == (2, spans)
    assert ran.errors.count("cannot see model calls by DSPy") == warnings
