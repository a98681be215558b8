"""What an instrumented process tells `run` and `demo`."""

from itertools import islice

from msgspec import Struct

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.engine.pricing.prices import Price
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.telemetry.observers import Observation, Unseen

_MOST_UNFINISHED = 3  # each is a whole request, and the likeliest comes first


class Event(Struct, frozen=True, kw_only=True):
    """A finished call or batch, the end of a task, or a library whose calls cannot be seen."""

    task: Task | None = None
    batch: Turn | None = None  # one model's results in a batch file, summed and priced
    unseen: Unseen | None = None
    exchange: Exchange | None = None
    unfinished: tuple[Exchange, ...] = ()  # streams left open that this call may follow
    origin: Origin = Origin()
    # A program can set these in its code, where the command would not see them.
    prices: dict[str, Price] = {}
    cache_rules: dict[str, Rules] = {}

    @classmethod
    def of(cls, seen: Observation | Task | Turn | Unseen) -> "Event":
        if isinstance(seen, Task):
            return cls(task=seen)
        if isinstance(seen, Turn):
            return cls(batch=seen)
        if isinstance(seen, Unseen):
            return cls(unseen=seen)
        return cls(
            exchange=seen.exchange,
            unfinished=tuple(islice(seen.unfinished, _MOST_UNFINISHED)),
            origin=Origin.here(seen.stack),
            prices=seen.settings.prices,
            cache_rules=seen.settings.cache_rules,
        )
