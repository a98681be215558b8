"""Reads request bodies into prompts, parsing only what earlier bodies did not hold."""

from typing import Final

from msgspec import DecodeError, Raw, json

from otel_prefixcache.model.exchange import Route
from otel_prefixcache.model.prompt import Prompt, assemble
from otel_prefixcache.wire.checkpoints import Checkpoints
from otel_prefixcache.wire.dialect import MALFORMED, Dialect, Json, Unreadable, encode
from otel_prefixcache.wire.envelope import EnvelopeReader, split, split_array
from otel_prefixcache.wire.history import Message, MessageReader
from otel_prefixcache.wire.source import Body

_SLOW_TO_SPLIT: Final = 16 << 10  # bytes
# Stands for the messages that are already known. No valid message looks like it.
_PLACEHOLDER: Final = b'"settled"'
_SYSTEM_STARTS: Final = (b'{"role":"system"', b'{"role":"developer"')
_raw_fields: Final = json.Decoder(dict[str, Raw]).decode
# Its span leads back from the first message to the bracket before it.
_NO_MESSAGE: Final = Message(b"", 0, -1, marked=False, is_reply=False)


class RequestReader:
    """Not thread-safe. What it remembers changes how fast it reads, never what it returns."""

    def __init__(self, memory: int) -> None:
        self._checkpoints = Checkpoints(memory // 2)
        self._messages = MessageReader(memory * 3 // 8)
        self._envelopes = EnvelopeReader(memory // 8)

    def read(self, dialect: Dialect, body: bytes, route: Route) -> Prompt:
        try:
            return self._read(dialect, body, route) or self._read_respelled(dialect, body, route)
        except MALFORMED as error:
            raise Unreadable(f"not a {dialect.api} request ({type(error).__name__})") from None

    def _read_respelled(self, dialect: Dialect, body: bytes, route: Route) -> Prompt:
        """Put a body that the SDKs did not lay out into their layout: compact, messages first."""
        request = _raw_fields(body)
        messages = bytes(request.pop(dialect.messages_field, b"null"))
        if messages == b"null" and not (dialect.api == "responses" and request):
            raise Unreadable(f"not a {dialect.api} request (no {dialect.messages_field})")
        if bare_text := messages.startswith(b'"') and dialect.api == "responses":
            messages = b'[{"role":"user","content":%b}]' % messages
        else:
            messages = b"[]" if messages == b"null" else json.format(messages, indent=-1)
        body = encode({dialect.messages_field: Raw(messages), **request})
        prompt = self._read(dialect, body, route, bare_text)
        if prompt is None:
            raise Unreadable(f"not a {dialect.api} request ({dialect.messages_field} is no list)")
        return prompt

    def _read(
        self, dialect: Dialect, body: bytes, route: Route, bare_text: bool = False
    ) -> Prompt | None:
        """None if the body's messages are not one compact list."""
        start = body.find(dialect.opener) + len(dialect.opener)
        if start < len(dialect.opener):
            return None
        view, reader = memoryview(body), self._messages
        # Checkpoints begin after a system message: it is often shared, and the likeliest to change.
        has_system = body.startswith(_SYSTEM_STARTS, start)
        system = (has_system and reader.read_by_guess(dialect, body, start)) or _NO_MESSAGE
        history = view[start + system.span :]
        known, hasher = self._checkpoints.find(history, dialect.seed)
        at = start + system.span + known.length
        frame = known.frame or self._envelopes.latest()
        stop = frame.stop_in(dialect, view, start) if frame else 0
        may_have_moved = not known.length and len(history) > _SLOW_TO_SPLIT
        messages, at = reader.recognise(dialect, body, at, stop) if may_have_moved else ([], at)

        elements = _split_between(view, start, at, stop) if stop else None
        if frame is None or elements is None:
            found = _split_whole(dialect, view, start, at)
            if found is None:
                return None
            elements, stop, fields = found
            frame = self._envelopes.read(dialect, fields, body, start, stop)
        for raw in elements:
            messages.append(reader.read(dialect, raw))
        if may_have_moved and elements:
            reader.note_spans(view, at, messages[-len(elements) :])

        rows, size = self._checkpoints.advance(
            history, dialect.seed, known, hasher, messages, frame
        )
        rows = frame.envelope.rows + system.rows + rows
        source = Body(dialect, body, start, frame, rows, bare_text)
        return assemble(dialect.api, frame.envelope, route, rows, system.size + size, source)


def _split_between(body: memoryview, start: int, at: int, stop: int) -> list[Raw] | None:
    """The messages from the bracket or comma `at` to `stop`, if that is all there is."""
    if at == stop:
        return []
    try:
        elements = split_array(b"".join((b"[", body[at + 1 : stop], b"]")))
    except DecodeError:  # a new field came before the known end
        return None
    compact = at + len(elements) + sum(map(len, elements)) == stop
    return elements if compact and (at < start or body[at] == ord(",")) else None


def _split_whole(
    dialect: Dialect, body: memoryview, start: int, at: int
) -> tuple[list[Raw], int, Json] | None:
    """The messages after the bracket or comma `at`, where they stop, and the body's other fields.

    None when the bytes at `start` turn out not to be the body's own compact list of messages.
    """
    skips = at > start
    fields = split(dialect, b"".join((body[:start], _PLACEHOLDER, body[at:])) if skips else body)
    elements = fields.get(dialect.messages_field)
    if type(elements) is not list:
        return None
    if skips and not (elements and bytes(elements.pop(0)) == _PLACEHOLDER):
        return None
    stop = max(start, at + len(elements) + sum(map(len, elements)))
    last = memoryview(elements[-1])[-64:] if elements else b""
    closes = body[stop - len(last) : stop + 1] == bytes(last) + b"]"
    return (elements, stop, fields) if closes else None
