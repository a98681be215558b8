"""A wrapper that spares the plain reader what an earlier request held.

A checkpoint says that some bytes, known by their length and hash, are a run of messages with these
rows. When a body holds those bytes, they are cut out, the plain reader splits what is left, and
the rows are put back. If all that surrounds the history is known too, only the new messages are
split. It keeps no request bytes, so it stays cheap with many live sessions.
"""

import re
from functools import cache
from typing import Final

from msgspec import DecodeError, Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64, xxh3_64_intdigest

from otel_prefixcache.model.bounded import Memo
from otel_prefixcache.model.exchange import Route
from otel_prefixcache.model.prompt import ASSISTANT, MARKS, ROLES, Envelope, Prompt, assemble
from otel_prefixcache.wire.dialect import RequestFormat
from otel_prefixcache.wire.fields import Split, split, split_list
from otel_prefixcache.wire.markers import without_marker
from otel_prefixcache.wire.requests import Piece, RequestReader, joined
from otel_prefixcache.wire.source import Layout, RequestBody

_SHORTEST: Final = 1024  # bytes; fewer are as quick to split as to look up
_MARKER_REACH: Final = 8  # messages; a marker this near the end is likely to move
_PLACEHOLDER: Final = b'"settled"'  # stands in for what was cut. No valid message looks like it
_EMPTY_MESSAGE: Final = b'{"role":"user"}'


class _Checkpoint(Struct, frozen=True, gc=False):
    key: int
    length: int
    digest: int  # of the bytes after those that make its key
    piece: Piece
    closing: int  # how many bytes followed the last message of its request


class _Surround(Struct, frozen=True, gc=False):
    """What the bytes on both sides of a history come to."""

    envelope: Envelope
    piece: Piece  # the envelope's rows, and a leading system message's


class _History(Struct, frozen=True, gc=False):
    """Where a body's messages seem to begin. It may yet be a list inside another field."""

    format: RequestFormat
    body: bytes
    start: int
    anchor: int  # after a system message, which many sessions share and which often changes
    gap: bytes  # between messages
    seed: int  # keeps apart the hashes of each API, and those with and without spaces

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body

    def key_around(self, stop: int) -> int:
        view = memoryview(self.body)
        return xxh3_64_intdigest(view[stop:], xxh3_64_intdigest(view[: self.anchor], self.seed))

    def end_of(self, messages: list[Raw], at: int) -> int:
        """Where these messages end, if they stand at `at` with a gap between them. Else 0."""
        for message in messages:
            if not self.body.startswith(message, at):
                return 0
            at += len(message) + len(self.gap)
        return at - len(self.gap)


# The surround, the messages after the checkpoint, where they stop, and any fields worth keeping.
_Cut = tuple[_Surround, list[Raw], int, Split | None]


