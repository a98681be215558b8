"""Reads request bodies into prompts, parsing only what earlier bodies did not hold.

A checkpoint stands for the settled messages of an earlier body: their length, their hash and
their rows. When a new body's messages begin with bytes of that hash, only the rest is split.
Checkpoints keep no request bytes, so they stay cheap with many live sessions.
"""

from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.bounded import BoundedMap
from otel_prefixcache.prompt import (
    ASSISTANT,
    MARKS,
    OTHER,
    ROW_BYTES,
    USER,
    Block,
    Envelope,
    Prompt,
    Route,
    assemble,
    column,
    without_credentials,
)
from otel_prefixcache.wire.dialect import (
    MALFORMED,
    ROLES,
    Dialect,
    Json,
    Part,
    Unreadable,
    decode,
    encode,
    mark_of,
    pack,
)
from otel_prefixcache.wire.envelope import (
    Packed,
    is_deferred,
    read_envelope,
    split,
    split_array,
    system_parts,
    tool_elements,
)

_FIRST_RUNG: Final = 1024
_MARKER_REACH: Final = 8  # a marker this near the end is likely to move
_MESSAGE_START: Final = 0x9E3779B97F4A7C15
# Stands for the messages that a checkpoint covers. No valid message looks like it.
_PLACEHOLDER: Final = b'"settled"'
_SYSTEM_STARTS: Final = (b'{"role":"system"', b'{"role":"developer"')


class _Checkpoint(Struct, frozen=True, gc=False):
    length: int  # of the settled messages, with the commas between them
    digest: int  # of those bytes beyond the rung
    rows: bytes
    size: int
    envelope: Envelope
    edges: int  # a hash of the body before and after its messages
    after_length: int


class _Message(Struct, frozen=True, gc=False):
    rows: bytes
    size: int
    marked: bool
    is_reply: bool


_NO_MESSAGE: Final = _Message(b"", 0, marked=False, is_reply=False)


class _Body(Struct, frozen=True, gc=False):
    """A `Source` over a request's bytes."""

    dialect: Dialect
    body: bytes
    start: int  # of the first message
    stop: int  # of the closing bracket
    envelope: Envelope
    messages: bytes  # their rows
    size: int
    bare_text: bool  # the messages were one string

    def block(self, index: int) -> Block:
        in_envelope = len(self.envelope.rows) // ROW_BYTES
        if index >= in_envelope:
            return self._message_block(index - in_envelope)
        fields = split(self.dialect, self.body[: self.start] + self.body[self.stop :])
        if index >= self.envelope.tool_count:
            part = system_parts(self.dialect, fields)[0][index - self.envelope.tool_count]
            return Block(part[0], part[1])
        tools = list(enumerate(tool_elements(fields)))
        if len(tools) > self.envelope.tool_count:
            tools = [(i, raw) for i, raw in tools if not is_deferred(decode(raw))]
        number, raw = tools[index]
        return Block(f"tools[{number}]", without_credentials(decode(raw)))

    def _message_block(self, index: int) -> Block:
        spans = column(self.messages, "span")[: index + 1].tolist()
        first = index
        while not spans[first]:
            first -= 1
        number = first - spans[:first].count(0)
        start = self.start + sum(spans[:first]) + number
        message = decode(self.body[start : start + spans[first]])
        path, value, *_ = _parts(self.dialect, message)[index - first]
        field = self.dialect.messages_field
        path = field if self.bare_text else f"{field}[{number}]{path}"
        return Block(path, without_credentials(value))


def _parts(dialect: Dialect, message: Json) -> list[Part]:
    # An empty message keeps a row, so that rows can be counted back to a message's number.
    return dialect.parts(message) or [("", "", ROLES.get(message["role"], USER), OTHER, None)]


