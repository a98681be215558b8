"""What an instrumented process tells `run` and `demo`."""

from msgspec import Struct

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.telemetry.observers import Observation


class Event(Struct, frozen=True):
    turn: Turn | None = None
    origin: Origin | None = None  # only for a miss
    task: Task | None = None

    @classmethod
    def of(cls, seen: Observation | Task) -> "Event":
        if isinstance(seen, Task):
            return cls(task=seen)
        missed = seen.turn.verdict and seen.turn.verdict.miss
        return cls(seen.turn, Origin.here(seen.stack) if missed else None)