class CheckpointReader:
    """Thread-safe. What it remembers changes how fast it reads, never what it returns."""

    def __init__(self, memory: int) -> None:
        self._plain = RequestReader(memory // 2)
        self._checkpoints: Memo[int, _Checkpoint] = Memo(memory * 15 // 32)
        self._surrounds: Memo[int, _Surround] = Memo(memory // 32)

    def read(self, format: RequestFormat, body: bytes, route: Route) -> Prompt:
        history = _history_in(format, body)
        return (history and self._read(history, route)) or self._plain.read(format, body, route)

    def abridged(self, format: RequestFormat, body: bytes) -> bytes:
        """The body with an empty message in place of those that an earlier request held."""
        history = _history_in(format, body)
        known = history and self._find(history)[0]
        return _replaced(history, known, _EMPTY_MESSAGE) if history and known else body

    def _read(self, history: _History, route: Route) -> Prompt | None:
        known, hasher = self._find(history)
        cut = (known and self._cut_by_hash(history, known)) or self._cut_by_scan(history, known)
        if cut is None:
            return None
        surround, raws, stop, fields = cut
        format, body, gap = history.format, history.body, len(history.gap)
        pieces = self._plain.messages(format, raws)
        count = _settled(pieces)
        settled, rest = [known.piece, *pieces[:count]] if known else pieces[:count], pieces[count:]
        if count:
            settled = [joined(settled)]
            end = stop - sum(map(len, raws[count:])) - gap * len(rest)
            self._advance(history, known, hasher, end, settled[0], len(body) - stop)
        for raw, piece in zip(raws[count:][-_MARKER_REACH:], rest[-_MARKER_REACH:], strict=True):
            if unmarked := without_marker(format, raw, piece):
                self._plain.expect(format, *unmarked)
        envelope, whole = surround.envelope, joined([surround.piece, *settled, *rest])
        layout = Layout(history.start, stop, gap)
        source = RequestBody(format, body, whole.rows, len(envelope.rows), layout, fields)
        return assemble(envelope, route, whole.rows, whole.size, source)

    def _find(self, history: _History) -> tuple[_Checkpoint | None, xxh3_64]:
        """The longest checkpoint that a history begins with, and the state of its digest."""
        view = memoryview(history.body)[history.anchor :]
        keyed = _keyed_length(len(view))
        while keyed >= _SHORTEST:
            if found := self._checkpoints.get(xxh3_64_intdigest(view[:keyed], history.seed)):
                hasher = xxh3_64(view[keyed : found.length])
                if hasher.intdigest() == found.digest:
                    return found, hasher
            keyed //= 2
        return None, xxh3_64()

    def _cut_by_hash(self, history: _History, known: _Checkpoint) -> _Cut | None:
        """None unless an earlier request had the same bytes on both sides of its history."""
        body, gap = history.body, history.gap
        start, stop = history.anchor + known.length + len(gap), len(body) - known.closing
        surround = self._surrounds.get(history.key_around(stop))
        if surround is None or not body.endswith(gap, 0, start):
            return None
        try:
            raws = split_list(b"".join((b"[", memoryview(body)[start:stop], b"]")))
        except DecodeError:
            return None
        in_place = raws and history.end_of(raws, start) == stop
        return (surround, raws, stop, None) if raws and in_place else None

    def _cut_by_scan(self, history: _History, known: _Checkpoint | None) -> _Cut | None:
        """None unless the messages are the body's own, laid out as JSON libraries do by default."""
        format, anchor, gap = history.format, history.anchor, len(history.gap)
        leading = int(anchor > history.start)
        fields = _split_around(history, known, leading) if known else split(format, history.body)
        if fields is None:
            return None
        system, raws = fields.messages[:leading], fields.messages[leading + bool(known) :]
        stop = history.end_of(raws, anchor + known.length + gap if known else anchor)
        in_place = history.end_of(system, history.start) == anchor - gap
        if not (in_place and history.body.startswith(b"]", stop)):
            return None
        envelope = self._plain.envelope(format, fields)
        piece = joined([Piece(envelope.rows, 0), *self._plain.messages(format, system)])
        surround = _Surround(envelope, piece)
        if known is None:
            return surround, raws, stop, replace(fields, messages=[])
        # Only now is it sure that no other list with the same messages was taken for this one.
        self._surrounds.put(history.key_around(stop), surround, envelope.weight + len(piece.rows))
        return surround, raws, stop, None

    def _advance(
        self,
        history: _History,
        known: _Checkpoint | None,
        hasher: xxh3_64,
        end: int,
        piece: Piece,
        closing: int,
    ) -> None:
        """Remember the messages up to `end`, in place of the shorter run that they begin with."""
        run = memoryview(history.body)[history.anchor : end]
        keyed = _keyed_length(len(run))
        if keyed < _SHORTEST:
            return
        if known and known.length >= keyed:
            key = known.key
            hasher.update(run[known.length :])
        else:
            key, hasher = xxh3_64_intdigest(run[:keyed], history.seed), xxh3_64(run[keyed:])
            if known:
                self._checkpoints.pop(known.key)
        checkpoint = _Checkpoint(key, len(run), hasher.intdigest(), piece, closing)
        self._checkpoints.put(key, checkpoint, len(piece.rows))


@cache
def _opener(format: RequestFormat) -> re.Pattern[bytes]:
    return re.compile(rb'"%b":( ?)\[' % format.messages_field.encode())


def _history_in(format: RequestFormat, body: bytes) -> _History | None:
    opener = _opener(format).search(body)
    if opener is None:
        return None
    start, gap = opener.end(), b"," + opener[1]
    system = format.leading_system and format.leading_system.match(body, start)
    end = body.find(b"}" + gap + system[1], start) if system else -1
    anchor = start if end < 0 else end + 1 + len(gap)
    return _History(format, body, start, anchor, gap, id(format) + len(gap))


def _keyed_length(length: int) -> int:
    """A run's length is not known until it is found, so its key covers the power of two below."""
    return 1 << length.bit_length() >> 1


def _replaced(history: _History, known: _Checkpoint, stand_in: bytes) -> bytes:
    view, anchor = memoryview(history.body), history.anchor
    return b"".join((view[:anchor], stand_in, view[anchor + known.length :]))


def _split_around(history: _History, known: _Checkpoint, place: int) -> Split | None:
    """None if the known bytes are not messages of the body's own list, from number `place`."""
    try:
        fields = split(history.format, _replaced(history, known, _PLACEHOLDER))
    except DecodeError:
        return None
    return fields if fields.messages[place : place + 1] == [Raw(_PLACEHOLDER)] else None


def _settled(pieces: list[Piece]) -> int:
    """How many messages the next request is likely to repeat: up to the last reply, unmarked."""
    count = len(pieces)
    for index in range(count - 1, max(-1, count - 1 - _MARKER_REACH), -1):
        if pieces[index].mark_before or any(pieces[index].rows[MARKS]):
            count = index
    while count and pieces[count - 1].rows[ROLES][0] != ASSISTANT:
        count -= 1
    return count
