"""Reads everything in a request body but its messages."""

from functools import cache
from typing import Any, Final

from msgspec import Raw, defstruct
from msgspec.json import Decoder
from msgspec.structs import asdict
from xxhash import xxh3_64_intdigest

from otel_prefixcache.bounded import BoundedMap
from otel_prefixcache.prompt import ROW_BYTES, SYSTEM, Envelope, lone_text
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
_ENVELOPE_BYTES: Final = 700
_TOOL_SEED: Final = 1

# Rows, and their total size.
Packed = tuple[bytes, int]
split_array: Final = Decoder(list[Raw]).decode


@cache
def _splitter(dialect: Dialect) -> Decoder[Any]:
    bulky = ("tools", dialect.system_field) if dialect.system_field else ("tools",)
    small = {"model", *(path.partition(".")[0] for path in dialect.option_fields)}
    fields: list[Any] = [
        (dialect.messages_field, list[Raw] | str | None, None),
        *((name, Raw, Raw()) for name in bulky),
        *((name, Any, None) for name in small),
    ]
    return Decoder(defstruct("Request", fields, gc=False))


def split(dialect: Dialect, body: bytes | memoryview) -> Json:
    """A body's top-level fields, with tools, system and each message left undecoded."""
    fields = asdict(_splitter(dialect).decode(body))
    return {name: value for name, value in fields.items() if value is not None}


def tool_elements(fields: Json) -> list[Raw]:
    tools = fields["tools"]
    return split_array(tools) if len(tools) > len("null") else []


def is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading") or (tool.get("function") or {}).get("defer_loading"))


def system_parts(dialect: Dialect, fields: Json) -> tuple[list[Part], str | None]:
    """The system field's blocks, and the billing header that was left out of them."""
    name = dialect.system_field
    if not name or not len(fields[name]):
        return [], None
    parts = content_parts(name, decode(fields[name]), SYSTEM)
    first = lone_text(parts[0][1]) if parts else None
    if first and first[1] and first[0].startswith(_BILLING_HEADER):
        return parts[1:], first[0]
    return parts, None


def read_envelope(dialect: Dialect, fields: Json, memo: BoundedMap[int, Packed]) -> Envelope:
    options = dialect.options(fields)
    tools, deferred = [], []
    for raw in tool_elements(fields):
        key = xxh3_64_intdigest(raw, _TOOL_SEED)
        packed = memo.get(key)
        if packed is None:
            tool = decode(raw)
            packed = (b"", 0) if is_deferred(tool) else pack(tool_part(tool))
            memo.put(key, packed, 4 * ROW_BYTES)
        if packed[0]:
            tools.append(packed)
        else:
            deferred.append(key)
    if deferred:
        options["hints"]["tools"] = encode(f"{xxh3_64_intdigest(encode(deferred)):x}")
    system, billing_header = system_parts(dialect, fields)
    if billing_header:
        options["hints"][f"{dialect.system_field}[0].text"] = encode(billing_header)
    blocks = tools + [pack(part) for part in system]
    rows = b"".join([row for row, _ in blocks])
    kept = (rows, *options["settings"].values(), *options["hints"].values())
    return Envelope(
        model=text_of(fields.get("model")),
        rows=rows,
        weight=_ENVELOPE_BYTES + sum(map(len, kept)),
        tool_count=len(tools),
        size=sum([size for _, size in blocks]),
        **options,
    )
