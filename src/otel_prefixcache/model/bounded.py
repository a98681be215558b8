"""Maps with a memory budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ENTRY_BYTES = 260  # the key, the links and the size that each entry costs besides its value


class BoundedMap(Generic[K, V]):
    """Forgets the entries stored longest ago once their sizes pass `limit`. Not thread-safe."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._values: dict[K, V] = {}
        self._sizes: OrderedDict[K, int] = OrderedDict()
        self.get: Callable[[K], V | None] = self._values.get

    def pop(self, key: K) -> V | None:
        self.size -= self._sizes.pop(key, 0)
        return self._values.pop(key, None)

    def put(self, key: K, value: V, size: int) -> list[V]:
        """Store a value, and return those forgotten to make room (itself, if it cannot fit)."""
        size += _ENTRY_BYTES
        if size > self.limit:
            self.pop(key)
            return [value, *self.shrink(self.limit)]
        self.size += size - self._sizes.pop(key, 0)
        self._values[key], self._sizes[key] = value, size
        return self.shrink(self.limit) if self.size > self.limit else []

    def shrink(self, limit: int) -> list[V]:
        """Set a new limit, and return the values forgotten to meet it."""
        self.limit = limit
        forgotten = []
        while self.size > limit:
            key, size = self._sizes.popitem(last=False)
            self.size -= size
            forgotten.append(self._values.pop(key))
        return forgotten


class Memo(Generic[K, V]):
    """A thread-safe BoundedMap, for results that can be worked out again."""

    def __init__(self, limit: int) -> None:
        self._lock = threading.Lock()
        self._map: BoundedMap[K, V] = BoundedMap(limit)
        self.get = self._map.get

    def put(self, key: K, value: V, size: int) -> None:
        with self._lock:
            self._map.put(key, value, size)

    def pop(self, key: K) -> None:
        with self._lock:
            self._map.pop(key)
