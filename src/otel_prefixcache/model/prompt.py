"""A request as a provider's cache sees it: a row of hashes per block, in cache order.

Rows are packed into bytes so that a long prompt is joined, sliced and compared without a
Python loop. They hold no prompt text; a `RequestText` gives that back while the request is kept.
"""

import struct
from typing import Any, Final, Literal, NamedTuple, Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.exchange import Route

ROW: Final = struct.Struct("=QQQIIIBBBB")
ROW_BYTES: Final = ROW.size
DIGEST_BYTES: Final = 8

# Roles.
TOOL, SYSTEM, USER, ASSISTANT = b"tsua"
# Forms.
TEXT, CALL, RESULT, THINKING, COMPACTION, OTHER = b"xcrhko"
# Marks: no breakpoint, one with the default lifetime, or one that asks for a longer one.
UNMARKED, MARKED = 0, 1
TTL_MARKS: Final = {"1h": 2, "12h": 3, "24h": 4}
MARK_LIFETIMES: Final = {2: 3600.0, 3: 12 * 3600.0, 4: 24 * 3600.0}

LEAD_CHARACTERS: Final = 32


class Row(Struct, frozen=True, gc=False):
    digest: int  # of everything the provider compares
    identity: int  # survives an edit where it can: a tool's name, a call's id
    content: int  # survives a new id: the digest of all but the id
    lead: int  # of the first characters or the call id, as `lead_of` gives it
    span: int  # on a message's first block, the message's bytes on the wire; else 0
    size: int  # roughly proportional to its tokens
    role: int
    form: int
    mark: int
    image: int


class Contrast(NamedTuple):
    """The first value in which two blocks differ. A side that lacks it is None."""

    path: str
    before: str | None
    after: str | None
    is_name: bool = False  # of a tool


class Block(Protocol):
    """One block of a request, with its text."""

    @property
    def path(self) -> str: ...

    def text(self) -> str: ...

    def contrast(self, earlier: Any) -> Contrast: ...


class RequestText(Protocol):
    """The request behind a prompt."""

    @property
    def body(self) -> bytes: ...

    @property
    def size(self) -> int: ...

    def block(self, index: int) -> Block: ...

    def setting(self, path: str) -> str | None: ...


# What a change to a setting loses. `scope` is another cache altogether, `system` is everything
# after the tools, and `history` everything after the system prompt. The last three matter only
# to some servers, and are named after the cause that they would be.
Effect = Literal["scope", "system", "history", "maybe_settings", "maybe_tools", "maybe_system"]


class Setting(Struct, frozen=True, array_like=True, gc=False):
    digest: int
    effect: Effect


class Traits(Struct, frozen=True, kw_only=True, gc=False):
    """How an API's cache and counts behave, whatever the model."""

    counts_reads_apart: bool = False  # its input count leaves out cached tokens
    counts_up_to_marker: bool = False  # read and written tokens end exactly at the last marker
    images_are_a_setting: bool = False  # the messages render differently once there is any image
    keeps_history: bool = False  # a later request can name this reply instead of resending it
    longest_hours: int | None = None  # that a request may ask an implicit breakpoint to last


class Envelope(Struct, frozen=True, kw_only=True, gc=False):
    """Everything in a request body but its messages."""

    model: str | None
    traits: Traits
    rows: bytes  # the tools, then the system field
    tool_count: int
    size: int
    settings: dict[str, Setting]  # by path
    digest: int  # of the settings that every server makes part of the prefix
    forces_tool: bool = False  # as one-shot calls do, to get structured output
    automatic_mark: int = UNMARKED  # the provider is asked to mark the last block
    explicit_only: bool = False  # the provider is asked to add no breakpoint
    lifetime: float | None = None  # asked for by the request as a whole
    continues: str | None = None  # the response whose history the server holds
    conversation: str | None = None  # the conversation whose history the server holds
    inherits_head: bool = False  # the server holds the tools and system prompt too
    names_cache: bool = False  # its head is only the name of a cache that was made beforehand
    window: str | None = None  # how long a background response may take, which sets its price

    @property
    def weight(self) -> int:
        """About how many bytes it keeps alive."""
        return 500 + len(self.rows) + 150 * len(self.settings)


