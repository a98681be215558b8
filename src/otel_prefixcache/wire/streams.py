"""Reads a reply as it arrives, in chunks cut anywhere.

Only the events up to the first token, the last that carries usage, and an error are parsed.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.blocks import Json, decode, encode
from otel_prefixcache.wire.dialect import MALFORMED, ReplyFormat
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES, Framing, framing_of

_SCAN_BYTES: Final = 128 << 10
_OPENING_EVENTS: Final = 4
_LAST_EVENTS: Final = 2
_LAST_EVENTS_BYTES: Final = 1024
_LEAD_CHARACTERS: Final = 160  # of the generated text, kept to recognise it in the next request
_END_OF_STREAM: Final = b"[DONE]"  # gateways end the stream of any API with this
_LF: Final = ord("\n")
_BOM: Final = b"\xef\xbb\xbf"
_USUAL_START: Final = re.compile(rb"(?:event:.*\n)?data: ?")
_STREAM_START: Final = re.compile(rb"\0|\s*(?:(?:data|event|id|retry)?:|\[)")
_NO_REPLY: Final = Reply()


def _payload(event: bytes) -> bytes:
    usual = _USUAL_START.match(event)
    if usual and event.find(_LF, usual.end()) == len(event) - 2 and event[-1] == _LF:
        return event[usual.end() : -2].strip()  # one line of data
    lines = event.removeprefix(_BOM).split(b"\n")
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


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


def _whole_events(chunk: bytes) -> tuple[bytes, bytes]:
    """The server-sent events that have ended, and the rest."""
    if chunk.find(b"\r") >= 0:
        # A final CR may be the first half of a CRLF.
        held = b"\r" if chunk.endswith(b"\r") else b""
        chunk = _with_line_feeds(chunk.removesuffix(held)) + held
    cut = _event_start(chunk, len(chunk))
    return (chunk[:cut], chunk[cut:]) if cut > 1 else (b"", chunk)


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


def _read(
    format: ReplyFormat, read: Callable[[bytes], Reply], data: bytes, otherwise: Reply
) -> tuple[Reply, bool]:
    """Also says whether anything was unreadable. Output of an odd shape does not cost the usage."""
    try:
        return read(data), False
    except (*MALFORMED, ValueError):
        try:
            return read(encode(_without_output(format, decode(data)))), True
        except (*MALFORMED, ValueError):
            return otherwise, True


def _without_output(format: ReplyFormat, document: Json) -> Json:
    return {
        name: _without_output(format, value) if name == format.wrapper_field else value
        for name, value in document.items()
        if name not in format.output_fields
    }


def _with_output(format: ReplyFormat, so_far: Reply, events: bytes) -> Reply:
    """Adds what these events show of how the generated output begins."""
    lead, call_id = so_far.lead, so_far.call_id
    if len(lead) < _LEAD_CHARACTERS:
        for match in format.text_delta.finditer(events):
            try:
                lead = (lead + decode(match[1])).lstrip()[: 2 * _LEAD_CHARACTERS]
            except MALFORMED:
                break  # half a surrogate pair
            if len(lead) >= _LEAD_CHARACTERS:
                break
    if call_id is None and (call := format.call_id.search(events)):
        call_id = call[1][:256].decode(errors="replace")
    return replace(so_far, lead=lead, call_id=call_id)


class StreamReader:
    """A stream in, however it is framed; the time of the first token and a Reply out.

    Whoever feeds it may hold back `patience` bytes, until a chunk holds `last_event`.
    """

    first_token: float | None = None
    complete = False  # the last event has arrived
    unreadable = False
    patience = 0

    _framing: Framing | None = None
    _begun = False
    _reply = _NO_REPLY
    _output = _NO_REPLY  # only how the output begins
    _events = 0
    _awaited = 0  # bytes of a huge event to take before looking for its end again
    _unscanned_bytes = 0

    def __init__(self, format: ReplyFormat, clock: Callable[[], float]) -> None:
        self.last_event = format.last_event
        self._format = format
        self._clock = clock
        self._opening: list[bytes] = []  # the data of the first events
        self._unscanned: list[bytes] = []  # whole events
        self._partial: list[bytes] = []  # what follows them, still framed

    def feed(self, chunk: bytes) -> None:
        if self._partial:
            self._partial.append(chunk)
            self._awaited -= len(chunk)
            if self._awaited > 0:
                return
            chunk, self._partial = b"".join(self._partial), []
        if not self._begun and chunk.strip():
            self._begun, self._framing = True, framing_of(chunk)
        if self._framing:
            events, used, unreadable = self._framing(chunk)
            self.unreadable |= unreadable
            rest = chunk[used:]
        else:
            events, rest = _whole_events(chunk)
        if events:
            self._take(events)
        if len(rest) > MAX_EVENT_BYTES:
            self.unreadable = True
        elif rest:
            self._partial = [rest]
            self._awaited = len(rest) if len(rest) > _SCAN_BYTES else 0
        waiting = self.first_token is None or rest.find(self.last_event) >= 0
        self.patience = 0 if waiting else _SCAN_BYTES

    def so_far(self, more: bytes = b"") -> Reply:
        """How the reply begins, with bytes that are yet to be fed. Any thread may ask."""
        rest = b"".join([*self._partial, more])
        rest = self._framing(rest).events if self._framing else rest
        return _with_output(self._format, self._output, b"".join([*self._unscanned, rest]))

    def finish(self) -> Reply:
        if self._awaited > 0:
            self._awaited = 0
            self.feed(b"")
        self._scan()
        rest, self._partial = b"".join(self._partial), []
        if rest.strip() and not self._framing:
            # A last event may lack its blank line. One that was cut short is no fault.
            unreadable = self.unreadable
            self._take(_with_line_feeds(rest) + b"\n\n")
            self._scan()
            self.unreadable = unreadable or not (self._events or b"data:" in rest)
        reply, output = self._reply, self._output
        if (output.lead or output.call_id) and not (reply.lead or reply.call_id):
            reply = replace(reply, lead=output.lead, call_id=output.call_id)
        return replace(reply, reasoned=True) if output.reasoned else reply

    def _is_last(self, data: bytes) -> bool:
        try:
            return self._format.is_last(data)
        except MALFORMED:
            return False

    def _take(self, events: bytes) -> None:
        if self.first_token is None:
            self._find_first_token(events)
        last = _event_start(events, len(events) - 2)
        if events.find(self.last_event, last) >= 0 and self._is_last(
            data := _payload(events[last:])
        ):
            self.complete = True
            if self._format.last_repeats_all:
                self._opening, self._unscanned = [data], []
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
                self._reply, self.unreadable = _read(
                    self._format, self._format.whole, body, self._reply
                )
            if not data or data == _END_OF_STREAM:
                continue
            self._events += 1
            if self._events <= _OPENING_EVENTS:
                self._opening.append(data)
            try:
                if self._format.is_token(data):
                    self.first_token = self._clock()
                    if (pattern := self._format.reasoning_delta) and pattern.search(data):
                        self._output = Reply(reasoned=True)
                    return
            except MALFORMED:
                self.unreadable = True

    def _scan(self) -> None:
        for data in self._opening:
            if self._reply.id is None or self._format.last_repeats_all:
                self._fold(data)
        events = b"".join(self._unscanned)
        self._opening, self._unscanned, self._unscanned_bytes = [], [], 0
        if not events:
            return
        starts = {start for word in self._format.wanted for start in _last_holding(events, word)}
        for start in sorted(starts):
            self._fold(_payload(events[start : _event_stop(events, start)]))
        self._output = _with_output(self._format, self._output, events)

    def _fold(self, data: bytes) -> None:
        if data:
            fold = partial(self._format.fold, self._reply)
            self._reply, unreadable = _read(self._format, fold, data, self._reply)
            self.unreadable |= unreadable


class BodyReader:
    """The same, for a reply that is one JSON document."""

    first_token = None
    complete = False
    patience = 0
    last_event = b""

    def __init__(self, format: ReplyFormat) -> None:
        self.unreadable = False
        self._format = format
        self._chunks: list[bytes] = []
        self._room = MAX_EVENT_BYTES

    def feed(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)

    def finish(self) -> Reply:
        body, self._chunks = b"".join(self._chunks), []
        body = body.removeprefix(_BOM)
        if _STREAM_START.match(body):
            stream = StreamReader(self._format, lambda: 0.0)
            stream.feed(body)
            reply = stream.finish()
            self.unreadable = stream.unreadable or reply == _NO_REPLY
            return reply
        reply, unreadable = _read(self._format, self._format.whole, body, _NO_REPLY)
        self.unreadable = unreadable and bool(body)
        return reply


class UsageChunkFilter:
    """Passes a stream on, whole events at a time, less the chunk that holds only usage."""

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
            return self._is_usage_chunk(_payload(event))
        except MALFORMED:
            return False
