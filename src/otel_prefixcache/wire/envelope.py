"""Reads everything in a request body but its messages."""

from functools import cache
from typing import Any, Final

from msgspec import Raw, Struct, defstruct
from msgspec.json import Decoder
from msgspec.structs import asdict
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.prompt import ROW_BYTES, SYSTEM, Envelope, lone_text
from otel_prefixcache.wire.dialect import (
    Dialect,
    Json,
    Part,
    content_parts,
    decode,
    encode,
    pack,
    text_of,
    tool_part,
)

# Claude Code opens its system prompt with this. Anthropic strips it; other servers do not.
_BILLING_HEADER: Final = "x-anthropic-billing-header:"
_ENVELOPE_BYTES: Final = 1000
_ONE_TOOL_SEED: Final = 1
_ALL_TOOLS_SEED: Final = 2

split_array: Final = Decoder(list[Raw]).decode


class Frame(Struct, frozen=True, gc=False):
    """Stands for the bytes before and after a body's messages."""

    digest: int
    after_length: int
    envelope: Envelope
    places: dict[str, slice]  # of its bulky fields that follow the messages, from the end

    def stop_in(self, dialect: Dialect, body: memoryview, start: int) -> int:
        """Where a body's messages stop, or 0 if it has another frame."""
        stop = len(body) - self.after_length
        return stop if _frame_digest(dialect, body, start, stop) == self.digest else 0


class _Tools(Struct, frozen=True, gc=False):
    rows: bytes
    size: int
    deferred: int  # a hash of those that have no row, or 0


def _bulky_fields(dialect: Dialect) -> tuple[str, ...]:
    return ("tools", dialect.system_field) if dialect.system_field else ("tools",)


@cache
def _splitter(dialect: Dialect) -> Decoder[Any]:
    small = {"model", *(path.partition(".")[0] for path in dialect.option_fields)}
    fields: list[Any] = [
        (dialect.messages_field, list[Raw] | str | None, None),
        *((name, Raw, Raw()) for name in _bulky_fields(dialect)),
        *((name, Any, None) for name in small),
    ]
    return Decoder(defstruct("Request", fields, gc=False))


def split(dialect: Dialect, body: bytes | memoryview) -> Json:
    """A body's top-level fields, with tools, system and each message left undecoded."""
    fields = asdict(_splitter(dialect).decode(body))
    return {name: value for name, value in fields.items() if value is not None}


def tool_elements(tools: Raw | bytes) -> list[Raw]:
    return split_array(tools) if len(tools) > len("null") else []


def is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading") or (tool.get("function") or {}).get("defer_loading"))


def system_parts(dialect: Dialect, raw: Raw | bytes) -> tuple[list[Part], str | None]:
    """The system field's blocks, and the billing header that was left out of them."""
    if not (dialect.system_field and len(raw)):
        return [], None
    parts = content_parts(dialect.system_field, decode(raw), SYSTEM)
    first = lone_text(parts[0][1]) if parts else None
    if first and first[1] and first[0].startswith(_BILLING_HEADER):
        return parts[1:], first[0]
    return parts, None


def _places(dialect: Dialect, fields: Json, body: bytes, stop: int) -> dict[str, slice]:
    places = {}
    for name in _bulky_fields(dialect):
        key, raw = f'"{name}":'.encode(), fields[name]
        if len(raw) and (at := body.find(key, stop)) > 0 and body.startswith(raw, at + len(key)):
            start = at + len(key) - len(body)
            places[name] = slice(start, start + len(raw))
    return places


def _frame_digest(dialect: Dialect, body: memoryview, start: int, stop: int) -> int:
    return xxh3_64_intdigest(body[stop:], xxh3_64_intdigest(body[:start], dialect.seed))


class EnvelopeReader:
    def __init__(self, memory: int) -> None:
        self._latest_digest = 0
        self._frames: BoundedMap[int, Frame] = BoundedMap(memory // 2)
        self._tools: BoundedMap[int, _Tools] = BoundedMap(memory // 2)

    def latest(self) -> Frame | None:
        """A good guess at the frame of a conversation that has no checkpoint."""
        return self._frames.get(self._latest_digest)

    def read(self, dialect: Dialect, fields: Json, body: bytes, start: int, stop: int) -> Frame:
        """`fields` are the body's, whose messages run from `start` to `stop`."""
        digest = _frame_digest(dialect, memoryview(body), start, stop)
        frame = self._frames.get(digest)
        if frame is None:
            envelope = self._envelope(dialect, fields)
            frame = Frame(digest, len(body) - stop, envelope, _places(dialect, fields, body, stop))
            self._frames.put(digest, frame, envelope.weight)
        self._latest_digest = digest
        return frame

    def _envelope(self, dialect: Dialect, fields: Json) -> Envelope:
        options, tools = dialect.options(fields), self._all_tools(fields)
        settings, hints = options["settings"], options["hints"]
        if tools.deferred:
            hints["tools"] = encode(f"{tools.deferred:x}")
        parts, billing_header = system_parts(dialect, fields.get(dialect.system_field or "", b""))
        if billing_header:
            hints[f"{dialect.system_field}[0].text"] = encode(billing_header)
        rows, size = pack(parts)
        rows = tools.rows + rows
        weight = _ENVELOPE_BYTES + sum(map(len, (rows, *settings.values(), *hints.values())))
        model, tool_count = text_of(fields.get("model")), len(tools.rows) // ROW_BYTES
        return Envelope(model, rows, tool_count, tools.size + size, weight, **options)

    def _all_tools(self, fields: Json) -> _Tools:
        key = xxh3_64_intdigest(fields["tools"], _ALL_TOOLS_SEED)
        tools = self._tools.get(key)
        if tools is None:
            each = [self._one_tool(raw) for raw in tool_elements(fields["tools"])]
            deferred = [tool.deferred for tool in each if tool.deferred]
            tools = _Tools(
                b"".join([tool.rows for tool in each]),
                sum([tool.size for tool in each]),
                xxh3_64_intdigest(encode(deferred)) if deferred else 0,
            )
            self._tools.put(key, tools, len(tools.rows) + 3 * ROW_BYTES)
        return tools

    def _one_tool(self, raw: Raw) -> _Tools:
        key = xxh3_64_intdigest(raw, _ONE_TOOL_SEED)
        tool = self._tools.get(key)
        if tool is None:
            value = decode(raw)
            if is_deferred(value):
                tool = _Tools(b"", 0, xxh3_64_intdigest(encode(value)))
            else:
                tool = _Tools(*pack([tool_part(value)]), 0)
            self._tools.put(key, tool, 4 * ROW_BYTES)
        return tool