class RequestReader:
    """Not thread-safe. What it remembers changes how fast it reads, never what it returns."""

    def __init__(self, memory: int) -> None:
        self._checkpoints: BoundedMap[int, _Checkpoint] = BoundedMap(memory // 2)
        self._messages: BoundedMap[int, _Message] = BoundedMap(memory * 3 // 8)
        self._envelopes: BoundedMap[int, Envelope] = BoundedMap(memory // 16)
        self._tools: BoundedMap[int, Packed] = BoundedMap(memory // 16)

    def read(self, dialect: Dialect, body: bytes, route: Route) -> Prompt:
        try:
            return self._read(dialect, body, route) or self._read_respelled(dialect, body, route)
        except MALFORMED as error:
            raise Unreadable(f"not a {dialect.api} request ({type(error).__name__})") from None

    def _read_respelled(self, dialect: Dialect, body: bytes, route: Route) -> Prompt:
        """Put a body that the SDKs did not lay out into their layout: compact, messages first."""
        request = decode(body)
        messages = request.pop(dialect.messages_field, None)
        if messages is None and not (dialect.api == "responses" and request):
            raise Unreadable(f"not a {dialect.api} request (no {dialect.messages_field})")
        bare_text = type(messages) is str and dialect.api == "responses"
        messages = [{"role": "user", "content": messages}] if bare_text else messages or []
        body = encode({dialect.messages_field: messages, **request})
        prompt = self._read(dialect, body, route, bare_text)
        if prompt is None:
            raise Unreadable(f"not a {dialect.api} request ({dialect.messages_field} is no list)")
        return prompt

    def _read(
        self, dialect: Dialect, body: bytes, route: Route, bare_text: bool = False
    ) -> Prompt | None:
        opener = b'"%s":[' % dialect.messages_field.encode()
        start = body.find(opener) + len(opener)
        if start < len(opener):
            return None
        seed = hash(dialect.api)
        view = memoryview(body)
        system, origin = self._system_message(dialect, body, start, seed)
        key, known = self._find_checkpoint(view[origin:], seed)
        length, size, pieces = (known.length, known.size, [known.rows]) if known else (0, 0, [b""])
        found = self._split_rest(dialect, view, start, origin + length, known)
        if found is None:
            return None
        envelope, edges, elements, stop = found

        # The next request is likely to repeat the messages up to the last reply, less any marked.
        settled = length, size, 1
        moving, marker_seen = len(elements) - _MARKER_REACH, False
        for number, raw in enumerate(elements):
            message = self._message(dialect, raw, seed)
            pieces.append(message.rows)
            size += message.size
            length += len(raw) + (origin + length > start)  # and a comma, but for the first
            marker_seen = marker_seen or (message.marked and number >= moving)
            if message.is_reply and not marker_seen:
                settled = length, size, len(pieces)
        rows = system.rows + b"".join(pieces)

        length, settled_size, count = settled
        rung = _rung(length)
        if not known or rung != _rung(known.length):
            if known and known.length:
                self._checkpoints.pop(key)
            key = xxh3_64_intdigest(view[origin : origin + rung], seed)
        checkpoint = _Checkpoint(
            length,
            xxh3_64_intdigest(view[origin + rung : origin + length]),
            b"".join(pieces[:count]),
            settled_size,
            envelope,
            edges,
            len(body) - stop,
        )
        self._checkpoints.put(key, checkpoint, len(rows) + envelope.weight)
        source = _Body(dialect, body, start, stop, envelope, rows, len(body) + len(rows), bare_text)
        return assemble(dialect.api, envelope, route, rows, system.size + size, source)

    def _system_message(
        self, dialect: Dialect, body: bytes, start: int, seed: int
    ) -> tuple[_Message, int]:
        """A leading system message, and where it stops.

        Checkpoints begin after it, since it is often shared, and is the likeliest part to change.
        """
        if body.startswith(_SYSTEM_STARTS, start) and (stop := body.find(b'},{"role":', start) + 1):
            with suppress(msgspec.DecodeError):  # that was not its end
                return self._message(dialect, memoryview(body)[start:stop], seed), stop
        return _NO_MESSAGE, start

    def _message(self, dialect: Dialect, raw: Raw | memoryview, seed: int) -> _Message:
        key = xxh3_64_intdigest(raw, seed)
        message = self._messages.get(key)
        if message is None:
            message = _pack_message(dialect, raw)
            self._messages.put(key, message, len(message.rows) + 3 * ROW_BYTES)
        return message

    def _find_checkpoint(self, messages: memoryview, seed: int) -> tuple[int, _Checkpoint | None]:
        """The longest checkpoint that `messages` begins with, and its key.

        A checkpoint's length is not known beforehand, so it is filed under the hash of its bytes
        up to the power of two below that length, its rung.
        """
        rung = _rung(len(messages))
        while True:
            key = xxh3_64_intdigest(messages[:rung], seed)
            found = self._checkpoints.get(key)
            if found and found.digest == xxh3_64_intdigest(messages[rung : found.length]):
                return key, found
            if not rung:
                return key, None
            rung = _rung(rung - 1)

    def _split_rest(
        self, dialect: Dialect, body: memoryview, start: int, resume: int, known: _Checkpoint | None
    ) -> tuple[Envelope, int, list[Raw], int] | None:
        """The envelope and its hash, the messages from `resume` on, and where they stop.

        None when the bytes at `start` turn out not to be the body's own compact list of messages.
        """
        stand_in = _PLACEHOLDER if resume > start else b""
        seed, elements, fields = hash(dialect.api), None, None
        if known:
            stop = len(body) - known.after_length
            if _edges(body, start, stop, seed) == known.edges:
                with suppress(msgspec.DecodeError):  # a new field came before the known end
                    elements = split_array(b"".join((b"[", stand_in, body[resume:stop], b"]")))
        if elements is None:
            rest = b"".join((body[:start], stand_in, body[resume:])) if stand_in else body
            fields = split(dialect, rest)
            elements = fields.get(dialect.messages_field)
            if type(elements) is not list:
                return None
        stop = resume - len(stand_in) + sum(map(len, elements)) + max(0, len(elements) - 1)
        if stand_in and not (elements and bytes(elements.pop(0)) == stand_in):
            return None
        last = memoryview(elements[-1])[-64:] if elements else b""
        if body[stop - len(last) : stop + 1] != bytes(last) + b"]":
            return None
        if known and fields is None:
            return known.envelope, known.edges, elements, stop
        edges = _edges(body, start, stop, seed)
        envelope = self._envelopes.get(edges)
        if envelope is None:
            envelope = read_envelope(dialect, fields or {}, self._tools)
            self._envelopes.put(edges, envelope, envelope.weight)
        return envelope, edges, elements, stop


def _edges(body: memoryview, start: int, stop: int, seed: int) -> int:
    return xxh3_64_intdigest(body[stop:], xxh3_64_intdigest(body[:start], seed))


def _pack_message(dialect: Dialect, raw: Raw | memoryview) -> _Message:
    message = decode(raw)
    parts = _parts(dialect, message)
    span, salt = len(raw), 0 if dialect.merges_messages else _MESSAGE_START
    rows, size = [], 0
    for part in parts:
        row, row_size = pack(part, span, salt, mark_of(message) if part is parts[-1] else 0)
        rows.append(row)
        size += row_size
        span = salt = 0
    joined = b"".join(rows)
    return _Message(joined, size, any(joined[MARKS]), parts[0][2] == ASSISTANT)


def _rung(length: int) -> int:
    return 1 << length.bit_length() - 1 if length >= _FIRST_RUNG else 0
