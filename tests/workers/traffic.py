"""Healthy and broken agents' calls to the simulated provider, recorded to be replayed.

Every set-up then meets the very same requests, replies and times.
"""

from functools import cache, partial
from itertools import count
from typing import NamedTuple

import httpx2

from otel_prefixcache.testing import SimulatedProvider
from tests.support.agents import CLAUDE, Agent, Flavour, prose
from tests.support.faults import FAULTS
from tests.support.providers import mock_http

TURNS = 10
FLAVOURS = [
    CLAUDE,
    Flavour("chat", "gpt-4.1", "steps"),
    Flavour("responses", "gpt-5.6", "breakpoints"),
]


class Call(NamedTuple):
    scenario: str
    session: str
    named: bool
    turn: int
    path: str
    body: bytes
    streamed: bool
    reply: bytes
    reply_type: str
    started: float
    ended: float


class Scenario(NamedTuple):
    options: dict = {}  # noqa: RUF012
    fault: str | None = None
    strikes: range = range(2, TURNS + 1)  # before these turns
    apis: tuple = ("messages", "chat", "responses")
    held_by: str | None = None  # the field that names a history on the server


SOMETIMES = range(3, TURNS + 1, 3)
SERVER_SIDE = {"apis": ("responses",)}
SCENARIOS = {
    "healthy": Scenario(),
    "healthy streams": Scenario({"stream": True}),
    "healthy small turns": Scenario({"size": 60}),
    "healthy large results": Scenario({"size": 6000}, apis=("messages",)),
    "healthy volatile tail": Scenario({"tail": True}),
    "healthy stock replies": Scenario({"says": "Done.", "talks_every": 1}),
    "healthy previous response": Scenario(held_by="previous_response_id", **SERVER_SIDE),
    "healthy conversation": Scenario(held_by="conversation", **SERVER_SIDE),
    "timestamp": Scenario(fault="system_time"),
    "shuffled tools": Scenario(fault="tools_shuffled"),
    "shuffled context": Scenario(fault="files_shuffled"),
    "sliding window": Scenario(fault="window_slides", strikes=range(6, TURNS + 1)),
    "edited history": Scenario(fault="result_time", strikes=range(4, TURNS + 1)),
    "history cut once": Scenario(fault="result_cut", strikes=range(7, 8)),
    "no marker": Scenario({"markers": set()}, apis=("messages",)),
    "history unmarked": Scenario({"markers": {"system", "context"}}, apis=("messages",)),
    "marker on tail": Scenario({"tail": True, "markers": {"system", "tail"}}, apis=("messages",)),
    "expiry": Scenario(fault="long_pause", strikes=SOMETIMES),
    "eviction": Scenario(fault="eviction", strikes=SOMETIMES),
    "slow eviction": Scenario({"pause": 100}, "eviction", SOMETIMES, apis=("messages",)),
    "evicted previous response": Scenario(
        {}, "eviction", SOMETIMES, held_by="previous_response_id", **SERVER_SIDE
    ),
    "slow evicted conversation": Scenario(
        {"pause": 500}, "eviction", SOMETIMES, held_by="conversation", **SERVER_SIDE
    ),
}


@cache
def record():
    heads = count()
    return [
        call
        for name, scenario in SCENARIOS.items()
        for flavour in FLAVOURS
        if flavour.api in scenario.apis
        for call in record_one(name, flavour, next(heads))
    ]


def record_one(name, flavour, head=0):
    """Two users of one agent take turns. One's session is named."""
    scenario, provider, calls = SCENARIOS[name], SimulatedProvider(), []
    provider.clock.advance(head * 100_000)
    options = dict(scenario.options)
    pause = options.pop("pause", 0)
    agents = [Agent(provider, flavour, f"{head} {n}", head=head, **options) for n in range(2)]
    transport = provider.transport()

    def tap(number, request):
        started = provider.clock.now()
        response = transport.handle_request(request)
        session, streamed = f"{name}, {flavour.api}, {number}", agents[number].stream
        sent = request.url.path, request.content, streamed
        reply = response.read(), response.headers["content-type"]
        calls.append(
            Call(name, session, number == 1, turn, *sent, *reply, started, provider.clock.now())
        )
        return httpx2.Response(200, content=reply[0], headers={"content-type": reply[1]})

    for number, agent in enumerate(agents):
        agent.client = agent.client.with_options(http_client=mock_http(partial(tap, number)))
    for turn in range(1, TURNS + 1):
        provider.clock.advance(pause)
        for agent in agents:
            shared_fault = scenario.fault in ("long_pause", "eviction") and agent is agents[1]
            if scenario.fault and turn in scenario.strikes and not shared_fault:
                FAULTS[scenario.fault].strike(agent)
            _server_side_turn(agent, scenario.held_by) if scenario.held_by else agent.turn()
    return calls


def _server_side_turn(agent, field):
    agent.provider.clock.advance(2)
    if field == "conversation":
        agent.fields.setdefault(field, f"conv_{agent.rng.getrandbits(64):x}")
    response = agent.client.responses.create(
        model=agent.model,
        instructions=agent.system.text,
        input=prose(agent.rng, agent.size),
        **agent.fields,
    )
    agent.fields[field] = agent.fields.get("conversation", response.id)
