"""Calls whose results come later, and which of those results have been counted."""

import threading
from typing import Final, Generic, TypeVar

from otel_prefixcache.model.bounded import BoundedMap

Waiting = TypeVar("Waiting")
_CALL_BYTES: Final = 3000


class Background(Generic[Waiting]):
    def __init__(self, memory: int) -> None:
        self._lock = threading.Lock()
        self._waiting: BoundedMap[str, Waiting] = BoundedMap(memory - memory // 4)
        self._counted: BoundedMap[int, int] = BoundedMap(memory // 4)

    def hold(self, response_id: str, call: Waiting, size: int) -> list[Waiting]:
        """Keep a call open until its result is fetched. Returns calls that there is no room for."""
        with self._lock:
            return self._waiting.put(response_id, call, _CALL_BYTES + size)

    def claim(self, response_id: str) -> Waiting | None:
        with self._lock:
            call = self._waiting.pop(response_id)
            if call:
                self._counted.put(hash(response_id), 1, 0)
            return call

    def give_up(self) -> list[Waiting]:
        with self._lock:
            limit = self._waiting.limit
            calls = self._waiting.shrink(0)
            self._waiting.limit = limit
            return calls

    def count(self, key: str, results: int = 1) -> int:
        """Note that a response, or a batch's first results, are counted. Returns how many were."""
        with self._lock:
            before = self._counted.get(hash(key)) or 0
            self._counted.put(hash(key), max(before, results), 0)
            return before
