"""Randomly routed turns, against one process that sees them all."""

import json

import pytest

from tests.workers import fleet, traffic


@pytest.fixture(scope="module", params=["3 workers", "16 workers", "a process per turn"])
def run(request, calls, in_one_process, on_16_workers):
    """The calls, what one process makes of them, and what this set-up does."""
    if request.param == "a process per turn":
        # No call can affect another's verdict, so a third of them tell as much.
        return calls[::3], in_one_process[::3], fleet.on_a_process_each(calls[::3])
    found = fleet.on_workers(calls, 3) if request.param == "3 workers" else on_16_workers
    return calls, in_one_process, found


def test_one_process_knows_what_is_wrong_with_each_agent(calls, in_one_process):
    causes = {name: set() for name in traffic.SCENARIOS}
    for call, turn in zip(calls, in_one_process, strict=True):
        causes[call.scenario] |= {turn.get("miss.cause")} - {None}
    for name, found in causes.items():
        assert len(found) == (not name.startswith("healthy")), (name, found)


def test_lost_tokens_are_found_and_hardly_any_cause_is_wrong(run):
    score = fleet.score(*run)
    print(score[:-1])
    assert score.lost_tokens >= 0.85
    assert score.wrong_causes <= 0.03


def test_no_miss_is_made_up(run):
    made_up = [
        (call.session, call.turn)
        for call, expected, turn in zip(*run, strict=True)
        if turn["outcome"] == "miss" and expected["outcome"] != "miss"
    ]
    assert made_up == []


def test_the_turn_number_comes_from_the_history(run):
    calls, _, found = run
    for call, turn in zip(calls, found, strict=True):
        # These requests do not hold all their turns.
        if not (traffic.SCENARIOS[call.scenario].held_by or call.scenario == "sliding window"):
            assert turn["turn"] == call.turn, call.session


def test_a_named_session_has_one_id_on_every_worker(run):
    calls, _, found = run
    for call, turn in zip(calls, found, strict=True):
        assert (turn["session.id"] == call.session) == call.named


def test_nothing_is_inferred_across_turns_that_were_not_seen(run):
    calls, _, found = run
    estimated = {turn.get("miss.cause") for turn in found if turn.get("basis") == "request"}
    assert {"unexplained", "no_breakpoint", "history_not_cached"} <= estimated
    assert not estimated & {"ttl_expired", "history_rewritten"}
    evicted = {
        t.get("miss.cause") for c, t in zip(calls, found, strict=True) if "evict" in c.scenario
    }
    assert evicted <= {None, "provider_miss", "unexplained"}


@pytest.mark.parametrize("scenario", ["healthy", "healthy conversation", "healthy large results"])
def test_a_call_that_reads_6_percent_of_its_history_is_never_a_hit(calls, scenario):
    def reading_little(call):
        reply = json.loads(call.reply)
        usage = reply["usage"]
        if "cache_read_input_tokens" in usage:
            cached = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
            usage["cache_read_input_tokens"] = read = cached * 6 // 100
            usage["cache_creation_input_tokens"] = cached - read
        else:
            count = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
            usage[f"{count}_details"]["cached_tokens"] = usage[count] * 6 // 100
        return call._replace(reply=json.dumps(reply).encode())

    chosen = [c for c in calls if c.scenario == scenario and c.turn in (2, 5, 10) and not c.named]
    outcomes = [turn["outcome"] for turn in fleet.on_a_process_each([*map(reading_little, chosen)])]
    assert "hit" not in outcomes
    assert outcomes[-1] == "miss"
