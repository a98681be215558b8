"""Runs the example agents under the real instrumentation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from otel_prefixcache import named_sessions
from otel_prefixcache.cli.demo.agents import AGENTS
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.instrumentor import PrefixCacheInstrumentor
from otel_prefixcache.telemetry import observers
from otel_prefixcache.testing import SimulatedProvider


@contextmanager
def instrumented(**providers: Any) -> Iterator[SimulatedProvider]:
    provider = SimulatedProvider()
    instrumentor = PrefixCacheInstrumentor()  # type: ignore[no-untyped-call,unused-ignore]
    # The report says all that the warning for each unhealthy session would.
    logging.getLogger("otel_prefixcache").setLevel(logging.ERROR)
    instrumentor.instrument(clock=provider.clock.now, **providers)
    try:
        yield provider
    finally:
        instrumentor.uninstrument()


def play(provider: SimulatedProvider, suffix: str = "") -> list[Event]:
    events: list[Event] = []
    unsubscribe = observers.subscribe(lambda seen: events.append(Event.of(seen)))
    try:
        for name, agent in AGENTS.items():
            with named_sessions.session(name + suffix) as task:
                agent(provider)
                task.succeeded()
    finally:
        unsubscribe()
    return events
