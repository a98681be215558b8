"""A map with a memory budget."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ENTRY_BYTES = 220  # the key, the links and the size that each entry costs besides its value


class BoundedMap(Generic[K, V]):
    """Forgets the entries stored longest ago once their sizes pass `limit`. Not thread-safe."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def pop(self, key: K) -> V | None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        self.size -= entry[1]
        return entry[0]

    def put(self, key: K, value: V, size: int) -> list[V]:
        """Store a value, and return those forgotten to make room (itself, if it cannot fit)."""
        size += _ENTRY_BYTES
        replaced = self._entries.pop(key, None)
        if replaced:
            self.size -= replaced[1]
        if size > self.limit:
            return [value, *self.shrink(self.limit)]
        self._entries[key] = (value, size)
        self.size += size
        return self.shrink(self.limit) if self.size > self.limit else []

    def shrink(self, limit: int) -> list[V]:
        """Set a new limit, and return the values forgotten to meet it."""
        self.limit = limit
        forgotten = []
        while self.size > limit:
            value, size = self._entries.popitem(last=False)[1]
            self.size -= size
            forgotten.append(value)
        return forgotten
