"""Every cache-buster, on every API, gives the right turn, cause, change, place and pattern."""

import itertools

import pytest

from tests.scenarios.variants import every_flavour, tails
from tests.support.agents import CLAUDE, FLAVOURS, Agent
from tests.support.faults import FAULTS
from tests.support.verdicts import column, misses, part, sessions

CASES = [(fault, flavour) for fault in FAULTS.values() for flavour in fault.flavours]
REPEATING = [(fault, flavour) for fault, flavour in CASES if fault.repeats]


def play(agent, fault, strikes, turns):
    """Run until `turns`, striking before some of them. Returns what each of those should say."""
    expected = {}
    for number in range(agent.turns + 1, turns + 1):
        finding = fault.strike(agent) if number in strikes else None
        agent.turn()
        if finding:
            expected[number] = finding.as_attributes(agent)
    return expected


def check(turns, expected):
    assert misses(turns) == {number: each["miss.cause"] for number, each in expected.items()}
    assert {n: part(turns[n - 1], each) for n, each in expected.items()} == expected
    assert sessions(turns) == "a" * len(turns)
    assert column(turns, "turn") == list(range(1, len(turns) + 1))


@tails
@pytest.mark.parametrize(("fault", "flavour"), CASES, ids=str)
def test_one_strike_is_healthy_and_three_are_a_sawtooth(provider, turns, fault, flavour, tail):
    strikes = (6, 9, 12) if fault.repeats else (6,)
    agent = Agent(provider, flavour, tail=tail)
    if fault.name == "window_slides":
        agent.run(2)
    expected = play(agent, fault, strikes, strikes[-1] + 1)
    seen = turns()
    check(seen, expected)
    assert seen[6]["pattern"] == "healthy"
    assert seen[-1]["pattern"] == ("sawtooth" if fault.repeats else "healthy")

    earlier, call = provider.calls[4], provider.calls[5]
    tail_tokens = len(agent.tail.text) // 4 if tail else 0
    lost = min(earlier.input_tokens - tail_tokens, call.input_tokens) - call.cache_read
    assert seen[5]["tokens.missed"] == pytest.approx(lost, abs=150 if tail else 5)
    assert seen[5]["miss.advice"]
    assert seen[5]["cost.wasted_usd"] > 0 if "cost.usd" in seen[5] else fault.name == "model"


@tails
@pytest.mark.parametrize(("fault", "flavour"), REPEATING, ids=str)
def test_a_strike_on_every_turn(provider, turns, fault, flavour, tail):
    in_history = fault.name.startswith(("result", "argument", "window"))
    first = 5 if fault.name == "window_slides" else 3 if in_history else 2
    agent = Agent(provider, flavour, tail=tail)
    expected = play(agent, fault, range(first, 12), 11)
    check(turns(), expected)
    stuck = list(provider.calls)[first - 1 :]
    began_low = stuck[0].cache_read < stuck[0].input_tokens / 10
    assert turns()[-1]["pattern"] == ("flat_zero" if began_low else "steady_decline")


# Cache order. An observed change outranks the two inferences at the end.
ORDER = ["model", "tools_shuffled", "system_time", "files_shuffled", "result_cut", "long_pause"]
PAIRS = [
    *(
        (FAULTS[first], FAULTS[second], flavour)
        for first, second in itertools.combinations([*ORDER, "eviction"], 2)
        for flavour in FLAVOURS
    ),
    *(
        (FAULTS[first], FAULTS[second], flavour)
        for first, second in [
            ("system_id", "window_slides"),
            ("schema_keys", "result_keys"),
            ("effort", "result_cut"),
            ("effort", "long_pause"),
            ("window_slides", "long_pause"),
        ]
        for flavour in FLAVOURS
    ),
    (FAULTS["system_time"], FAULTS["tool_choice"], CLAUDE),
    (FAULTS["tool_added"], FAULTS["thinking_budget"], CLAUDE),
    (FAULTS["speed"], FAULTS["files_shuffled"], CLAUDE),
]


@tails
@pytest.mark.parametrize(("first", "second", "flavour"), PAIRS, ids=str)
def test_of_two_at_once_the_earlier_is_named(provider, turns, first, second, flavour, tail):
    agent = Agent(provider, flavour, tail=tail).run(4)
    second.strike(agent)
    expected = play(agent, first, {5}, 6)
    check(turns(), expected)
    assert turns()[-1]["pattern"] == "healthy"


@every_flavour
def test_a_session_survives_a_new_head_and_tail_on_every_turn(provider, turns, flavour):
    agent = Agent(provider, flavour, tail=True, stream=True)
    for _ in range(6):
        FAULTS["system_time"].strike(agent)
        FAULTS["tools_shuffled"].strike(agent)
        agent.turn()
    assert sessions(turns()) == "aaaaaa"
    assert misses(turns()) == dict.fromkeys(range(2, 7), "tools_changed")
    assert turns()[-1]["pattern"] == "flat_zero"
