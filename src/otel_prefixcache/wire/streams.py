"""Reads a reply as it arrives, in chunks cut anywhere.

Only the events up to the first token, and those that carry usage or an error, are parsed. For
the rest, a chunk costs one byte search.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.prompt import LEAD_CHARACTERS
from otel_prefixcache.records import Reply
from otel_prefixcache.wire.dialect import MALFORMED, Dialect, Json, decode, encode

MAX_EVENT_BYTES: Final = 64 << 20
_SCAN_BYTES: Final = 128 << 10
_BOM: Final = b"\xef\xbb\xbf"
_NO_REPLY: Final = Reply()


def _payload(event: bytes) -> bytes:
    lines = event.removeprefix(_BOM).split(b"\n")
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()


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
    """Server-sent events in; the time of the first token and a Reply out."""

    def __init__(self, dialect: Dialect, clock: Callable[[], float]) -> None:
        self.first_token: float | None = None
        self.complete = False  # the last event has arrived
        self.unreadable = False
        self._dialect = dialect
        self._clock = clock
        self._last_event = dialect.last_event
        self._reply = _NO_REPLY
        self._lead = ""
        self._call_id: str | None = None
        self._chunks: list[bytes] = []
        self._room = 0  # bytes to take before the next scan
        self._events = 0

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._room -= len(chunk)
        if self._room < 0 or self._last_event in chunk:
            self._take_whole_events()

    def feed_event(self, data: bytes) -> None:
        """One event's JSON, from a transport that frames events itself."""
        StreamReader.feed(self, b"data: %s\n\n" % data.replace(b"\n", b" ").replace(b"\r", b" "))

    def finish(self) -> Reply:
        rest = b"".join(self._chunks)
        self._chunks = []
        if rest.strip():
            # A last event may lack its blank line. One that was cut short is no fault.
            unreadable = self.unreadable
            self._scan(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n\n")
            self.unreadable = unreadable or not (self._events or b"data:" in rest)
        if self._lead or self._call_id:
            return replace(self._reply, lead=self._lead, call_id=self._call_id)
        return self._reply

    def _take_whole_events(self) -> None:
        text = b"".join(self._chunks)
        if b"\r" in text:
            # A final CR may be the first half of a CRLF.
            held = b"\r" if text.endswith(b"\r") else b""
            text = text.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + held
        cut = text.rfind(b"\n\n")
        rest = text[cut + 2 :] if cut >= 0 else text
        if cut >= 0:
            self._scan(text[: cut + 2])
        if len(rest) > MAX_EVENT_BYTES:
            rest, self.unreadable = b"", True
        self._chunks = [rest] if rest else []
        if len(rest) > _SCAN_BYTES:
            self._room = len(rest)  # doubling keeps a huge event from being joined again and again
        elif self.first_token is None or self._last_event in rest:
            self._room = 0
        else:
            self._room = _SCAN_BYTES

    def _scan(self, events: bytes) -> None:
        if self.first_token is None:
            self._find_first_token(events)
        for data in self._wanted(events):
            self._fold(data)
        self._note_output(events)
        tail = events[events.rfind(b"\n\n", 0, -2) + 1 :]
        found = tail.find(self._last_event)
        # The same words may be generated text, which would be inside a string.
        self.complete |= found > 0 and tail[:found].endswith((b'"type":', b'"type": ', b"\ndata: "))

    def _find_first_token(self, events: bytes) -> None:
        start = 0
        while (stop := events.find(b"\n\n", start)) >= 0:
            event, start = events[start:stop], stop + 2
            data = _payload(event)
            if not data and event.startswith(b"{"):  # the server did not stream after all
                self._events += 1
                self._reply, self.unreadable = _read(self._dialect.reply, event, self._reply)
            if not data or data == b"[DONE]":
                continue
            self._events += 1
            if self._reply.id is None:
                self._fold(data)
            try:
                if self._dialect.is_token(data):
                    self.first_token = self._clock()
                    return
            except MALFORMED:
                self.unreadable = True

    def _wanted(self, events: bytes) -> Iterator[bytes]:
        spans = set()
        for word in self._dialect.wanted:
            stop = 0
            while (found := events.find(word, stop)) >= 0:
                stop = found + len(word)
                if not events.startswith((b":null", b": null"), stop):
                    stop = events.find(b"\n\n", found)
                    spans.add((events.rfind(b"\n\n", 0, found) + 1, stop))
        return (_payload(events[start:stop]) for start, stop in sorted(spans))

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
