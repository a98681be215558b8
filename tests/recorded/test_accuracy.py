"""Verdicts on other projects' real traffic."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from otel_prefixcache.engine.tracker import Tracker
from otel_prefixcache.engine.verdict.patterns import Curve
from otel_prefixcache.wire import DIALECTS, Unreadable, read_prompt
from otel_prefixcache.wire.streams import BodyReader, StreamReader

SERVER_SIDE = ("previous_response_id", "conversation")
APIS = {"completions": "chat", "responses": "responses", "compact": "responses"}


def judged(recording):
    """The request, reply and verdict of each call that was answered."""
    tracker = Tracker()
    for exchange in recording["exchanges"]:
        api = APIS.get(exchange["url"].partition("?")[0].rpartition("/")[2], "messages")
        whole = exchange["response"].lstrip().startswith("{")
        reader = BodyReader(DIALECTS[api]) if whole else StreamReader(DIALECTS[api], float)
        reader.feed(exchange["response"].encode())
        reply = reader.finish()
        try:
            prompt = read_prompt(api, exchange["request"].encode())
        except Unreadable:
            continue
        if exchange["status"] == 200 and not reply.error:
            at = exchange.get("t") or 0
            verdict = tracker.judge(prompt, reply, started=at, answered=at)
            yield json.loads(exchange["request"]), reply, verdict


@pytest.fixture(scope="module")
def recordings(recorded):
    return {each["id"]: list(judged(each)) for each in recorded("exchanges.jsonl.gz")}


@pytest.fixture(scope="module")
def curves(recorded):
    """Each real session's token counts, and its pattern after every turn."""
    found = []
    for session in recorded("curves.jsonl.gz"):
        counts = [(turn["input_total"], turn["cache_read"]) for turn in session["turns"]]
        curve = Curve()
        found.append((counts, [curve.add(*turn) or curve.pattern for turn in counts]))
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
