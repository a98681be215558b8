"""Reads a reply as it arrives, in chunks cut anywhere.

Only the events up to the first token, the last that carries usage, and an error are parsed.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.model.prompt import LEAD_CHARACTERS
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.dialect import MALFORMED, Dialect, Json, decode, encode

MAX_EVENT_BYTES: Final = 64 << 20
_SCAN_BYTES: Final = 128 << 10
_OPENING_EVENTS: Final = 4
_LAST_EVENTS: Final = 2
_LAST_EVENTS_BYTES: Final = 1024
_TYPE_REACH: Final = 160  # an event's type is written at its start or its end
_LF: Final = ord("\n")
_BOM: Final = b"\xef\xbb\xbf"
_USUAL_START: Final = re.compile(rb"(?:event:.*\n)?data: ?")
_NO_REPLY: Final = Reply()


def _payload(event: bytes) -> bytes:
    usual = _USUAL_START.match(event)
    if usual and event.find(_LF, usual.end()) == len(event) - 2 and event[-1] == _LF:
        return event[usual.end() : -2].strip()  # one line of data
    lines = event.removeprefix(_BOM).split(b"\n")
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def as_event(data: bytes) -> bytes:
    """One event's JSON, from a transport that frames events itself, as a server-sent event."""
    return b"data: %s\n\n" % data.replace(b"\n", b" ").replace(b"\r", b" ")


def _event_start(events: bytes, inside: int) -> int:
    # A search for one byte is many times faster than one for two.
    while (inside := events.rfind(_LF, 0, inside)) > 0 and events[inside - 1] != _LF:
        pass
    return inside + 1


def _event_stop(events: bytes, inside: int) -> int:
    """`events` ends with a blank line."""
    while events[(inside := events.index(_LF, inside) + 1)] != _LF:
        pass
    return inside + 1


def _last_holding(events: bytes, word: bytes) -> list[int]:
    """Where the last events with a value under `word` start. Counts are cumulative."""
    starts: list[int] = []
    earliest, found = 0, len(events)
    while len(starts) < _LAST_EVENTS and (found := events.rfind(word, earliest, found)) >= 0:
        in_data = events.startswith(b"data:", events.rfind(_LF, 0, found) + 1)
        if in_data and not events.startswith((b":null", b": null"), found + len(word)):
            found = _event_start(events, found)
            starts.append(found)
            earliest = max(0, starts[0] - _LAST_EVENTS_BYTES)
    return starts


def _read(read: Callable[[bytes], Reply], data: bytes, otherwise: Reply) -> tuple[Reply, bool]:
    """Also says whether anything was unreadable. Output of an odd shape does not cost the usage."""
    try:
        return read(data), False
    except (*MALFORMED, ValueError):
        try:
            return read(encode(_without_output(decode(data)))), True
        except (*MALFORMED, ValueError):
            return otherwise, True


def _without_output(document: Json) -> Json:
    return {
        name: _without_output(value) if name in ("message", "response") else value
        for name, value in document.items()
        if name not in ("content", "choices", "output")
    }


