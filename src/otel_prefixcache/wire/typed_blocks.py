"""What Messages, Chat Completions and Responses have in common: roles, and blocks with a `type`.

Gateways pass each one's blocks and markers on to the others, so they share one vocabulary.
"""

import re
from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct
from msgspec.json import Decoder

from otel_prefixcache.model.prompt import ASSISTANT, SYSTEM, TOOL, USER
from otel_prefixcache.model.reply import Served
from otel_prefixcache.wire.blocks import Json, Part, Vocabulary, encode
from otel_prefixcache.wire.dialect import Aside, HeadField, RawFields
from otel_prefixcache.wire.values import text_of

_MARKERS: Final = ("cache_control", "prompt_cache_breakpoint")
_CREDENTIALS: Final = ("authorization", "authorization_token", "headers")  # of an MCP server
_ROLES: Final = {"assistant": ASSISTANT, "system": SYSTEM, "developer": SYSTEM}

VOCABULARY: Final = Vocabulary(
    kind_field="type",
    text_kinds=("text", "input_text", "output_text"),
    text_field="text",
    text_extras=("citations",),
    image_kinds=("image", "image_url", "input_image", "computer_screenshot"),
    file_kinds=("document", "file", "input_file", "input_audio"),
    marker_fields=_MARKERS,
    marker_lifetime_field="ttl",
    id_fields=("id", "call_id", "tool_use_id", "tool_call_id"),
    name_field="name",
    nested_fields=("content", "output"),
    user_json=frozenset(
        {"input", "input_examples", "input_schema", "parameters", "arguments", "schema"}
        | {"variables"}
    ),
    credentials=_CREDENTIALS,
    unrendered=frozenset({*_MARKERS, *_CREDENTIALS, "parsed_arguments"}),
    bookkeeping=("status", "index", "annotations", "logprobs", "parsed", "parsed_output"),
    public_fields=frozenset(
        {"type", "role", "name", "id", "text", "content", "output", "description", "strict"}
        | {"function", "custom", "format", "source", "data", "url", "image_url", "file_id"}
        | {"file", "file_data", "title", "context", "citations", "thinking", "signature"}
        | {"summary", "encrypted_content", "tool_use_id", "tool_call_id", "call_id", "is_error"}
        | {"tools", "status", "index"}
    ),
)
LEADING_SYSTEM: Final = re.compile(rb'(\{"role":) ?"(?:system|developer)"')
TEXT_VALUE: Final = rb'("[^"\\]*(?:\\.[^"\\]*)*")'
_OBJECTS: Final = re.compile(rb"\[\s*\{")
_ROLE: Final = re.compile(rb'"role"\s*:')


def has_messages(fields: RawFields) -> bool:
    messages = fields.get("messages", b"")
    return bool(_OBJECTS.match(messages) and _ROLE.search(messages))


def role_of(message: Json) -> int:
    return _ROLES.get(message["role"], USER)


def content_parts(path: str, content: Any, role: int) -> list[Part]:
    """A string, or each block of a list."""
    if type(content) is list:
        return [Part(f"{path}[{i}]", block, role) for i, block in enumerate(content)]
    return [Part(path, content, role)] if content else []


def whole_message(message: Json, parts: list[Part]) -> list[Part]:
    """Gives a marker on the message to its last block, and an empty message one empty block."""
    parts = parts or [Part("", "", role_of(message))]
    parts[-1].mark = VOCABULARY.mark_of(message)
    return parts


def _tool_parts(tool: Json) -> list[Part | Aside]:
    named = tool.get("function") or tool.get("custom") or tool
    if tool.get("defer_loading") or named.get("defer_loading"):
        return [Aside("tools", "maybe_tools", tool)]
    return [Part("", tool, TOOL, name=named.get("name") or tool.get("type"))]


TOOLS: Final = HeadField("tools", _tool_parts, itemwise=True)


def forces_tool(fields: Json) -> bool:
    choice = encode(fields.get("tool_choice") or "auto")
    return b'"auto"' not in choice and b'"none"' not in choice


def routed_to(provider: Any) -> tuple[Served, ...]:
    """A router's reply names the host that served it, and each host has its own cache."""
    name = text_of(provider)
    return (Served("provider", name, "scope_changed"),) if name else ()


class _Event(Struct, gc=False):
    type: Any = None


_decode_event: Final = Decoder(_Event).decode


def has_type(name: str) -> Callable[[bytes], bool]:
    """A test of a stream event's own type, which its other fields may only mention."""
    usual = b'{"type":"%b"' % name.encode()
    return lambda data: data.startswith(usual) or _decode_event(data).type == name
