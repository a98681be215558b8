"""Session states in Valkey or Redis.

A branch is one hash, of its record and pages, so they expire or are evicted together. Each key
that it is filed under is a string that points to the last branch filed there.

Nothing here does I/O. Each job yields commands and is sent their replies, so that the jobs of
many calls can share a round trip.
"""

import struct
from collections.abc import Collection, Generator, Iterable
from typing import Any, Final, TypeVar

from otel_prefixcache.model.prompt import MARK_LIFETIMES, Prompt
from otel_prefixcache.model.state import SessionState
from otel_prefixcache.store import records
from otel_prefixcache.store.memory import MemoryStore, is_ahead
from otel_prefixcache.store.records import Page, Printer, Record
from otel_prefixcache.store.sealing import PREFIX, seal_for
from otel_prefixcache.store.server import Command

T = TypeVar("T")
Job = Generator[list[Command], list[Any], T]

# A state must outlive the provider's cache entry, or an expiry could not be told.
LEAST_KEPT_SECONDS: Final = 7200
_MOST_BRANCHES: Final = 12  # that one fetch reads
_POINTER: Final = struct.Struct("<QQ")  # a branch, and the key of its session
_RECORD: Final = b"state"


class SharedStates:
    """The shared store as one call sees it. `memory` spares it states that are known here."""

    def __init__(self, shared_key: bytes, memory: MemoryStore) -> None:
        self._seal = seal_for(shared_key)
        self._memory = memory
        self.found: dict[int, SessionState] = {}  # by branch, as the store has them
        self._stored_pages: dict[int, set[int]] = {}

    def fetch(self, keys: Iterable[int], prompt: Prompt, known: Iterable[int] = ()) -> Job[None]:
        """The states under `keys`, those of the `known` branches, and their sessions' newest."""
        (values,) = yield [self._pointers_under(keys)]
        pointers = self._opened(values)
        branches = list(dict.fromkeys([*known, *pointers]))[:_MOST_BRANCHES]
        if not branches:
            return
        sessions = {pointers[branch] for branch in branches if branch in pointers}
        *values, newest = yield [*map(self._record_of, branches), self._pointers_under(sessions)]
        if others := [branch for branch in self._opened(newest) if branch not in branches]:
            branches += others
            values += yield [*map(self._record_of, others)]
        opened = map(self._seal.open, values, map(self._name, branches))
        yield from self._take([*filter(None, map(records.decode_record, opened))], prompt)

    def write(
        self, state: SessionState, keys: Collection[int], outdated: Iterable[int], printer: Printer
    ) -> Job[None]:
        """File a state under `keys`, and take it from under the `outdated` ones."""
        seconds = _kept_seconds(state)
        pointer = self._seal.close(_POINTER.pack(state.branch, state.session.key), b"")
        filing: list[Command] = [("SET", self._key(key), pointer, "EX", seconds) for key in keys]
        if gone := [*map(self._key, outdated)]:
            filing.append(("DEL", *gone))
        stored = self._stored_pages.get(state.branch, set())
        commands, fields = self._storing(state, stored, printer)
        replies = yield [*filing, *commands, ("HLEN", self._name(state.branch))]
        if replies[-1] != fields:  # since it was fetched, it was evicted or written by another
            yield self._storing(state, set(), printer)[0]

    def _take(self, fetched: list[Record], prompt: Prompt) -> Job[None]:
        ahead = []
        for record in fetched:
            branch = record.state.branch
            self._stored_pages[branch] = record.pages
            own = next(self._memory.states([branch]), None)
            if own and not is_ahead(record.state, own):
                self.found[branch] = own
            else:
                ahead.append(record)
        pages: dict[int, Page] = records.pages_in(prompt) if ahead else {}
        lacking = [(r.state.branch, ids) for r in ahead if (ids := [*r.pages - pages.keys()])]
        if lacking:
            replies = yield [("HMGET", self._name(b), *map(self._field, ids)) for b, ids in lacking]
            for (_, ids), values in zip(lacking, replies, strict=True):
                for each, value in zip(ids, values or (), strict=False):
                    if page := records.decode_page(self._seal.open(value, self._field(each))):
                        pages[each] = page
        for record in ahead:
            if record.pages <= pages.keys():
                self.found[record.state.branch] = record.with_pages(pages)

    def _storing(
        self, state: SessionState, stored: set[int], printer: Printer
    ) -> tuple[list[Command], int]:
        """The commands, and how many fields the branch then has."""
        name, close = self._name(state.branch), self._seal.close
        record, pages = records.encode(state, stored, printer)
        fields = [_RECORD, close(record, name)]
        for each, page in pages.items():
            if page:
                fields += (field := self._field(each), close(page, field))
        commands: list[Command] = [] if stored else [("DEL", name)]
        if unused := stored - pages.keys():
            commands.append(("HDEL", name, *map(self._field, unused)))
        commands += [("HSET", name, *fields), ("EXPIRE", name, _kept_seconds(state))]
        return commands, 1 + len(pages)

    def _pointers_under(self, keys: Iterable[int]) -> Command:
        return "MGET", *([*map(self._key, keys)] or [PREFIX])  # it needs at least one

    def _opened(self, values: list[bytes | None] | None) -> dict[int, int]:
        opened = (self._seal.open(value, b"") for value in dict.fromkeys(values or ()))
        return dict([_POINTER.unpack(pointer) for pointer in opened if pointer])

    def _record_of(self, branch: int) -> Command:
        return "HGET", self._name(branch), _RECORD

    def _name(self, branch: int) -> bytes:
        return self._seal.name(b"branch", branch)

    def _key(self, key: int) -> bytes:
        return self._seal.name(b"key", key)

    def _field(self, page: int) -> bytes:
        return self._seal.name(b"page", page).removeprefix(PREFIX)


def _kept_seconds(state: SessionState) -> int:
    sent = state.latest
    asked = MARK_LIFETIMES.get(max(sent.prompt.marks, default=0)), sent.prompt.envelope.lifetime
    return int(max([LEAST_KEPT_SECONDS, *(2 * each for each in (*asked, sent.lifetime) if each)]))
