"""The estimate's thresholds against real agents, each taken as one service's traffic."""

import json
from collections import defaultdict
from dataclasses import replace

import pytest

from grafana.generate import promql as q
from grafana.generate.scattered import SCATTERED
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.verdict.patterns import Curve, extended
from otel_prefixcache.model.exchange import Exchange, Server
from otel_prefixcache.model.reply import Reply, Usage
from tests.stack.fleet import PATTERN_ALERTS
from tests.stack.promtool import gives, has_fired
from tests.stack.traffic import INPUT, LATE, SERVICE, process

AGENTS = ["claude-code", "codex", "mini-swe-agent", "pi"]
MINUTES = 45
TOKENS_PER_BYTE = 4  # the curves hold no text, and only its proportions matter
READ_AT_REACH = {"all": INPUT - 1_000, "most": INPUT // 2, "head": INPUT // 10, "none": 0}


def judged_alone(model, earlier_input, tokens, read):
    """The verdict of a new process on a request that has grown as the recorded one did."""
    resent = min(earlier_input, tokens)
    texts = {"user": "a" * (resent // TOKENS_PER_BYTE), "assistant": "Go on."}
    messages = [{"role": role, "content": text} for role, text in texts.items()]
    messages.append({"role": "user", "content": "b" * (1 + (tokens - resent) // TOKENS_PER_BYTE)})
    marker = {"cache_control": {"type": "ephemeral"}} if "claude" in model else {}
    exchange = Exchange(
        api="messages" if marker else "chat",
        server=Server("recorded"),
        request=json.dumps({"model": model, "messages": messages, **marker}).encode(),
        reply=Reply(usage=Usage(tokens, read, tokens - read if marker else None)),
    )
    return Engine().turn(exchange).verdict


@pytest.fixture(scope="module")
def traffic(recorded):
    """By agent: its calls as one process sees them, and as a process per turn does."""
    whole, scattered = defaultdict(list), defaultdict(list)
    for session in recorded("curves.jsonl.gz"):
        agent, curve, earlier_input = session["agent"], Curve(), None
        for number, turn in enumerate(session["turns"], 1):
            counts = turn["input_total"], turn["cache_read"]
            curve = extended(curve, *counts)
            call = replace(LATE, turn=2 ** (number.bit_length() - 1))
            whole[agent].append(replace(call, pattern=curve.pattern))
            alone = earlier_input and judged_alone(session["model"], earlier_input, *counts)
            if alone and alone.reach:
                seen = {"outcome": alone.outcome, "pattern": alone.pattern, "basis": alone.basis}
                scattered[agent].append(replace(call, read=READ_AT_REACH[alone.reach], **seen))
            earlier_input = counts[0]
    assert sorted(whole) == AGENTS
    return whole, scattered


def interleaved(calls):
    """Every minute has its share of every session."""
    return process([calls[minute::15] for minute in range(15)] * (MINUTES // 15))


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_keeps_its_verdict_when_its_turns_are_scattered(traffic, check, agent):
    whole, scattered = (calls[agent] for calls in traffic)
    assert len(scattered) > 0.8 * len(whole)
    # That agent ran on Gemini, whose cache is so erratic that a miss needs an observed cause.
    assert any(call.outcome == "miss" for call in scattered) == (agent != "mini-swe-agent")
    for calls, estimated in ((whole, 0), (scattered, 1)):
        expected = [
            gives(f"count({SCATTERED}) or vector(0)", MINUTES, ({}, estimated)),
            gives(f"{q.VERDICT} * 1", MINUTES, (SERVICE | {q.PATTERN: "healthy"}, 1)),
            has_fired(MINUTES, among="|".join(PATTERN_ALERTS.values())),
        ]
        check([interleaved(calls)], expected)
