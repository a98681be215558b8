"""This process's session states, indexed and bounded in memory."""

import threading
from collections.abc import Iterable, Iterator
from itertools import filterfalse, islice
from typing import Final

from msgspec import Struct

from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import NO_REQUESTS, Requests, SessionState

_STATE_BYTES: Final = 1800
_KEY_BYTES: Final = 110
_LANDMARK_BYTES: Final = 160
_PRINT_BYTES: Final = 140


class _Entry(Struct, frozen=True, gc=False):
    state: SessionState
    keys: tuple[int, ...]


class MemoryStore:
    """Thread-safe. Request bytes get the memory that the states leave over.

    That is never under a quarter, since finished sessions would in time take it all.
    """

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._entries: BoundedMap[int, _Entry] = BoundedMap(memory * 3 // 4)
        self._requests: BoundedMap[int, Requests] = BoundedMap(memory)
        # Most keys have one branch. Others have a dict, as an ordered set.
        self._index: dict[int, int | dict[int, None]] = {}

    def branches(self, key: int, most: int = 16) -> list[int]:
        """The newest branches under a key."""
        with self._lock:
            found = self._index.get(key)
            if isinstance(found, dict):
                return list(islice(reversed(found), most))
        return [] if found is None else [found]

    def known(self, keys: Iterable[int]) -> Iterator[int]:
        """Those of these keys that have a branch."""
        return filter(self._index.__contains__, keys)

    def states(self, branches: Iterable[int]) -> Iterator[SessionState]:
        """Each comes with the text of its requests, if that is still kept."""
        for branch in branches:
            if entry := self._entries.get(branch):
                requests = self._requests.get(branch)
                # Another thread may have moved the branch on between the two look-ups.
                current = requests and self._entries.get(branch) is entry
                yield entry.state.with_requests(requests) if requests and current else entry.state

    def find(self, key: int, most: int = 16) -> list[SessionState]:
        return list(self.states(self.branches(key, most)))

    def newest(self, key: int, unless: int | None = None) -> SessionState | None:
        """`unless` is a branch whose state the caller has already."""
        branches = self.branches(key, 1)
        return None if branches in ([], [unless]) else next(self.states(branches), None)

    def put(self, state: SessionState, keys: Iterable[int], *, after: int | None = None) -> bool:
        """File a state as the newest under each key.

        With `after`, only if its branch still stands at that many calls.
        """
        branch, requests, wanted = state.branch, state.requests, set(keys)
        entry = _Entry(state.with_requests(NO_REQUESTS), tuple(wanted))
        size = _STATE_BYTES + _KEY_BYTES * len(entry.keys) + _LANDMARK_BYTES * len(state.past)
        size += _weight(state.latest.prompt) + (_weight(state.whole) if state.whole else 0)
        request_bytes = requests.size
        with self._lock:
            if before := self._entries.get(branch):
                if after is not None and before.state.calls != after:
                    return False
                self._unfile(branch, filterfalse(wanted.__contains__, before.keys))
            self._file(branch, wanted)
            for forgotten in self._entries.put(branch, entry, size):
                self._unfile(forgotten.state.branch, forgotten.keys)
            if request_bytes and self._entries.get(branch):
                self._requests.limit = self._memory - self._entries.size
                self._requests.put(branch, requests, request_bytes)
        return True

    def _file(self, branch: int, keys: Iterable[int]) -> None:
        index = self._index
        for key in keys:
            if (found := index.setdefault(key, branch)) == branch:
                continue
            if isinstance(found, dict):
                found.pop(branch, None)  # so that it becomes the newest
                found[branch] = None
            else:
                index[key] = {found: None, branch: None}

    def _unfile(self, branch: int, keys: Iterable[int]) -> None:
        index = self._index
        self._requests.pop(branch)
        for key in keys:
            if isinstance(found := index[key], dict):
                del found[branch]
                if len(found) == 1:
                    (index[key],) = found
            else:
                del index[key]


def is_ahead(state: SessionState, other: SessionState) -> bool:
    """Whether one state of a branch came after another."""
    return (state.calls, state.latest.started or 0) > (other.calls, other.latest.started or 0)


def _weight(prompt: Prompt) -> int:
    rows = len(prompt.rows) + len(prompt.digests) + 2 * len(prompt.roles)
    return rows + prompt.envelope.weight + _PRINT_BYTES * len(prompt.prints or ())
