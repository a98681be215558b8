"""Remembers how earlier requests began, so that only what follows has to be read.

A checkpoint stands for the settled messages of an earlier body: their length, their hash and
their rows. It keeps no request bytes, so it stays cheap with many live sessions. Its length is not
known beforehand, so it is filed under the hash of its bytes up to its rung: the power of two below
that length.
"""

from typing import Final

from msgspec import Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.wire.envelope import Frame
from otel_prefixcache.wire.history import Message

_FIRST_RUNG: Final = 1024
_MARKER_REACH: Final = 8  # a marker this near the end is likely to move


class Checkpoint(Struct, frozen=True, gc=False):
    key: int
    length: int  # of the settled messages, each with the bracket or comma before it
    digest: int  # of those bytes beyond the rung
    rows: bytes
    size: int
    frame: Frame | None


_NOTHING: Final = Checkpoint(0, 0, 0, b"", 0, None)


class Checkpoints:
    def __init__(self, memory: int) -> None:
        self._by_key: BoundedMap[int, Checkpoint] = BoundedMap(memory)

    def find(self, history: memoryview, seed: int) -> tuple[Checkpoint, xxh3_64]:
        """The longest checkpoint that `history` begins with, and the state of its digest."""
        rung = _rung(len(history))
        while True:
            if found := self._by_key.get(xxh3_64_intdigest(history[:rung], seed)):
                hasher = xxh3_64(history[rung : found.length])
                if hasher.intdigest() == found.digest:
                    return found, hasher
            if not rung:
                return _NOTHING, xxh3_64()
            rung = _rung(rung - 1)

    def advance(
        self,
        history: memoryview,
        seed: int,
        known: Checkpoint,
        hasher: xxh3_64,
        messages: list[Message],
        frame: Frame,
    ) -> tuple[bytes, int]:
        """Move on what `find` gave, given the messages after it. Returns all rows, and their size.

        The next request is likely to repeat the messages up to the last reply, less any marked.
        """
        length, size, pieces = known.length, known.size, [known.rows]
        settled = length, size, 1
        moving, marker_seen = len(messages) - _MARKER_REACH, False
        for message in messages:
            pieces.append(message.rows)
            size += message.size
            length += 1 + message.span
            if message.marked and len(pieces) > moving + 1:
                marker_seen = True
            elif message.is_reply and not marker_seen:
                settled = length, size, len(pieces)
        length, settled_size, count = settled
        key, rung = known.key, _rung(length)
        if known is _NOTHING or rung > known.length:
            if known.length:
                self._by_key.pop(key)
            key, hasher = xxh3_64_intdigest(history[:rung], seed), xxh3_64(history[rung:length])
        else:
            hasher.update(history[known.length : length])
        rows = b"".join(pieces[:count])
        checkpoint = Checkpoint(key, length, hasher.intdigest(), rows, settled_size, frame)
        self._by_key.put(key, checkpoint, len(rows) + frame.envelope.weight)
        return b"".join(pieces), size


def _rung(length: int) -> int:
    return 1 << length.bit_length() - 1 if length >= _FIRST_RUNG else 0
