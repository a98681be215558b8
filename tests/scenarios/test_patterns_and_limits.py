"""How a session's pattern moves, what is logged, and what is still said with less to go on."""

import logging

import pytest

from tests.scenarios.variants import every_flavour, on, tails
from tests.support.agents import CLAUDE, FLAVOURS, Agent
from tests.support.faults import FAULTS
from tests.support.verdicts import column, misses, part, sessions


def strike_each_turn(agent, fault, turns):
    for _ in range(turns):
        FAULTS[fault].strike(agent)
        agent.turn()


@every_flavour
def test_the_first_turns_are_undetermined(provider, turns, flavour):
    strike_each_turn(Agent(provider, flavour), "system_time", 6)
    patterns = column(turns(), "pattern")
    assert (patterns[:3], patterns[-2:]) == (["undetermined"] * 3, ["flat_zero"] * 2)


@every_flavour
@pytest.mark.parametrize(
    ("fault", "pattern"), [("system_time", "flat_zero"), ("result_time", "steady_decline")]
)
def test_a_session_falls_ill_and_recovers(provider, turns, flavour, fault, pattern):
    agent = Agent(provider, flavour).run(6)
    strike_each_turn(agent, fault, 8)
    agent.run(8)
    assert [turns()[n]["pattern"] for n in (5, 13, 21)] == ["healthy", pattern, "healthy"]


def test_a_plateau_that_collapses_is_never_healthy_in_between(provider, turns):
    agent = Agent(provider, CLAUDE).run(3)
    strike_each_turn(agent, "result_time", 6)
    strike_each_turn(agent, "system_time", 5)
    assert list(dict.fromkeys(column(turns()[8:], "pattern"))) == ["steady_decline", "flat_zero"]


@every_flavour
def test_a_sawtooth_under_a_large_head(provider, turns, flavour):
    agent = Agent(provider, flavour, system_size=12_000).run(4)
    for _ in range(3):
        agent.run(3)
        strike_each_turn(agent, "result_time", 1)
    assert min(column(turns()[1:], "hit_ratio")) > 0.45
    assert (list(misses(turns())), turns()[-1]["pattern"]) == ([8, 12, 16], "sawtooth")


def test_three_drops_are_a_sawtooth_for_twenty_turns(provider, turns):
    agent = Agent(provider, CLAUDE, size=100)
    for _ in range(3):
        agent.run(8)
        strike_each_turn(agent, "long_pause", 1)
    agent.run(20)
    assert list(misses(turns())) == [9, 18, 27]
    assert [turns()[n]["pattern"] for n in (16, 26, 27, 46)] == [
        "healthy",
        "sawtooth",
        "sawtooth",
        "healthy",
    ]


def test_one_log_line_per_session_and_cause(provider, turns, caplog):
    caplog.set_level(logging.INFO, "otel_prefixcache")
    blip = Agent(provider, CLAUDE, seed=9, head=9).run(5)
    strike_each_turn(blip, "long_pause", 1)
    blip.run(2)
    for seed in (0, 1):
        agent = Agent(provider, CLAUDE, seed, head=seed)
        strike_each_turn(agent, "system_time", 8)
    strike_each_turn(agent, "tools_shuffled", 4)
    _, first, second = dict.fromkeys(column(turns(), "session.id"))
    lines = [r.getMessage() for r in caplog.records if r.name.startswith("otel_prefixcache")]
    wanted = [(first, "system_changed"), (second, "system_changed"), (second, "tools_changed")]
    assert len(lines) == len(wanted)
    for line, (session, cause) in zip(lines, wanted, strict=True):
        assert session in line
        assert cause in line
        assert "Current time" not in line


@on(*[f for f in FLAVOURS if f.api == "chat"])
@tails
def test_without_usage_a_changed_prefix_is_still_placed(provider, turns, flavour, tail):
    agent = Agent(provider, flavour, tail=tail, stream=True, fields={"stream_options": None}).run(4)
    finding = FAULTS["result_time"].strike(agent)
    agent.run(2)
    assert column(turns(), "outcome") == ["unreported"] * 6
    assert set(column(turns(), "pattern")) == {"undetermined"}
    assert sessions(turns()) == "a" * 6
    assert [n for n, turn in enumerate(turns(), 1) if "miss.cause" in turn] == [5]
    expected = finding.as_attributes(agent) | {"tokens.missed": None, "tokens.cache_read": None}
    assert part(turns()[4], expected) == expected


def test_a_turn_without_usage_does_not_hide_the_next_miss(provider, turns):
    agent = Agent(provider, FLAVOURS[1], stream=True).run(3)
    agent.fields = {"stream_options": None}
    agent.turn()
    agent.fields = {}
    strike_each_turn(agent, "system_time", 1)
    assert misses(turns()) == {5: "system_changed"}


@every_flavour
@pytest.mark.parametrize("fault", ["tool_edited", "system_time", "result_time", "window_slides"])
@pytest.mark.parametrize("settings", [{"max_memory_mb": 1}])
def test_evicted_bytes_still_give_the_cause_and_block(provider, turns, flavour, fault):
    agent = Agent(provider, flavour).run(4)
    for seed in range(1, 9):
        Agent(provider, flavour, seed, head=seed, system_size=50_000).turn()
    finding = FAULTS[fault].strike(agent)
    agent.turn()
    expected, turn = finding.as_attributes(agent), turns()[-1]
    assert misses(turns()) == {13: finding.cause}
    assert (turn["turn"], turn["miss.layer"]) == (5, finding.layer)
    assert "miss.offset" not in turn
    assert turn.get("miss.change") == ("removed" if fault == "window_slides" else None)
    if "miss.path" in expected:
        assert expected["miss.path"].startswith(turn["miss.path"])
        assert turn["miss.path"].startswith(expected["miss.path"].partition(".")[0])


@pytest.mark.parametrize("settings", [{"max_memory_mb": 1}])
def test_finished_sessions_leave_room_for_the_bytes_of_live_ones(provider, turns):
    create = provider.openai().responses.create
    for number in range(400):
        create(model="gpt-4.1", input=f"Question {number}?")
    agent = Agent(provider, CLAUDE).run(2)
    finding = FAULTS["system_time"].strike(agent)
    agent.turn()
    expected = finding.as_attributes(agent)
    assert part(turns()[-1], expected) == expected