class StreamReader:
    """Server-sent events in; the time of the first token and a Reply out.

    Whoever feeds it may hold back `patience` bytes, until a chunk holds `last_event`.
    """

    first_token: float | None = None
    complete = False  # the last event has arrived
    unreadable = False
    patience = 0

    _reply = _NO_REPLY
    _lead = ""
    _call_id: str | None = None
    _events = 0
    _awaited = 0  # bytes of a huge event to take before looking for its end again
    _unscanned_bytes = 0

    def __init__(self, dialect: Dialect, clock: Callable[[], float]) -> None:
        self.last_event = dialect.last_event
        self._dialect = dialect
        self._clock = clock
        self._opening: list[bytes] = []  # the data of the first events
        self._unscanned: list[bytes] = []  # whole events
        self._partial: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        if self._partial:
            self._partial.append(chunk)
            self._awaited -= len(chunk)
            if self._awaited > 0:
                return
            chunk, self._partial = b"".join(self._partial), []
        if chunk.find(b"\r") >= 0:
            # A final CR may be the first half of a CRLF.
            held = b"\r" if chunk.endswith(b"\r") else b""
            chunk = _with_line_feeds(chunk.removesuffix(held)) + held
        cut = _event_start(chunk, len(chunk))
        if cut > 1:
            self._take(chunk[:cut])
        rest = chunk[cut:] if cut > 1 else chunk
        if len(rest) > MAX_EVENT_BYTES:
            self.unreadable = True
        elif rest:
            self._partial = [rest]
            self._awaited = len(rest) if len(rest) > _SCAN_BYTES else 0
        waiting = self.first_token is None or rest.find(self.last_event) >= 0
        self.patience = 0 if waiting else _SCAN_BYTES

    def so_far(self) -> Reply:
        """How the reply begins. It changes nothing, so any thread may ask."""
        return Reply(lead=self._lead, call_id=self._call_id)

    def finish(self) -> Reply:
        self._scan()
        rest, self._partial = b"".join(self._partial), []
        if rest.strip():
            # A last event may lack its blank line. One that was cut short is no fault.
            unreadable = self.unreadable
            self._take(_with_line_feeds(rest) + b"\n\n")
            self._scan()
            self.unreadable = unreadable or not (self._events or b"data:" in rest)
        if self._lead or self._call_id:
            return replace(self._reply, lead=self._lead, call_id=self._call_id)
        return self._reply

    def _take(self, events: bytes) -> None:
        if self.first_token is None:
            self._find_first_token(events)
        last = _event_start(events, len(events) - 2)
        found = events.find(self.last_event, last, last + _TYPE_REACH)
        if found < 0 and len(events) > last + _TYPE_REACH:
            found = events.find(self.last_event, len(events) - _TYPE_REACH)
        # The same words may be generated text, which would be inside a string.
        if found > 0 and events.endswith((b'"type":', b'"type": ', b"data: ", b"data:"), 0, found):
            self.complete = True
            if self._dialect.text_delta is None:  # its last event repeats the whole reply
                self._opening, self._unscanned = [_payload(events[last:])], []
                return
        self._unscanned.append(events)
        self._unscanned_bytes += len(events)
        if self._unscanned_bytes > 4 * _SCAN_BYTES:
            self._scan()

    def _find_first_token(self, events: bytes) -> None:
        stop = 0
        while stop < len(events) - 1:
            start, stop = stop, _event_stop(events, stop)
            data = _payload(events[start:stop])
            if not data and events.startswith(b"{", start):  # the server did not stream after all
                self._events += 1
                body = events[start:stop]
                self._reply, self.unreadable = _read(self._dialect.reply, body, self._reply)
            if not data or data == b"[DONE]":
                continue
            self._events += 1
            if self._events <= _OPENING_EVENTS:
                self._opening.append(data)
            try:
                if self._dialect.is_token(data):
                    self.first_token = self._clock()
                    return
            except MALFORMED:
                self.unreadable = True

    def _scan(self) -> None:
        for data in self._opening:
            if self._reply.id is None or self._dialect.text_delta is None:
                self._fold(data)
        events = b"".join(self._unscanned)
        self._opening, self._unscanned, self._unscanned_bytes = [], [], 0
        if not events:
            return
        starts = {start for word in self._dialect.wanted for start in _last_holding(events, word)}
        for start in sorted(starts):
            self._fold(_payload(events[start : _event_stop(events, start)]))
        self._note_output(events)

    def _fold(self, data: bytes) -> None:
        if data:
            fold = partial(self._dialect.fold, self._reply)
            self._reply, unreadable = _read(fold, data, self._reply)
            self.unreadable |= unreadable

    def _note_output(self, events: bytes) -> None:
        text_delta, call_id = self._dialect.text_delta, self._dialect.call_id
        if text_delta and len(self._lead) < LEAD_CHARACTERS:
            for match in text_delta.finditer(events):
                try:
                    self._lead = (self._lead + decode(match[1])).lstrip()[: 2 * LEAD_CHARACTERS]
                except MALFORMED:
                    break  # half a surrogate pair
                if len(self._lead) >= LEAD_CHARACTERS:
                    break
        if call_id and self._call_id is None and (call := call_id.search(events)):
            self._call_id = call[1][:256].decode(errors="replace")


class BodyReader:
    """The same, for a reply that is one JSON document."""

    first_token = None
    complete = False
    patience = 0
    last_event = b""

    def __init__(self, dialect: Dialect) -> None:
        self.unreadable = False
        self._dialect = dialect
        self._chunks: list[bytes] = []
        self._room = MAX_EVENT_BYTES

    def feed(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)

    def finish(self) -> Reply:
        body, self._chunks = b"".join(self._chunks), []
        reply, unreadable = _read(self._dialect.reply, body.removeprefix(_BOM), _NO_REPLY)
        self.unreadable = unreadable and bool(body)
        return reply


class UsageChunkFilter:
    """Passes a chat stream on, whole events at a time, less the chunk that holds only usage."""

    _EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")

    def __init__(self, is_usage_chunk: Callable[[bytes], bool]) -> None:
        self._is_usage_chunk = is_usage_chunk
        self._held = b""

    def filter(self, chunk: bytes) -> bytes:
        text, start, kept = self._held + chunk, 0, []
        for end in self._EVENT_END.finditer(text, max(0, len(self._held) - 3)):
            event, start = text[start : end.end()], end.end()
            if not self._hides(event):
                kept.append(event)
        self._held = text[start:]
        return b"".join(kept)

    def flush(self) -> bytes:
        rest, self._held = self._held, b""
        return b"" if self._hides(rest) else rest

    def _hides(self, event: bytes) -> bool:
        try:
            return b'"prompt_' in event and self._is_usage_chunk(_payload(event))
        except MALFORMED:
            return False
