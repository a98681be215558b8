"""A request as a provider's cache sees it: a row of hashes per block, in cache order.

Rows are packed into bytes so that a long prompt is joined, sliced and compared without a
Python loop. They hold no prompt text; a `RequestText` gives that back while the request is kept.
"""

import struct
from typing import Any, Final, NamedTuple, Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.exchange import Api, Route

ROW: Final = struct.Struct("=QQIIIBBBB")
_HASHES: Final = struct.Struct(ROW.format[:3])
ROW_BYTES: Final = ROW.size
DIGEST_BYTES: Final = 8

# Roles.
TOOL, SYSTEM, USER, ASSISTANT = b"tsua"
# Forms.
TEXT, CALL, RESULT, THINKING, COMPACTION, OTHER = b"xcrhko"
# Marks: no breakpoint, one with the default lifetime, or one of these lifetimes in seconds.
UNMARKED, MARKED = 0, 1
MARK_LIFETIMES: Final = {2: 3600.0, 3: 12 * 3600.0, 4: 24 * 3600.0}

LEAD_CHARACTERS: Final = 32

TEXT_TYPES: Final = ("text", "input_text", "output_text")
# Fields that hold the caller's own JSON. Its key order is rendered, and its keys are prompt text.
USER_JSON: Final = frozenset(
    {"input", "input_examples", "input_schema", "parameters", "arguments", "schema", "variables"}
)
_CREDENTIALS: Final = ("authorization", "authorization_token", "headers")  # of an MCP server
_NOT_RENDERED: Final = frozenset(
    {"cache_control", "prompt_cache_breakpoint", "annotations", "logprobs", "status", "index"}
    | {"parsed", "parsed_arguments", "parsed_output", *_CREDENTIALS}
)


class Row(NamedTuple):
    digest: int  # of everything the provider compares
    identity: int  # survives an edit where it can: a tool's name, a call's id
    lead: int  # of the first characters or the call id, as `lead_of` gives it
    span: int  # on a message's first block, the message's bytes on the wire; else 0
    size: int  # roughly proportional to its tokens
    role: int
    form: int
    mark: int
    image: int


class Block(NamedTuple):
    path: str  # as the caller wrote it
    value: Any  # as it was sent, less any credentials


class RequestText(Protocol):
    """The request behind a prompt."""

    @property
    def size(self) -> int: ...

    def block(self, index: int) -> Block: ...


class Envelope(Struct, frozen=True, gc=False):
    """Everything in a request body but its messages."""

    model: str | None
    rows: bytes  # the tools, then the system field
    tool_count: int
    size: int
    weight: int  # about how many bytes it keeps alive
    settings: dict[str, bytes]  # JSON by path, for settings that are part of the prefix
    hints: dict[str, bytes]  # the same, for what only some servers make part of it
    cache_key: str | None = None
    automatic_mark: int = UNMARKED  # the provider is asked to mark the last block
    explicit_only: bool = False  # the provider is asked to add no breakpoint
    lifetime: float | None = None  # asked for by the request as a whole
    continues: str | None = None  # the response whose history the server holds
    conversation: str | None = None  # the conversation whose history the server holds
    inherits_head: bool = False  # the server holds the tools and system prompt too
    window: str | None = None  # how long a background response may take, which sets its price


class Prompt(Struct, frozen=True, gc=False):
    """Blocks run tools, system, conversation. Every `int` here but `size` is a block index."""

    api: Api
    envelope: Envelope
    route: Route
    rows: bytes
    digests: bytes
    roles: bytes
    marks: bytes
    size: int
    model: str | None
    has_history: bool  # whether there is an assistant block
    server_side: bool  # the messages only add to a history that the server holds
    system_end: int  # the system layer stops at its first breakpoint
    opening: int  # the conversation's first block
    first_reply: int  # the first assistant block, or the end
    open_end: int  # just after the last assistant block, or the opening
    marked_end: int  # just after the last breakpoint, or 0
    tail: int
    end: int
    source: RequestText | None

    def hashes(self, index: int) -> tuple[int, ...]:
        """A row's digest and identity, at less cost than the whole row."""
        return _HASHES.unpack_from(self.rows, index * ROW_BYTES)

    def row(self, index: int) -> Row:
        return Row._make(ROW.unpack_from(self.rows, index * ROW_BYTES))

    def digests_of(self, start: int, stop: int) -> bytes:
        return self.digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]

    def column(self, name: str, start: int = 0, stop: int | None = None) -> list[int]:
        return column(self.rows, name)[start:stop].tolist()

    def size_of(self, start: int, stop: int) -> int:
        return sum(column(self.rows, "size")[start:stop])

    def path(self, index: int) -> str | None:
        return self.source.block(index).path if self.source else None


