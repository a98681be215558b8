"""Fixes that the random agents do not need, each against a real rerun."""

import random

import pytest

from otel_prefixcache.engine.verdict.replay import remedies, trace
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.logs import collector
from otel_prefixcache.report.tables import plan_title
from tests.plan.runs import Program, report_of
from tests.support import faults
from tests.support.agents import CLAUDE, FLAVOURS, Agent, prose

RULES = prose(random.Random(1), 3000)
MARK = {"cache_control": {"type": "ephemeral"}}


def words(seed, tokens):
    return prose(random.Random(seed), tokens)


def ask(provider, system, content, **more):
    messages = [{"role": "user", "content": content}]
    provider.clock.advance(2)
    provider.anthropic().messages.create(
        model=CLAUDE.model, max_tokens=9, system=system, messages=messages, **more
    )


def one_shot_calls(provider, made):
    for number in range(30):
        stamp = "" if "system_changed" in made else f"It is 09:{number:02}. "
        marked = "breakpoint_on_volatile" in made
        system = [{"type": "text", "text": stamp + RULES} | (MARK if marked else {})]
        ask(provider, system, words(number, 300), **{} if marked else MARK)


def server_side_history(provider, made):
    client, previous = provider.openai(), {}
    for turn in range(8):
        stamp = "" if made else f"It is 09:{turn:02}. "
        provider.script(f"Answer {turn}. {words(-turn, 200)}")
        reply = client.responses.create(
            model="gpt-4.1", instructions=stamp + RULES, input=words(turn, 800), **previous
        )
        previous = {"previous_response_id": reply.id}


def switching_models(provider, made):
    agent = Agent(provider, CLAUDE).run(3)
    agent.model = agent.model if made else "claude-opus-4-1"
    agent.run(4)


def growing_tool_list(provider, made):
    agent = Agent(provider, CLAUDE)
    for turn in range(6):
        if turn and not made:
            faults.tool_added(agent)
        agent.turn()


def long_turns(provider, made):
    """Thirty blocks a turn, behind a timestamp. The fix marks where the last turn ended."""
    client, messages = provider.anthropic(), []
    for turn in range(6):
        blocks = [{"type": "text", "text": words(f"{turn} {n}", 40)} for n in range(30)]
        messages.append({"role": "user", "content": blocks})
        sent = [message | {"content": list(message["content"])} for message in messages]
        for message in sent[-3::2] if "lookback_exceeded" in made else sent[-1:]:
            message["content"][-1] = message["content"][-1] | MARK
        stamp = "" if made else f"It is 09:{turn:02}. "
        system = [{"type": "text", "text": stamp + RULES} | MARK]
        provider.script(said := f"Answer {turn}")
        client.messages.create(model=CLAUDE.model, max_tokens=9, system=system, messages=sent)
        messages.append({"role": "assistant", "content": [{"type": "text", "text": said}]})


def late_timestamp(provider, made):
    """A cache that reads in steps gets as far as the time, in the middle of a block."""
    agent = Agent(provider, FLAVOURS[1])
    for turn in range(8):
        minute = 0 if "system_changed" in made else turn
        agent.system.text = f"{RULES} It is 09:{minute:02}."
        if turn and not made:
            faults.tools_shuffled(agent)
        agent.turn()


def growing_transcript(provider, made):
    """The whole conversation as one block of text. The fix gives each entry its own."""
    entries = []
    for turn in range(8):
        entries.append(f"Entry {turn}: {words(turn, 1500)}\n")
        texts = entries if made else ["".join(entries)]
        blocks = [{"type": "text", "text": text} for text in texts]
        ask(provider, [{"type": "text", "text": RULES} | MARK], blocks, **MARK)


def fanning_out(provider, made):
    client, streams = provider.anthropic(), []
    for number in range(6):
        stream = client.messages.create(
            model=CLAUDE.model,
            max_tokens=9,
            system=[{"type": "text", "text": RULES} | MARK],
            messages=[{"role": "user", "content": words(number, 100)}],
            stream=True,
        )
        streams.append(list(stream) if made and not number else stream)
    for stream in streams:
        list(stream)


