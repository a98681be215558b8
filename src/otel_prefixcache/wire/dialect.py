"""What each API's file provides, and the pieces that those files share."""

import re
from collections.abc import Callable
from typing import Any, Final

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.prompt import (
    ASSISTANT,
    MARKED,
    OTHER,
    RESULT,
    ROW,
    SYSTEM,
    TEXT,
    TOOL,
    UNMARKED,
    USER,
    canonical,
    lead_of,
    lone_text,
)
from otel_prefixcache.model.reply import Reply

Json = dict[str, Any]
# A block of a message: its path inside the message, value, role, form and id.
Part = tuple[str, Any, int, int, str | None]

# What reading valid JSON of the wrong shape raises, besides msgspec's own errors.
MALFORMED: Final = (
    msgspec.MsgspecError,
    RecursionError,
    UnicodeError,
    TypeError,
    AttributeError,
    LookupError,
)

ROLES: Final = {"assistant": ASSISTANT, "system": SYSTEM, "developer": SYSTEM}
_TTL_MARKS: Final = {"1h": 2, "12h": 3, "24h": 4}
_IMAGE_TYPES: Final = ("image", "image_url", "input_image", "computer_screenshot")
_FILE_TYPES: Final = ("document", "file", "input_file", "input_audio")
# Media cost far fewer tokens than their base64 suggests.
_MEDIA_SIZE: Final = 6000
_BLOCK_OVERHEAD: Final = 16
_LABEL: Final = re.compile(r"[A-Za-z][\w.-]{0,63}|\d{3}")

encode: Final = msgspec.json.Encoder().encode
decode: Final = msgspec.json.Decoder().decode


class Unreadable(ValueError):
    """A body that is not what its API describes. The message holds none of its text."""


class Dialect(Struct, eq=False, kw_only=True):
    api: Api
    messages_field: str
    system_field: str | None
    option_fields: tuple[str, ...]  # the other fields that `options` reads
    options: Callable[[Json], Json]  # those fields -> keywords of an Envelope
    parts: Callable[[Json], list[Part]]  # a message -> its blocks
    merges_messages: bool  # adjacent messages of one role render as one
    # Matches a marker that ends a message's last block, and captures it and what follows it.
    closing_marker: re.Pattern[bytes] | None = None
    reply: Callable[[bytes], Reply]
    is_token: Callable[[bytes], bool]  # whether a stream event carries generated output
    fold: Callable[[Reply, bytes], Reply]  # applies an event that `wanted` found
    wanted: tuple[bytes, ...]  # only events that hold one of these carry usage or an error
    last_event: bytes
    # For streams whose last event does not repeat the output:
    text_delta: re.Pattern[bytes] | None = None  # captures the JSON string of a text delta
    call_id: re.Pattern[bytes] | None = None  # captures a tool call's id
    # Derived:
    seed: int = 0  # keeps its hashes of bytes apart from another API's
    opener: bytes = b""  # what the SDKs write just before the first message

    def __post_init__(self) -> None:
        self.seed = xxh3_64_intdigest(self.api.encode())
        self.opener = f'"{self.messages_field}":['.encode()


def mark_of(value: Json) -> int:
    """The breakpoint on a block or message."""
    marker = value.get("cache_control") or value.get("prompt_cache_breakpoint")
    return _TTL_MARKS.get(marker.get("ttl"), MARKED) if marker else UNMARKED


def content_parts(path: str, content: Any, role: int) -> list[Part]:
    """A string, or each block of a list."""
    if type(content) is list:
        return [(f"{path}[{i}]", block, role, OTHER, None) for i, block in enumerate(content)]
    return [(path, content, role, OTHER, None)] if content else []


def tool_part(tool: Json) -> Part:
    named = tool.get("function") or tool.get("custom") or tool
    return ("", tool, TOOL, OTHER, named.get("name") or tool.get("type"))


def pack(
    parts: list[Part], span: int = 0, salt: int = 0, last_mark: int = UNMARKED
) -> tuple[bytes, int]:
    """The blocks' rows, and their size. The first gets `span` and `salt`."""
    rows: list[bytes] = []
    total = 0
    for _, value, role, form, name in parts:
        mark = mark_of(value) if type(value) is dict else UNMARKED
        if last_mark and len(rows) == len(parts) - 1:
            mark = mark or last_mark
        image, lead = False, 0
        if text := lone_text(value):
            data = text[0].encode()
            size = len(data)
            lead = 0 if role == USER else lead_of(text[0])
            form = TEXT if form == OTHER else form
        else:
            data = encode(canonical(value))
            size = len(data)
            if form in (OTHER, RESULT) and type(value) is dict:
                mark, image, size = _with_media(value, mark, size)
            if name and role != USER:
                lead = lead_of(name)
        identity = digest = xxh3_64_intdigest(data, role)
        if name:
            identity = xxh3_64_intdigest(name.encode(), form)
        elif role == SYSTEM:
            # With `lead`, this finds a system prompt again when either end of it holds still.
            identity = xxh3_64_intdigest(data[-48:])
        size += _BLOCK_OVERHEAD
        rows.append(ROW.pack(digest ^ salt, identity, lead, span, size, role, form, mark, image))
        total += size
        span = salt = 0
    return b"".join(rows), total


def _with_media(value: Json, mark: int, size: int) -> tuple[int, bool, int]:
    """A block's mark, whether it has an image, and its size, given what it is and holds."""
    children, image = value.get("content") or value.get("output"), False
    for block in (value, *children) if type(children) is list else (value, children):
        if type(block) is dict:
            mark, kind = mark or mark_of(block), block.get("type")
            image = image or kind in _IMAGE_TYPES
            if image or kind in _FILE_TYPES:
                size = min(size, _MEDIA_SIZE)
    return mark, image, size


def pick(fields: Json, defaults: Json) -> dict[str, bytes]:
    """The JSON at each dotted path, leaving out those that are absent or state the default."""
    found = {}
    for path, default in defaults.items():
        outer, _, inner = path.partition(".")
        if outer in fields:
            value = fields[outer]
            if inner:
                value = value.get(inner) if type(value) is dict else None
            if value is not None and value != default:
                found[path] = encode(canonical(value))
    return found


def text_of(value: Any) -> str | None:
    """An id or name, cut to a length that is safe to keep."""
    return value[:256] if type(value) is str and value else None


def label(value: Any) -> str | None:
    """A provider's code word, or None for free text, which may quote the prompt."""
    text = str(value) if type(value) in (str, int) else ""
    return text if _LABEL.fullmatch(text) else None


def error_type(error: Any) -> str | None:
    if not error:
        return None
    if type(error) is not dict:
        return "error"
    return label(error.get("type")) or label(error.get("code")) or "error"


def count(*candidates: Any) -> int | None:
    """The first candidate that is a token count."""
    for value in candidates:
        if type(value) in (int, float) and 0 <= value < 2**40:
            return int(value)
        if type(value) is str:
            return count(msgspec.convert(value, int, strict=False))  # raises unless it is a number
    return None
