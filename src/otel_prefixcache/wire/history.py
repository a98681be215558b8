"""Turns messages into rows, and remembers them by the hash of their bytes."""

import re
from functools import lru_cache
from typing import Final

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.prompt import ASSISTANT, MARKS, OTHER, USER, with_last_mark
from otel_prefixcache.wire.dialect import (
    MALFORMED,
    ROLES,
    Dialect,
    Json,
    Part,
    decode,
    mark_of,
    pack,
)

_MESSAGE_START: Final = 0x9E3779B97F4A7C15
_MESSAGE_BYTES: Final = 128  # what a remembered message takes besides its rows
_OPENING_BYTES: Final = 200  # enough to tell most messages apart
_MARKER_BYTES: Final = 64
_COMMA: Final = ord(",")
_NEXT_MESSAGE: Final = re.compile(
    rb'\},\{"(?:role"|type":"(?:message|reasoning"|function_call|custom_tool_call))'
)


class Message(Struct, frozen=True, gc=False):
    rows: bytes
    size: int
    span: int  # its bytes on the wire
    marked: bool
    is_reply: bool


def parts_of(dialect: Dialect, message: Json) -> list[Part]:
    # An empty message keeps a row, so that rows can be counted back to a message's number.
    return dialect.parts(message) or [("", "", ROLES.get(message["role"], USER), OTHER, None)]


class MessageReader:
    def __init__(self, memory: int) -> None:
        self._messages: BoundedMap[int, Message] = BoundedMap(memory * 3 // 4)
        # By the hash of a message's opening bytes.
        self._spans: BoundedMap[int, int] = BoundedMap(memory // 4)

    def read(self, dialect: Dialect, raw: Raw | memoryview | bytes) -> Message:
        key = xxh3_64_intdigest(raw, dialect.seed)
        message = self._messages.get(key)
        if message is None:
            pattern = dialect.closing_marker
            if marker := pattern and pattern.search(raw, len(raw) - _MARKER_BYTES):
                # The next request is likely to hold this message again, with the marker gone.
                bare = self.read(dialect, b"".join((memoryview(raw)[: marker.start()], marker[2])))
                rows = with_last_mark(bare.rows, _mark_in(marker[1]), len(raw))
                message = Message(rows, bare.size, len(raw), True, bare.is_reply)
            else:
                message = _parse(dialect, raw)
            self._messages.put(key, message, len(message.rows) + _MESSAGE_BYTES)
        return message

    def read_by_guess(
        self, dialect: Dialect, body: bytes, start: int, stop: int = 0
    ) -> Message | None:
        """The message at `start`, if the next begins as most do, or if the list ends at `stop`."""
        following = _NEXT_MESSAGE.search(body, start, stop or len(body))
        end = following.start() + 1 if following else stop
        if not (body.startswith(b"{", start, end) and body.endswith(b"}", start, end)):
            return None
        try:
            return self.read(dialect, memoryview(body)[start:end])
        except MALFORMED:  # that was not its end
            return None

    def recognise(
        self, dialect: Dialect, body: bytes, at: int, stop: int
    ) -> tuple[list[Message], int]:
        """The run of messages after the bracket or comma `at`, and where it stops.

        Known ones are not scanned, though a sliding window or an edit has moved them. The run
        stops where it seems that only new ones are left. `stop` is the closing bracket, or 0.
        """
        span_of, message_of, seed = self._spans.get, self._messages.get, dialect.seed
        view, guessed = memoryview(body), False
        run: list[Message] = []
        while not run or body[at] == _COMMA:
            start = at + 1
            span = span_of(xxh3_64_intdigest(view[start : start + _OPENING_BYTES]))
            message = span and message_of(xxh3_64_intdigest(view[start : start + span], seed))
            if message:
                guessed = False
            elif guessed or not (message := self.read_by_guess(dialect, body, start, stop)):
                break
            else:
                guessed = True
                self.note_spans(view, at, [message])
            run.append(message)
            at = start + message.span
        return run, at

    def note_spans(self, body: memoryview, at: int, messages: list[Message]) -> None:
        """Let `recognise` find these messages, which follow the bracket or comma `at`."""
        for message in messages:
            opening = body[at + 1 : at + 1 + _OPENING_BYTES]
            self._spans.put(xxh3_64_intdigest(opening), message.span, 0)
            at += 1 + message.span


@lru_cache(maxsize=16)
def _mark_in(field: bytes) -> int:
    return mark_of(decode(b"{%s}" % field))


def _parse(dialect: Dialect, raw: Raw | memoryview | bytes) -> Message:
    message = decode(raw)
    parts = parts_of(dialect, message)
    salt = 0 if dialect.merges_messages else _MESSAGE_START
    rows, size = pack(parts, len(raw), salt, mark_of(message))
    return Message(rows, size, len(raw), any(rows[MARKS]), parts[0][2] == ASSISTANT)