class Prompt(Struct, frozen=True, kw_only=True, gc=False):
    """Blocks run tools, system, conversation. Every `int` here but `size` is a block index."""

    envelope: Envelope
    route: Route
    rows: bytes
    digests: bytes  # three columns of the rows, kept apart for searching
    roles: bytes
    marks: bytes
    size: int
    system_end: int  # the system layer stops at its first breakpoint
    opening: int  # the conversation's first block
    first_reply: int  # the first assistant block, or the end
    open_end: int  # just after the last assistant block, or the opening
    marked_end: int  # just after the last breakpoint, or 0
    tail: int  # where the blocks begin that the next turn may well drop
    end: int
    has_history: bool  # there is an assistant block
    server_side: bool  # the messages only add to a history that the server holds
    source: RequestText | None = None
    # By digest, hashes of the blocks of a prompt that came from another process, with no text.
    prints: dict[int, bytes] | None = None

    @property
    def model(self) -> str | None:
        return self.envelope.model or self.route.model

    def row(self, index: int) -> Row:
        return Row(*ROW.unpack_from(self.rows, index * ROW_BYTES))

    def digests_of(self, start: int, stop: int) -> bytes:
        return self.digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]

    def column(self, name: str, start: int = 0, stop: int | None = None) -> list[int]:
        return column(self.rows, name)[start:stop].tolist()

    def forms(self) -> bytes:
        return self.rows[_COLUMNS["form"][1]]

    def size_of(self, start: int, stop: int) -> int:
        return sum(column(self.rows, "size")[start:stop])

    def path(self, index: int) -> str | None:
        return self.source.block(index).path if self.source else None


def _layout() -> dict[str, tuple[Any, slice]]:
    codes, offset, layout = ROW.format[1:], 0, {}
    for name, code in zip(Row.__struct_fields__, codes, strict=True):
        width = struct.calcsize(code)
        layout[name] = (code, slice(offset // width, None, ROW_BYTES // width))
        offset += width
    return layout


_COLUMNS: Final = _layout()
ROLES: Final = _COLUMNS["role"][1]
MARKS: Final = _COLUMNS["mark"][1]


def column(rows: bytes | bytearray, name: str) -> "memoryview[int]":
    code, stride = _COLUMNS[name]
    view: memoryview[int] = memoryview(rows).cast(code)
    return view[stride]


def assemble(
    envelope: Envelope, route: Route, rows: bytes, size: int, source: RequestText | None
) -> Prompt:
    """Find where the layers meet. `rows` begin with the envelope's; `size` is the messages'."""
    roles, marks = rows[ROLES], rows[MARKS]
    end = len(roles)
    if envelope.automatic_mark and end:
        marks = marks[:-1] + bytes([max(marks[-1], envelope.automatic_mark)])
    server_side = bool(envelope.continues or envelope.conversation)
    opening = len(envelope.rows) // ROW_BYTES if server_side else end - len(roles.lstrip(b"ts"))
    from_system_mark = len(marks[envelope.tool_count : opening].lstrip(b"\0"))
    open_end = roles.rfind(ASSISTANT) + 1 or opening
    marked_end = len(marks.rstrip(b"\0"))
    if marked_end > opening:
        tail = marked_end
    elif open_end > opening:
        tail = open_end
    else:
        spans = column(rows, "span")
        tail = next((i for i in range(end - 1, opening, -1) if spans[i]), opening)
    return Prompt(
        envelope=envelope,
        route=route,
        rows=rows,
        digests=column(rows, "digest").tobytes(),
        roles=roles,
        marks=marks,
        size=envelope.size + size,
        system_end=opening - from_system_mark + 1 if from_system_mark else opening,
        opening=opening,
        first_reply=roles.find(ASSISTANT) if open_end > opening else end,
        open_end=open_end,
        marked_end=marked_end,
        tail=tail,
        end=end,
        has_history=open_end > opening,
        server_side=server_side,
        source=source,
    )


def lead_of(text: str) -> int:
    """A short hash of how a text begins."""
    return xxh3_64_intdigest(text[:200].strip()[:LEAD_CHARACTERS].encode()) & 0xFFFFFFFF
