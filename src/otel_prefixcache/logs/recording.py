"""What a report is made from, whether it came from files or from a running program."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Literal, Self, TypeVar

from msgspec import Struct

from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import Cost, Task, Turn, Verdict

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class SourceLine(Struct, frozen=True, gc=False):
    """A line of the user's program that a miss is blamed on."""

    kind: Literal["text", "call"]  # it made the changing text, or it only made the call
    file: str
    line: int
    code: str | None = None  # may quote the prompt, so it is treated as an excerpt


class Call(Struct, kw_only=True, gc=False):
    """The part of a turn that survives export as a span."""

    model: str | None
    started: float = 0
    duration: float | None = None
    ttft: float | None = None
    batch: bool = False
    conversation_id: str | None = None
    error: str | None = None
    reply: Reply = Reply()
    hashes: dict[str, str] = {}
    verdict: Verdict | None = None
    usd: float | None = None
    wasted_usd: float | None = None
    saved_usd: float | None = None
    source: SourceLine | None = None

    @classmethod
    def of(cls, turn: Turn, source: SourceLine | None = None) -> Self:
        call = cls(
            model=turn.model or turn.reply.model,
            started=turn.started or 0,
            duration=turn.duration,
            ttft=turn.ttft,
            batch=turn.batch,
            conversation_id=turn.conversation_id,
            error=turn.error,
            reply=turn.reply,
            hashes=turn.hashes,
            verdict=turn.verdict,
            source=source,
        )
        if turn.cost:
            call.set_cost(turn.cost)
        return call

    def set_cost(self, cost: Cost) -> None:
        self.usd, self.wasted_usd = cost.usd, cost.wasted_usd
        self.saved_usd = cost.uncached_usd - cost.usd

    @property
    def missed(self) -> int:
        return (self.verdict.missed or 0) if self.verdict else 0


class Point(Struct, gc=False):
    """One turn on a session's curve. Small, since a plain log can hold millions."""

    number: int
    input: int | None
    cache_read: int | None
    ttft: float | None
    call: Call | None = None  # None in a plain log

    @classmethod
    def of(cls, call: Call) -> Self:
        usage = call.reply.first_pass or call.reply.usage
        total, read = (usage.input, usage.cache_read) if usage else (None, None)
        return cls(call.verdict.turn if call.verdict else 0, total, read, call.ttft, call)

    @property
    def hit_ratio(self) -> float | None:
        return Usage(self.input or 0, self.cache_read).hit_ratio


class Recording:
    """Calls, ended tasks and plain-log turns, in the order they were read."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.tasks: list[Task] = []
        self.logged: dict[str, list[Point]] = {}  # by session id
        self.warnings: list[str] = []


def known_sum(values: Iterable[float | None]) -> float | None:
    """The sum of what is known, or None if nothing is: missing is not zero."""
    known = [value for value in values if value is not None]
    return math.fsum(known) if known else None


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
