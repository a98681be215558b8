"""A provider's cache as the rules describe it. It shares nothing with the simulated provider."""

from array import array
from collections.abc import Callable, Collection
from math import inf
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.changes import common_prefix
from otel_prefixcache.engine.verdict.expectation import BYTES_PER_TOKEN
from otel_prefixcache.engine.verdict.replay.calls import Call
from otel_prefixcache.engine.verdict.replay.hidden import likely_lifetime
from otel_prefixcache.engine.verdict.replay.mending import Mended, opening_of
from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import DIGEST_BYTES, MARK_LIFETIMES, ROW_BYTES, column

_MEMORY: Final = 64 << 20
_LOOKBACK: Final = 20  # blocks. The verdict, not this model, says when a lookback fell short


class Outcome(NamedTuple):
    """In tokens."""

    input: int
    read: int
    covered: int  # up to the last breakpoint: what was not read of this was written
    covered_long: int  # the same, for the longer lifetime
    head: int


class _Entry(NamedTuple):
    tokens: int
    readable: float
    expires: float
    lifetime: float


class _Request:
    """A mended prompt, with the settings folded into the first block that each would lose."""

    def __init__(self, call: Call, mended: Mended, rows: bytes, minded: Collection[str]) -> None:
        self.now, self.readable = call.started or 0, call.answered or call.started or 0
        self.digests, self._sizes = column(rows, "digest"), column(rows, "size")
        self.end, self.opening = len(self._sizes), opening_of(rows)
        self._size = sum(self._sizes)
        tokens = call.usage.input if call.usage else call.size / BYTES_PER_TOKEN
        self._scale = tokens / max(1, call.size)
        chain, tools = array("Q", self.digests.tobytes()), len(mended.tools) // ROW_BYTES
        first_lost = {"scope": 0, "maybe_tools": 0, "system": tools, "maybe_system": tools}
        for path, (effect, value) in mended.frame.items():
            at = first_lost.get(effect, self.opening)
            if at < self.end and (path in minded or not effect.startswith("maybe")):
                chain[at] ^= xxh3_64_intdigest(repr((path, value)).encode())
        self.chain = chain.tobytes()

    def key(self, blocks: int) -> int:
        return xxh3_64_intdigest(memoryview(self.chain)[: blocks * DIGEST_BYTES])

    def tokens(self, blocks: int, more_bytes: int = 0) -> int:
        near_end = 2 * blocks > self.end
        size = self._size - sum(self._sizes[blocks:]) if near_end else sum(self._sizes[:blocks])
        return round((size + more_bytes) * self._scale)


class Cache:
    """`minded` are settings that only some servers mind, and that this one was seen to."""

    def __init__(
        self,
        minded: Collection[str],
        is_left: Callable[[Break], bool],
        *,
        lifetime: float | None,
        waits: bool,
    ) -> None:
        self._is_left = is_left  # whether a break has yet to be fixed
        self._minded = minded
        self._lifetime = lifetime  # asked for in place of each call's own
        self._waits = waits  # no call is sent before the one that writes its prefix has answered
        self._entries: dict[int, _Entry] = {}
        self._written: dict[int, list[int]] = {}  # by call, the lengths of its entries
        self._prompts: BoundedMap[int, tuple[bytes, _Entry]] = BoundedMap(_MEMORY)
        self._latest_with: dict[int, int] = {}  # by prefix, a call that began with it

    def serve(
        self, call: Call, mended: Mended, rows: bytes, marks: list[tuple[int, int]]
    ) -> Outcome:
        request = _Request(call, mended, rows, self._minded)
        covered = covered_long = 0
        if mended.served_as.at_markers:
            read, covered, covered_long = self._at_markers(call, mended.served_as, request, marks)
        else:
            read = self._anywhere(call, mended.served_as, request)
        whole = request.tokens(request.end)
        if most := mended.served_as.rules.maximum:
            read, covered = min(read, most), min(covered, most)
        return Outcome(
            whole, min(read, whole), covered, covered_long, request.tokens(request.opening)
        )

    def _is_live(self, entry: _Entry, now: float) -> bool:
        return now <= entry.expires and (self._waits or entry.readable <= now)

    def _at_markers(
        self, call: Call, server: Call, request: _Request, marks: list[tuple[int, int]]
    ) -> tuple[int, int, int]:
        rules, now = server.rules, request.now
        lengths = {n for blocks, _ in marks for n in range(max(1, blocks - _LOOKBACK), blocks + 1)}
        if marks and call.parent:
            lengths.update(n for n in self._written[call.parent.index] if n <= marks[-1][0])
        read = covered = covered_long = 0
        for key in map(request.key, sorted(lengths, reverse=True)):
            if (entry := self._entries.get(key)) and self._is_live(entry, now):
                read = entry.tokens
                self._entries[key] = entry._replace(expires=now + entry.lifetime)
                break
        self._written[call.index] = [blocks for blocks, _ in marks]
        for blocks, kind in marks:
            if (tokens := request.tokens(blocks)) < (rules.minimum or 0):
                continue
            asked = self._lifetime or MARK_LIFETIMES.get(kind) or call.lifetime
            lasts, key = asked or rules.lifetime or inf, request.key(blocks)
            old = self._entries.get(key)
            readable = (
                min(old.readable, request.readable)
                if old and now <= old.expires
                else request.readable
            )
            self._entries[key] = _Entry(tokens, readable, now + lasts, lasts)
            covered = tokens
            covered_long = tokens if asked and asked > (rules.lifetime or 0) else covered_long
        return read, covered, covered_long

    def _anywhere(self, call: Call, server: Call, request: _Request) -> int:
        """The longest start in common with a live prompt, cut to the provider's step."""
        rules, now = server.rules, request.now
        # Prefixes of doubling length find the few earlier prompts that are worth comparing.
        lengths = {request.opening, *(1 << power for power in range(request.end.bit_length()))}
        keys = [request.key(blocks) for blocks in lengths if blocks]
        earlier = {self._latest_with.get(key) for key in keys} | {
            call.parent.index if call.parent else None
        }
        read = 0
        for index in earlier:
            found = None if index is None else self._prompts.get(index)
            if found and self._is_live(found[1], now):
                same = common_prefix(found[0], request.chain) // DIGEST_BYTES
                edits = call.edited.get(request.digests[same], []) if same < request.end else []
                more = next((e.offset or 0 for e in (*filter(self._is_left, edits), *edits)), 0)
                whole = same * DIGEST_BYTES == len(found[0])
                read = max(read, found[1].tokens if whole else request.tokens(same, more))
        lasts = likely_lifetime(call.lifetime or rules.lifetime, at_markers=False) or inf
        entry = _Entry(request.tokens(request.end), request.readable, now + lasts, lasts)
        self._prompts.put(call.index, (request.chain, entry), len(request.chain))
        self._latest_with |= dict.fromkeys(keys, call.index)
        self._written[call.index] = []
        read -= read % (rules.step or 1)
        return read if read >= (rules.minimum or 0) else 0
