"""Conversations that the server keeps, so that a request need carry only what is new."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

from .exchange import InvalidRequest

_STORED_TOKENS = 4_000_000
_TOKENS_PER_ENTRY = 500  # Stands for an entry's own memory, so that tiny ones are bounded too.

History = TypeVar("History")


class Histories(Generic[History]):
    """Forgets the oldest when full. The caller holds the lock."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[History, int]] = OrderedDict()
        self._tokens = 0

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def get(self, name: str) -> History:
        if name not in self._entries:
            raise InvalidRequest(f"Previous response with id {name!r} not found.")
        return self._entries[name][0]

    def values(self) -> Iterator[History]:
        return (history for history, _ in self._entries.values())

    def keep(self, name: str, history: History, tokens: int) -> None:
        if name in self._entries:
            self._tokens -= self._entries.pop(name)[1]
        self._entries[name] = history, tokens + _TOKENS_PER_ENTRY
        self._tokens += tokens + _TOKENS_PER_ENTRY
        while self._tokens > _STORED_TOKENS and len(self._entries) > 1:
            _, (_, dropped) = self._entries.popitem(last=False)
            self._tokens -= dropped
