"""Layouts that keep the cache give no miss at all."""

import random

import pytest

from tests.scenarios.variants import every_flavour, on, tails
from tests.support.agents import CLAUDE, FLAVOURS, OPENAI, Agent, Message, make_tool, prose
from tests.support.verdicts import column, misses, sessions


def assert_healthy(turns):
    assert column(turns, "outcome") == ["cold"] + ["hit"] * (len(turns) - 1)
    assert column(turns, "turn") == list(range(1, len(turns) + 1))
    assert sessions(turns) == "a" * len(turns)
    assert not any(name.startswith("miss.") for turn in turns for name in turn)
    assert set(column(turns, "pattern")) == {"undetermined", "healthy"}
    assert turns[-1]["pattern"] == "healthy"


@tails
@every_flavour
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("size", [10, 900, 9000])
def test_a_moving_marker(provider, turns, flavour, tail, stream, size):
    Agent(provider, flavour, tail=tail, stream=stream, size=size).run(7)
    assert_healthy(turns())
    reported = [(call.input_tokens, call.cache_read) for call in provider.calls]
    assert [(t["tokens.input"], t["tokens.cache_read"]) for t in turns()] == reported


@every_flavour
def test_automatic_caching(provider, turns, flavour):
    fields = {"cache_control": {"type": "ephemeral"}} if flavour == CLAUDE else {}
    Agent(provider, flavour, markers=set(), fields=fields, instructions=True).run(7)
    assert_healthy(turns())


def test_steps_of_2048_tokens(provider, turns):
    Agent(provider, OPENAI[0], model="gpt-5.5", size=300).run(12)
    assert_healthy(turns())


@every_flavour
def test_a_tail_larger_than_the_rest(provider, turns, flavour):
    agent = Agent(provider, flavour, tail=True, size=100)
    agent.has_tail = False
    for _ in range(7):
        agent.tail = Message("user", prose(agent.rng, 40_000))
        agent.turn()
    assert_healthy(turns())


@every_flavour
def test_text_as_a_string_and_then_as_a_block(provider, turns, flavour):
    agent = Agent(provider, flavour, markers={"history"})
    for _ in range(7):
        agent.as_blocks = not agent.as_blocks
        agent.turn()
    assert_healthy(turns())
    assert len(set(column(turns(), "hash.system"))) == 1


@on(*[f for f in FLAVOURS if f.api != "chat"])
def test_deferred_tools(provider, turns, flavour):
    agent = Agent(provider, flavour)
    for number in range(7):
        agent.turn()
        agent.tools.insert(0, make_tool(agent.rng, f"late_{number}") | {"defer_loading": True})
    assert_healthy(turns())
    assert len(set(column(turns(), "hash.tools"))) == 1


@every_flavour
def test_settings_outside_the_prefix(provider, turns, flavour):
    agent = Agent(provider, flavour)
    for number in range(7):
        agent.fields = {"temperature": number / 10, "metadata": {"user_id": str(number)}}
        if number % 2:
            same = {"output_config": {"effort": "high"}, "tool_choice": {"type": "auto"}}
            agent.fields |= same if flavour == CLAUDE else {"tool_choice": "none"}
        agent.turn()
    assert_healthy(turns())


def test_a_long_lifetime_outlasts_long_pauses(provider, turns):
    agent = Agent(provider, CLAUDE, marker={"type": "ephemeral", "ttl": "1h"})
    for _ in range(7):
        agent.turn()
        provider.clock.advance(3000)
    assert_healthy(turns())


@tails
@every_flavour
@pytest.mark.parametrize("back", [1, 2, 4, 5])
@pytest.mark.parametrize("asks_anew", [False, True])
def test_a_rewind(provider, turns, flavour, tail, back, asks_anew):
    agent = Agent(provider, flavour, tail=tail, talks_every=1).run(6)
    del agent.history[-2 * back :]
    if asks_anew:
        agent.history[-1] = Message("user", prose(agent.rng, 900))
    agent.run(3)
    assert misses(turns()) == {}
    assert column(turns()[6:], "outcome") == ["hit"] * 3
    assert len(set(sessions(turns()[6:]))) == 1


@tails
@every_flavour
@pytest.mark.parametrize("shares", ["nothing", "tools", "head"])
def test_a_sub_agent(provider, turns, flavour, tail, shares):
    parent = Agent(provider, flavour, tail=tail).run(3)
    child = Agent(provider, flavour, seed=1, head=int(shares != "head"), tail=tail)
    if shares == "tools":
        child.tools = parent.tools
    child.run(3)
    parent.run(2)
    assert misses(turns()) == {}
    assert sessions(turns()) == "aaabbbaa"
    assert column(turns(), "turn") == [1, 2, 3, 1, 2, 3, 4, 5]
    if shares != "head":
        assert turns()[3]["outcome"] == "cold"


@every_flavour
@pytest.mark.parametrize("same_opener", [False, True])
def test_fifty_interleaved_sessions_with_one_head_and_tail(provider, turns, flavour, same_opener):
    agents = [Agent(provider, flavour, seed, tail=True, size=400) for seed in range(50)]
    if same_opener:
        for agent in agents:
            agent.history = [Message("user", "Hello.")]
    order = []
    for number in range(5):
        random.Random(number).shuffle(agents)
        order += agents
        for agent in agents:
            agent.turn()
    seen = turns()
    assert misses(seen) == {}
    for agent in agents:
        own = [turn for turn, sender in zip(seen, order, strict=True) if sender is agent]
        assert (sessions(own), column(own, "turn")) == ("aaaaa", [1, 2, 3, 4, 5])
    assert len(set(column(seen, "session.id"))) == 50


@tails
@every_flavour
@pytest.mark.parametrize("pause", [0, 200])
def test_a_worker_that_sees_every_other_turn(provider, turns, flavour, tail, pause):
    agent = Agent(provider, flavour, tail=tail)
    for _ in range(6):
        agent.turn()
        provider.clock.advance(pause)
        agent.run_elsewhere(1)
        provider.clock.advance(pause)
    assert column(turns(), "outcome") == ["cold"] + ["hit"] * 5
    assert sessions(turns()) == "a" * 6
    assert turns()[-1]["pattern"] == "healthy"


@every_flavour
@pytest.mark.parametrize("question_size", [20, 5000])
def test_one_shot_calls_on_a_cached_head(provider, turns, flavour, question_size):
    agent = Agent(provider, flavour, markers={"context"})
    for _ in range(8):
        agent.history = [Message("user", prose(agent.rng, question_size))]
        agent.send(reply="positive")
    assert column(turns(), "outcome") == ["cold"] + ["hit"] * 7
    assert set(column(turns(), "pattern")) == {"undetermined"}
