"""What a report is made from, whether it came from files or from a running program."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Self, TypeVar

from msgspec import Struct

from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Task, Turn

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class Point(Struct, gc=False):
    """One turn on a session's curve. Small, since a plain log can hold millions."""

    number: int
    input: int | None
    cache_read: int | None
    ttft: float | None
    call: Turn | None = None  # None in a plain log

    @classmethod
    def of(cls, call: Turn) -> Self:
        usage = call.reply.first_pass or call.reply.usage
        total, read = (usage.input, usage.cache_read) if usage else (None, None)
        return cls(call.verdict.turn if call.verdict else 0, total, read, call.ttft, call)

    @property
    def hit_ratio(self) -> float | None:
        return Usage(self.input or 0, self.cache_read).hit_ratio


class Recording:
    """Model calls, ended tasks and plain-log turns in the order read, and what is missing."""

    def __init__(self) -> None:
        self.calls: list[Turn] = []
        self.tasks: list[Task] = []
        self.logged: dict[str, list[Point]] = {}  # by session id
        self.warnings: list[str] = []
        self.torn_lines = 0
        self.lost_calls = 0  # made under `run`, but they did not reach it
        self.unseen: list[str] = []  # what was loaded that makes calls which cannot be seen


def known_sum(values: Iterable[float | None]) -> float | None:
    """The sum of what is known, or None if nothing is: missing is not zero."""
    known = [value for value in values if value is not None]
    return math.fsum(known) if known else None


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
