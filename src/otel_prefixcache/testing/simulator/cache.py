"""The store of cached prefixes, shared by every API."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .exchange import CHARS_PER_TOKEN


class Prefix(NamedTuple):
    key: int
    tokens: int


def steps(key: int, text: str, step: int) -> Iterator[Prefix]:
    """The prefixes of `text` that end every `step` tokens."""
    size = step * CHARS_PER_TOKEN
    for end in range(size, len(text) + 1, size):
        key = hash((key, text[end - size : end]))
        yield Prefix(key, end // CHARS_PER_TOKEN)


class Write(NamedTuple):
    prefix: Prefix
    lifetime: float
    long: bool = False


class Plan(NamedTuple):
    """Where one request may read and where it writes, the writes in prompt order."""

    tokens: int
    lookups: Sequence[Prefix]
    writes: Sequence[Write]
    bills_writes: bool = True
    served: Callable[[int], int] = int  # From the tokens found to the tokens read.

    def written(self, read: int, *, long_only: bool = False) -> int:
        ends = [write.prefix.tokens for write in self.writes if write.long or not long_only]
        return max([read, *ends]) - read if self.bills_writes else 0


class _Entry(NamedTuple):
    readable_at: float
    expires_at: float
    lifetime: float


class PrefixCache:
    """Drops the least recently used entry when full. The caller holds the lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[int, _Entry] = OrderedDict()

    def read(self, plan: Plan, now: float) -> int:
        """Refresh the longest readable prefix and return its size in tokens."""
        for prefix in sorted(plan.lookups, key=lambda prefix: -prefix.tokens):
            entry = self._entries.get(prefix.key)
            if entry and entry.readable_at <= now <= entry.expires_at:
                self._keep(prefix.key, now, entry.readable_at, entry.lifetime)
                return prefix.tokens
        return 0

    def write(self, plan: Plan, now: float, readable_at: float) -> None:
        for write in plan.writes:
            self._keep(write.prefix.key, now, readable_at, write.lifetime)
        while len(self._entries) > self._capacity:
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()

    def _keep(self, key: int, now: float, readable_at: float, lifetime: float) -> None:
        # A lifetime runs from the start of the request, so a long generation uses it up.
        old = self._entries.pop(key, None)
        if old and now <= old.expires_at:
            readable_at = min(readable_at, old.readable_at)
            lifetime = max(lifetime, old.lifetime)
        self._entries[key] = _Entry(readable_at, now + lifetime, lifetime)