@pytest.mark.parametrize(
    ("program", "causes"),
    [
        (one_shot_calls, ["system_changed", "breakpoint_on_volatile"]),
        (server_side_history, ["system_changed"]),
        (switching_models, ["model_changed"]),
        (growing_tool_list, ["tools_changed"]),
        (long_turns, ["system_changed", "lookback_exceeded"]),
        (growing_transcript, ["breakpoint_on_volatile"]),
        (fanning_out, ["concurrent_start"]),
        (late_timestamp, ["tools_changed", "system_changed"]),
    ],
)
def test_each_step_predicts_its_rerun(telemetry, program, causes):
    fixes = report_of(telemetry, lambda provider: program(provider, [])).fixes
    assert [fix.cause for fix in fixes] == causes
    for step, fix in enumerate(fixes, 1):
        real = report_of(telemetry, lambda provider, n=step: program(provider, causes[:n])).totals
        assert fix.hit_ratio == pytest.approx(real.hit_ratio, abs=0.05), fix.cause
        assert fix.cost_usd == pytest.approx(real.cost_usd, rel=0.1), fix.cause
        assert fix.cost_per_1000_calls_usd == pytest.approx(1000 * fix.cost_usd / real.turns)


def test_seconds_saved_are_those_of_the_rerun(telemetry):
    def waited(provider, stamped):
        agent = Agent(provider, CLAUDE, stream=True)
        for turn in range(12):
            if turn and stamped:
                faults.system_time(agent)
            agent.turn()

    before, after = (report_of(telemetry, lambda p, s=s: waited(p, s)) for s in (True, False))
    old, new = (
        sum(p.ttft for (curve,) in [r.curves.values()] for p in curve) for r in (before, after)
    )
    assert before.fixes[0].saved_s == pytest.approx(old - new, rel=0.05)


def test_what_no_change_to_the_prompt_mends_comes_last_and_stays_lost(telemetry):
    def evicted(provider, stamped):
        agent = Agent(provider, CLAUDE)
        for turn in range(8):
            if turn in (1, 2) and stamped:
                faults.system_time(agent)
            if turn == 6:
                provider.evict()
            agent.turn()

    stamp, eviction = report_of(telemetry, lambda provider: evicted(provider, True)).fixes
    real = report_of(telemetry, lambda provider: evicted(provider, False)).totals
    assert stamp.hit_ratio == pytest.approx(real.hit_ratio, abs=0.01)
    assert (eviction.cause, eviction.hit_ratio, eviction.cost_usd) == ("provider_miss", None, None)


@pytest.mark.parametrize(("gap", "expired"), [(1700, False), (1900, True)])
def test_a_cache_that_usually_outlasts_its_promise_hides_no_short_gap(telemetry, gap, expired):
    def idle(provider):
        agent = Agent(provider, FLAVOURS[1]).run(2)
        provider.clock.advance(gap)
        faults.tools_shuffled(agent)
        agent.run(2)

    fixes = report_of(telemetry, idle).fixes
    assert [fix.cause for fix in fixes] == ["tools_changed", *["ttl_expired"] * expired]


def test_a_longer_lifetime_that_does_not_pay_comes_last_and_says_so(telemetry):
    def agents(provider):
        idle = Agent(provider, CLAUDE, size=3000).run(1)
        provider.clock.advance(400)
        idle.run(8)
        Program(FLAVOURS[1], ["system_time"], turns=2).run(provider)

    result = report_of(telemetry, agents)
    stamp, lifetime = result.fixes
    assert (lifetime.cause, lifetime.pays) == ("ttl_expired", False)
    assert lifetime.cost_usd > result.totals.cost_usd > stamp.cost_usd
    assert lifetime.policy.endswith("costs more than it saves.")
    assert plan_title(result).startswith("Fix plan: after the first step")


def test_fixes_beyond_the_most_replays_are_listed_with_no_prediction(telemetry, monkeypatch):
    monkeypatch.setattr(remedies, "MOST_REPLAYS", 1)
    fixes = report_of(telemetry, Program(CLAUDE, ["system_time", "window"], turns=6).run).fixes
    assert [fix.hit_ratio is None for fix in fixes] == [False, True]
    assert fixes[1].policy is None


def test_a_run_too_large_to_replay_keeps_its_breaks(telemetry, monkeypatch):
    monkeypatch.setattr(collector, "Trace", lambda _: trace.Trace(RuleBook(), memory=4000))
    result = report_of(telemetry, Program(CLAUDE, ["system_time", "window"], turns=6).run)
    assert [(fix.cause, fix.hit_ratio) for fix in result.fixes] == [
        ("system_changed", None),
        ("history_trimmed", None),
    ]
    assert "no predictions" in result.warnings[0]
