"""Verdicts on other projects' real traffic."""

import json
from collections import Counter
from itertools import accumulate, pairwise

import pytest

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.verdict.patterns import extended
from otel_prefixcache.model.exchange import Exchange, Route, Server
from otel_prefixcache.model.state import Curve
from otel_prefixcache.wire import reply_reader

SERVER_SIDE = ("previous_response_id", "conversation")
APIS = {"completions": "chat", "responses": "responses", "compact": "responses"}


def exchanges(recording):
    for recorded in recording["exchanges"]:
        api = APIS.get(recorded["url"].partition("?")[0].rpartition("/")[2], "messages")
        streamed = not recorded["response"].lstrip().startswith("{")
        reader = reply_reader(api, b"", streamed, float)
        reader.feed(recorded["response"].encode())
        yield Exchange(
            api=api,
            server=Server("recorded"),
            route=Route(),
            request=recorded["request"].encode(),
            reply=reader.finish(),
            error=None if recorded["status"] == 200 else str(recorded["status"]),
            started=recorded.get("t"),
            answered=recorded.get("t"),
        )


def judged(recording):
    """The request, reply and verdict of each call that was answered."""
    engine = Engine()
    for exchange in exchanges(recording):
        turn = engine.turn(exchange)
        if turn.verdict:
            yield json.loads(exchange.request), turn.reply, turn.verdict


@pytest.fixture(scope="module")
def recordings(recorded):
    return {each["id"]: list(judged(each)) for each in recorded("exchanges.jsonl.gz")}


@pytest.fixture(scope="module")
def curves(recorded):
    """Each real session's token counts, and its pattern after every turn."""
    found = []
    for session in recorded("curves.jsonl.gz"):
        counts = [(turn["input_total"], turn["cache_read"]) for turn in session["turns"]]
        shapes = accumulate(counts, lambda curve, turn: extended(curve, *turn), initial=Curve())
        found.append((counts, [curve.pattern for curve in shapes][1:]))
    return found


def drops(counts):
    return [2 * read < min(last, this) for (last, _), (this, read) in pairwise(counts)]


def test_a_turn_that_read_its_predecessors_whole_input_is_no_miss(recordings):
    outcomes = Counter(
        verdict.outcome
        for calls in recordings.values()
        for (_, earlier, _), (_, later, verdict) in pairwise(calls)
        if earlier.usage and later.usage and later.usage.cache_read
        # Anthropic leaves a few framing tokens after the last breakpoint.
        if later.usage.cache_read >= earlier.usage.input - 10
    )
    print(outcomes)
    assert outcomes.total() > 100
    assert outcomes["miss"] == 0


def test_a_hit_is_hardly_ever_a_miss_when_judged_alone(recorded):
    alone = Counter()
    for recording in recorded("exchanges.jsonl.gz"):
        engine = Engine()
        for exchange in exchanges(recording):
            verdict = engine.turn(exchange).verdict
            if verdict and verdict.outcome == "hit":
                alone[Engine().turn(exchange).verdict.outcome] += 1
    print(alone)
    assert alone.total() > 500
    assert alone["miss"] <= 0.005 * alone.total()


def test_a_call_that_only_appends_continues_its_session(recordings):
    def appends(earlier, later):
        old, new = (r.get("messages") or r.get("input") for r in (earlier, later))
        grown = isinstance(old, list) and isinstance(new, list) and len(new) >= len(old) + 2
        server_side = any(r.get(key) for r in (earlier, later) for key in SERVER_SIDE)
        return grown and old and new[: len(old)] == old and not server_side

    same = Counter(
        before.session_id == after.session_id
        for calls in recordings.values()
        for (earlier, _, before), (later, _, after) in pairwise(calls)
        if appends(earlier, later)
    )
    print(same)
    assert same[True] > 500
    assert same[False] == 0


def test_an_interleaved_sub_agent_is_a_session_of_its_own(recordings):
    verdicts = [verdict for _, _, verdict in recordings["tapes-4f17dc36ce"]]
    title, main, sub_agent = dict.fromkeys(verdict.session_id for verdict in verdicts)
    expected = [title] + [main] * 8 + [sub_agent] * 2 + [main] * 6
    assert [verdict.session_id for verdict in verdicts] == expected
    assert (verdicts[9].outcome, verdicts[-1].turn, verdicts[-1].pattern) == ("cold", 14, "healthy")
    assert "miss" not in {verdict.outcome for verdict in verdicts}


def test_a_curve_with_no_drop_is_never_unhealthy(curves):
    steady = [patterns for counts, patterns in curves if not any(drops(counts))]
    print(len(steady), "of", len(curves))
    assert len(steady) > 90
    assert {pattern for patterns in steady for pattern in patterns} == {"undetermined", "healthy"}


def test_three_separate_drops_in_twenty_turns_is_a_sawtooth(curves):
    named = Counter()
    for counts, patterns in curves:
        begins = [now and not before for before, now in pairwise([False, *drops(counts)])]
        named.update(
            patterns[turn]
            for turn in range(1, len(counts))
            if sum(begins[max(0, turn - 20) : turn]) >= 3
        )
    assert list(named) == ["sawtooth"]


def test_real_agents_almost_never_end_flat_or_on_a_plateau(curves):
    endings = Counter(patterns[-1] for _, patterns in curves)
    print(endings)
    assert endings["flat_zero"] + endings["steady_decline"] <= len(curves) // 100
