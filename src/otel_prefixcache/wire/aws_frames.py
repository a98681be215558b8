"""Bedrock's binary event stream, whose frames wrap Anthropic's events."""

import re
import struct
from collections.abc import Callable
from typing import Final

import msgspec
from msgspec import Struct

from otel_prefixcache.wire.blocks import encode
from otel_prefixcache.wire.dialect import MALFORMED, ReplyFormat
from otel_prefixcache.wire.streams import MAX_EVENT_BYTES, StreamReader, as_event

CONTENT_TYPE: Final = b"application/vnd.amazon.eventstream"
_PRELUDE: Final = struct.Struct(">III")  # the frame's length, its headers' length, a checksum
_CHECKSUM_BYTES: Final = 4
# A header's name, then 7 for a string, two bytes of length, and the string.
_EXCEPTION: Final = re.compile(rb":(?:exception-type|error-code)\x07\x00(.)(\w+)", re.DOTALL)


class _Payload(Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")  # msgspec undoes the base64


_decode_payload: Final = msgspec.json.Decoder(_Payload).decode


class FrameReader(StreamReader):
    def __init__(self, format: ReplyFormat, clock: Callable[[], float]) -> None:
        super().__init__(format, clock)
        self._frames = bytearray()
        self._lost = False  # after a bad length, no later frame can be found

    def feed(self, chunk: bytes) -> None:
        frames, events = self._frames, []
        frames += b"" if self._lost else chunk
        while len(frames) >= _PRELUDE.size:
            length, headers_length, _ = _PRELUDE.unpack_from(frames)
            start, stop = _PRELUDE.size + headers_length, length - _CHECKSUM_BYTES
            if not start <= stop <= MAX_EVENT_BYTES:
                self._lost = self.unreadable = True
                frames.clear()
            elif len(frames) < length:
                break
            else:
                events.append(
                    self._event(bytes(frames[_PRELUDE.size : start]), bytes(frames[start:stop]))
                )
                del frames[:length]
        super().feed(b"".join(events))

    def _event(self, headers: bytes, payload: bytes) -> bytes:
        try:
            if exception := _EXCEPTION.search(headers):
                name = exception[2][: ord(exception[1])].decode()
                return as_event(encode({"error": {"type": name}}))
            return as_event(_decode_payload(payload).event)
        except MALFORMED:
            self.unreadable = True
            return b""
