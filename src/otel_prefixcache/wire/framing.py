"""Turns the streams that are not server-sent events into them.

A framing is a pure function from the bytes not yet used to whole events and a count of bytes used.
"""

import re
import struct
from collections.abc import Callable
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct

from otel_prefixcache.wire.blocks import encode
from otel_prefixcache.wire.dialect import MALFORMED

MAX_EVENT_BYTES: Final = 64 << 20
AWS_CONTENT_TYPE: Final = b"application/vnd.amazon.eventstream"
_PRELUDE: Final = struct.Struct(">III")  # the frame's length, its headers' length, a checksum
_PRELUDE_BYTES: Final = _PRELUDE.size
_CHECKSUM_BYTES: Final = 4
# A header's name, then 7 for a string, two bytes of length, and the string.
_EXCEPTION: Final = re.compile(rb":(?:exception-type|error-code)\x07\x00(.)(\w+)", re.DOTALL)
_EVENT_TYPE: Final = re.compile(rb":event-type\x07\x00(.)(\w+)", re.DOTALL)
_WRAPPED: Final = b"chunk"  # InvokeModel's one event, which holds the model's own in base64
# Up to the next brace outside a string. A string with no escaped quote is passed over faster.
_TO_BRACE: Final = re.compile(
    rb'(?:[^"{}]++|"[^"]*+(?<!\\)"|"(?:[^"\\]++|\\.)*+")*+([{}])', re.DOTALL
)


class Unframed(NamedTuple):
    events: bytes
    used: int
    unreadable: bool = False


Framing = Callable[[bytes], Unframed]


def as_event(data: bytes) -> bytes:
    """One event's JSON, from a transport that frames events itself, as a server-sent event."""
    return _as_events([data])


def _as_events(documents: list[bytes]) -> bytes:
    lines = [each.replace(b"\n", b" ").replace(b"\r", b" ") for each in documents]
    return b"data: %b\n\n" % b"\n\ndata: ".join(lines) if lines else b""


def framing_of(opening: bytes) -> Framing | None:
    """None for server-sent events."""
    if opening[0] <= MAX_EVENT_BYTES >> 24:  # the high byte of a frame's length
        return _aws_frames
    return _json_array if opening.lstrip().startswith(b"[") else None


class _Chunk(Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")  # msgspec undoes the base64


_decode_chunk: Final = msgspec.json.Decoder(_Chunk).decode


def _aws_frames(data: bytes) -> Unframed:
    """Bedrock's binary event stream."""
    events: list[bytes] = []
    at, unreadable = 0, False
    readers: dict[bytes, Callable[[bytes], bytes]] = {}  # most frames have the same headers
    while len(data) - at >= _PRELUDE_BYTES:
        length, headers_length, _ = _PRELUDE.unpack_from(data, at)
        start, stop = _PRELUDE_BYTES + headers_length, length - _CHECKSUM_BYTES
        if not start <= stop <= MAX_EVENT_BYTES:
            return Unframed(_as_events(events), len(data), unreadable=True)
        if len(data) - at < length:
            break
        if (headers := data[at + _PRELUDE_BYTES : at + start]) not in readers:
            readers[headers] = _payload_reader(headers)
        try:
            events.append(readers[headers](data[at + start : at + stop]))
        except MALFORMED:
            unreadable = True
        at += length
    return Unframed(_as_events(events), at, unreadable)


def _payload_reader(headers: bytes) -> Callable[[bytes], bytes]:
    """An event that a header names is put under that name, as boto3 and Nova's own stream do."""
    if kind := _EVENT_TYPE.search(headers):
        name = kind[2][: ord(kind[1])]
        if name != _WRAPPED:
            return (b'{"%b":%%b}' % name).__mod__
    elif exception := _EXCEPTION.search(headers):
        error = encode({"error": {"type": exception[2][: ord(exception[1])].decode()}})
        return lambda _: error
    return lambda payload: _decode_chunk(payload).event


def _json_array(data: bytes) -> Unframed:
    """Gemini's stream when the request does not ask for server-sent events."""
    events, used, at, start, depth = [], 0, 0, 0, 0
    end = data.rfind(b"}") + 1  # or a long item would be scanned again for each of its chunks
    while brace := _TO_BRACE.match(data, at, end):
        at = brace.end()
        if brace[1] == b"{":
            start = start if depth else at - 1
            depth += 1
        elif depth == 1:
            events.append(data[start:at])
            used, depth = at, 0
        elif depth:
            depth -= 1
    return Unframed(_as_events(events), used)
