"""Misses on an unchanged prompt: where the markers are, and when the request was sent."""

import time

import pytest

from otel_prefixcache.testing import Reply, SimulatedProvider
from tests.scenarios.variants import every_flavour, on, tails
from tests.support.agents import CLAUDE, FLAVOURS, MARKED, Agent, Message, prose
from tests.support.verdicts import column, misses, part


def only_markers(flavour):
    return {} if flavour == CLAUDE else {"prompt_cache_options": {"mode": "explicit"}}


@tails
@on(*MARKED)
def test_no_breakpoint(provider, turns, flavour, tail):
    Agent(provider, flavour, tail=tail, markers=set(), fields=only_markers(flavour)).run(6)
    assert misses(turns()) == dict.fromkeys(range(2, 7), "no_breakpoint")
    assert turns()[-1]["pattern"] == "flat_zero"


@tails
@on(*MARKED)
def test_history_after_the_last_marker(provider, turns, flavour, tail):
    fields = only_markers(flavour)
    Agent(provider, flavour, tail=tail, markers={"context"}, fields=fields, size=4000).run(9)
    # Turn 2 loses only the short opener, which is under the floor.
    assert misses(turns()) == dict.fromkeys(range(3, 10), "history_not_cached")
    assert turns()[-1]["hit_ratio"] < 0.1
    assert turns()[-1]["pattern"] == "steady_decline"


@on(*MARKED)
@pytest.mark.parametrize("head", [set(), {"context"}], ids=["bare", "head"])
def test_a_marker_on_the_volatile_tail(provider, turns, flavour, head):
    markers = head | ({"tail"} if flavour == CLAUDE else set())
    agent = Agent(provider, flavour, tail=True, markers=markers).run(8)
    assert misses(turns()[2:]) == dict.fromkeys(range(1, 7), "breakpoint_on_volatile")
    assert turns()[-1]["pattern"] == ("steady_decline" if head else "flat_zero")
    assert agent.places[agent.tail].path.startswith(turns()[-1]["miss.path"][:5])


def test_automatic_caching_with_a_volatile_tail(provider, turns):
    fields = {"cache_control": {"type": "ephemeral"}}
    Agent(provider, CLAUDE, tail=True, markers=set(), fields=fields).run(6)
    assert misses(turns()) == dict.fromkeys(range(2, 7), "breakpoint_on_volatile")


@tails
@pytest.mark.parametrize(("blocks", "missed"), [(15, False), (25, True)])
def test_lookback(provider, turns, tail, blocks, missed):
    agent = Agent(provider, CLAUDE, tail=tail).run(4)
    agent.history += [Message("user", f"Note {number}.") for number in range(blocks)]
    agent.run(2)
    assert misses(turns()) == ({5: "lookback_exceeded"} if missed else {})


@on(*MARKED[1:])
def test_lookback_over_message_ends(provider, turns, flavour):
    agent = Agent(provider, flavour).run(4)
    agent.history += [Message("user", f"Note {number}.") for number in range(90)]
    agent.run(2)
    assert misses(turns()) == {5: "lookback_exceeded"}


@on(*MARKED[1:])
def test_an_explicit_marker_that_moves_leaves_its_entry_behind(provider, turns, flavour):
    Agent(provider, flavour, markers={"context", "history"}, fields=only_markers(flavour)).run(5)
    assert misses(turns()) == dict.fromkeys([3, 4, 5], "lookback_exceeded")


@pytest.mark.parametrize(
    ("ttl", "pause", "cause"),
    [("5m", 280, "provider_miss"), ("1h", 3000, "provider_miss"), ("1h", 3610, "ttl_expired")],
)
def test_the_lifetime_is_the_markers(provider, turns, ttl, pause, cause):
    agent = Agent(provider, CLAUDE, marker={"type": "ephemeral", "ttl": ttl}).run(3)
    provider.clock.advance(pause)
    provider.evict()
    agent.turn()
    assert misses(turns()) == {4: cause}
    assert turns()[3]["miss.lifetime"] == {"5m": 300, "1h": 3600}[ttl]
    assert turns()[3]["miss.gap"] == pytest.approx(pause + 2, abs=1)


@pytest.mark.parametrize(
    ("flavour", "fields", "pause", "cause"),
    [
        (FLAVOURS[1], {"prompt_cache_retention": "in_memory"}, 700, "ttl_expired"),
        (FLAVOURS[1], {}, 200, "provider_miss"),
        (FLAVOURS[4], {}, 1700, "provider_miss"),
        (FLAVOURS[4], {"prompt_cache_options": {"ttl": "12h"}}, 40_000, "provider_miss"),
        (FLAVOURS[4], {"prompt_cache_options": {"ttl": "12h"}}, 44_000, "ttl_expired"),
    ],
    ids=str,
)
def test_openai_lifetimes(provider, turns, flavour, fields, pause, cause):
    agent = Agent(provider, flavour, fields=fields).run(3)
    provider.clock.advance(pause)
    provider.evict()
    agent.turn()
    assert misses(turns()) == {4: cause}


def test_a_long_generation_uses_up_the_lifetime(provider, turns):
    agent = Agent(provider, CLAUDE).run(3)
    agent.send(Reply("word " * 250_000))
    agent.turn()
    assert misses(turns()) == {5: "ttl_expired"}


@every_flavour
def test_calls_sent_before_the_writer_has_answered(provider, turns, flavour):
    agents = [Agent(provider, flavour, seed, stream=True) for seed in range(4)]
    for stream in [agent.start() for agent in agents[:3]]:
        list(stream)
    agents[3].turn()
    assert column(turns(), "outcome") == ["cold", "miss", "miss", "hit"]
    assert set(misses(turns()).values()) == {"concurrent_start"}


@every_flavour
def test_a_prompt_under_the_minimum(provider, turns, flavour):
    agent = Agent(provider, flavour, size=10, system_size=20, tools=[], context=None).run(6)
    assert column(turns(), "outcome") == ["too_short"] * 6
    assert set(column(turns(), "pattern")) == {"undetermined"}
    agent.history.append(Message("user", prose(agent.rng, 3000)))
    agent.run(2)
    assert column(turns()[6:], "outcome") == ["cold", "hit"]


@pytest.mark.parametrize(
    ("model", "outcome"), [("claude-haiku-4-5", "too_short"), ("claude-sonnet-5-5", "hit")]
)
def test_the_minimum_is_the_models(provider, turns, model, outcome):
    Agent(provider, CLAUDE, model=model, size=10).run(3)
    assert turns()[-1]["outcome"] == outcome


@every_flavour
@pytest.mark.parametrize("part_of_scope", ["endpoint", "account"])
def test_another_endpoint_or_account(provider, turns, flavour, part_of_scope):
    agent = Agent(provider, flavour).run(3)
    options = {"base_url": "http://127.0.0.2:9/v1"} if part_of_scope == "endpoint" else {}
    agent.client = agent.client.with_options(api_key="another workspace", **options)
    agent.run(2)
    expected = {"miss.cause": "scope_changed", "turn": 4}
    assert part(turns()[3], expected) == expected
    assert list(misses(turns())) == [4]


def test_time_that_the_machine_spends_asleep_counts_towards_the_gap(telemetry, monkeypatch):
    provider = SimulatedProvider()
    agent = Agent(provider, CLAUDE).run(2)
    provider.clock.advance(900)
    woke = time.time() + 900
    monkeypatch.setattr(time, "time", lambda: woke)
    agent.run(2)
    assert misses(telemetry.turns) == {3: "ttl_expired"}