def _layout() -> dict[str, tuple[Any, slice]]:
    codes, offset, layout = ROW.format[1:], 0, {}
    for name, code in zip(Row._fields, codes, strict=True):
        width = struct.calcsize(code)
        layout[name] = (code, slice(offset // width, None, ROW_BYTES // width))
        offset += width
    return layout


_COLUMNS: Final = _layout()
_ROLES: Final = _COLUMNS["role"][1]
MARKS: Final = _COLUMNS["mark"][1]


def column(rows: bytes | bytearray, name: str) -> "memoryview[int]":
    code, stride = _COLUMNS[name]
    view: memoryview[int] = memoryview(rows).cast(code)
    return view[stride]


def with_last_mark(message: bytes, mark: int, span: int) -> bytes:
    """A message's rows, once a marker on its last block has made it `span` bytes long."""
    rows = bytearray(message)
    column(rows, "span")[0], rows[MARKS.start - ROW_BYTES] = span, mark
    return bytes(rows)


def assemble(
    api: Api, envelope: Envelope, route: Route, rows: bytes, size: int, source: RequestText
) -> Prompt:
    """Find where the layers meet. `rows` begin with the envelope's; `size` is the messages'."""
    roles, marks = rows[_ROLES], rows[MARKS]
    end = len(roles)
    if envelope.automatic_mark and end:
        marks = marks[:-1] + bytes([max(marks[-1], envelope.automatic_mark)])
    server_side = bool(envelope.continues or envelope.conversation)
    opening = len(envelope.rows) // ROW_BYTES if server_side else end - len(roles.lstrip(b"ts"))
    from_system_mark = len(marks[envelope.tool_count : opening].lstrip(b"\0"))
    system_end = opening - from_system_mark + 1 if from_system_mark else opening
    open_end = roles.rfind(ASSISTANT) + 1 or opening
    marked_end = len(marks.rstrip(b"\0"))
    if marked_end > opening:
        tail = marked_end
    elif open_end > opening:
        tail = open_end
    else:
        spans = column(rows, "span")
        tail = next((i for i in range(end - 1, opening, -1) if spans[i]), opening)
    first_reply = roles.find(ASSISTANT) if open_end > opening else end
    digests = column(rows, "digest").tobytes()
    return Prompt(
        api, envelope, route, rows, digests, roles, marks, envelope.size + size,
        envelope.model or route.model, open_end > opening, server_side,
        system_end, opening, first_reply, open_end, marked_end, tail, end, source,
    )  # fmt: skip


def lead_of(text: str) -> int:
    """A short hash of how a text begins."""
    return xxh3_64_intdigest(text[:200].strip()[:LEAD_CHARACTERS].encode()) & 0xFFFFFFFF


def lone_text(value: Any) -> tuple[str, str] | None:
    """The text of a string, a plain text block or a list of one, and the path to it."""
    if type(value) is str:
        return value, ""
    step = ".text"
    if type(value) is list and len(value) == 1:
        value, step = value[0], "[0].text"
    if type(value) is dict and value.get("type") in TEXT_TYPES:
        text = value.get("text")
        if type(text) is str and not value.get("citations"):
            return text, step
    return None


def canonical(value: Any) -> Any:
    """A value without what providers ignore: markers, nulls and the order of the API's fields."""
    if type(value) is list:
        text = lone_text(value)
        return text[0] if text else [canonical(item) for item in value]
    if type(value) is not dict:
        return value
    fields = {}
    for key in sorted(value):
        item = value[key]
        if item is not None and key not in _NOT_RENDERED:
            fields[key] = item if type(item) is str or key in USER_JSON else canonical(item)
    return fields


def without_credentials(decoded: Any) -> Any:
    """Makes a value safe to quote, in place. Messages can define MCP servers too, at any depth."""
    pending = [decoded]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            for key in _CREDENTIALS:
                value.pop(key, None)
            pending += [item for key, item in value.items() if key not in USER_JSON]
    return decoded
