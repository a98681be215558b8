"""What an instrumented process tells `run` and `demo`."""

from msgspec import Struct

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.engine.pricing.prices import Price
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.turn import Task
from otel_prefixcache.telemetry.observers import Observation


class Event(Struct, frozen=True, kw_only=True):
    """A finished call, or the end of a task."""

    task: Task | None = None
    exchange: Exchange | None = None
    origin: Origin = Origin()
    # A program can set these in its code, where the command would not see them.
    prices: dict[str, Price] = {}
    cache_rules: dict[str, Rules] = {}

    @classmethod
    def of(cls, seen: Observation | Task) -> "Event":
        if isinstance(seen, Task):
            return cls(task=seen)
        return cls(exchange=seen.exchange, origin=Origin.here(seen.stack))
