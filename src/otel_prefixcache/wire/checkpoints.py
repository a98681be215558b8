"""A wrapper that spares the plain reader the messages that an earlier request held.

A checkpoint says that some bytes, known by their length and hash, are a run of messages with these
rows. When a body holds those bytes, they are cut out, the plain reader splits what is left, and
the rows are put back. It keeps no request bytes, so it stays cheap with many live sessions.
"""

import re
from functools import cache
from typing import Final

from msgspec import DecodeError, Raw, Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from otel_prefixcache.model.bounded import Memo
from otel_prefixcache.model.exchange import Route
from otel_prefixcache.model.prompt import ASSISTANT, MARKS, ROLES, Prompt, assemble
from otel_prefixcache.wire.dialect import RequestFormat
from otel_prefixcache.wire.fields import Split, split
from otel_prefixcache.wire.requests import Piece, RequestReader, joined
from otel_prefixcache.wire.source import Layout, RequestBody

_SHORTEST: Final = 1024  # bytes; fewer are as quick to split as to look up
_MARKER_REACH: Final = 8  # messages; a marker this near the end is likely to move
_PLACEHOLDER: Final = b'"settled"'  # stands in for what was cut. No valid message looks like it
_EMPTY_MESSAGE: Final = b'{"role":"user"}'


class _Checkpoint(Struct, frozen=True, gc=False):
    length: int
    digest: int  # of the bytes after those that make its key
    piece: Piece


class CheckpointReader:
    """Thread-safe. What it remembers changes how fast it reads, never what it returns."""

    def __init__(self, memory: int) -> None:
        self._plain = RequestReader(memory // 2)
        self._checkpoints: Memo[int, _Checkpoint] = Memo(memory // 2)

    def read(self, format: RequestFormat, body: bytes, route: Route) -> Prompt:
        return self._read(format, body, route) or self._plain.read(format, body, route)

    def abridged(self, format: RequestFormat, body: bytes) -> bytes:
        """The body with an empty message in place of those that an earlier request held."""
        if (opener := _opener(format).search(body)) is None:
            return body
        view, anchor = memoryview(body), _anchor(format, body, opener.end())
        known, _ = self._find(view[anchor:], _seed(format, opener))
        if known is None:
            return body
        return b"".join((view[:anchor], _EMPTY_MESSAGE, view[anchor + known.length :]))

    def _read(self, format: RequestFormat, body: bytes, route: Route) -> Prompt | None:
        """None unless the messages are laid out as JSON libraries do by default."""
        opener = _opener(format).search(body)
        if opener is None:
            return None
        start, gap = opener.end(), b"," + opener[1]
        anchor, seed = _anchor(format, body, start), _seed(format, opener)
        history, skipped = memoryview(body)[anchor:], int(anchor > start)
        known, hasher = self._find(history, seed)
        fields = _split_around(format, body, anchor, known.length if known else 0, skipped)
        if fields is None:
            return None
        before, after = fields.messages[:skipped], fields.messages[skipped + bool(known) :]
        settled_end = anchor + known.length + len(gap) if known else anchor
        stop = _end_of(after, body, settled_end, gap)
        if _end_of(before, body, start, gap) != anchor - len(gap) or not body.startswith(
            b"]", stop
        ):
            return None

        first, rest = (self._plain.messages(format, raws) for raws in (before, after))
        pieces = [known.piece, *rest] if known else rest
        if count := _settled(rest):
            length = settled_end - anchor + sum(map(len, after[:count])) + len(gap) * (count - 1)
            pieces = [joined(pieces[: count + bool(known)]), *rest[count:]]
            self._advance(history[:length], seed, known, hasher, pieces[0])
        envelope = self._plain.envelope(format, fields)
        whole = joined([Piece(envelope.rows, 0), *first, *pieces])
        layout = Layout(start, stop, len(gap))
        others = None if known else Split([], fields.others, fields.lone, fields.spellings)
        source = RequestBody(format, body, whole.rows, len(envelope.rows), layout, others)
        return assemble(envelope, route, whole.rows, whole.size, source)

    def _find(self, history: memoryview, seed: int) -> tuple[_Checkpoint | None, xxh3_64]:
        """The longest checkpoint that `history` begins with, and the state of its digest."""
        keyed = _keyed_length(len(history))
        while keyed >= _SHORTEST:
            if found := self._checkpoints.get(xxh3_64_intdigest(history[:keyed], seed)):
                hasher = xxh3_64(history[keyed : found.length])
                if hasher.intdigest() == found.digest:
                    return found, hasher
            keyed //= 2
        return None, xxh3_64()

    def _advance(
        self,
        run: memoryview,
        seed: int,
        known: _Checkpoint | None,
        hasher: xxh3_64,
        piece: Piece,
    ) -> None:
        """Remember a run of messages, in place of the shorter one that it begins with."""
        keyed = _keyed_length(len(run))
        if keyed < _SHORTEST:
            return
        if known and known.length >= keyed:
            hasher.update(run[known.length :])
        else:
            hasher = xxh3_64(run[keyed:])
            if known:
                self._checkpoints.pop(xxh3_64_intdigest(run[: _keyed_length(known.length)], seed))
        checkpoint = _Checkpoint(len(run), hasher.intdigest(), piece)
        self._checkpoints.put(xxh3_64_intdigest(run[:keyed], seed), checkpoint, len(piece.rows))


@cache
def _opener(format: RequestFormat) -> re.Pattern[bytes]:
    return re.compile(rb'"%b":( ?)\[' % format.messages_field.encode())


def _anchor(format: RequestFormat, body: bytes, start: int) -> int:
    """Runs begin after a system message, which many sessions share and which often changes."""
    system = format.leading_system.match(body, start) if format.leading_system else None
    return system.end() if system else start


def _seed(format: RequestFormat, opener: re.Match[bytes]) -> int:
    """Keeps apart the runs of each API, and those with and without spaces."""
    return id(format) + len(opener[1])


def _keyed_length(length: int) -> int:
    """A run's length is not known until it is found, so its key covers the power of two below."""
    return 1 << length.bit_length() >> 1


def _split_around(
    format: RequestFormat, body: bytes, start: int, length: int, place: int
) -> Split | None:
    """None if the bytes to cut were not messages of the body's own list, from number `place`."""
    if not length:
        return split(format, body)
    view = memoryview(body)
    try:
        fields = split(format, b"".join((view[:start], _PLACEHOLDER, view[start + length :])))
    except DecodeError:
        return None
    return fields if fields.messages[place : place + 1] == [Raw(_PLACEHOLDER)] else None


def _end_of(messages: list[Raw], body: bytes, at: int, gap: bytes) -> int:
    """Where these messages end, if they stand at `at` with `gap` between them. Else 0."""
    for message in messages:
        if not body.startswith(message, at):
            return 0
        at += len(message) + len(gap)
    return at - len(gap)


def _settled(pieces: list[Piece]) -> int:
    """How many messages the next request is likely to repeat: up to the last reply, unmarked."""
    count = len(pieces)
    for index in range(count - 1, max(-1, count - 1 - _MARKER_REACH), -1):
        if pieces[index].mark_before or any(pieces[index].rows[MARKS]):
            count = index
    while count and pieces[count - 1].rows[ROLES][0] != ASSISTANT:
        count -= 1
    return count
