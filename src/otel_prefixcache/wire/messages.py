"""Anthropic Messages."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import CALL, COMPACTION, OTHER, RESULT, THINKING, USER
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire.dialect import (
    ROLES,
    Dialect,
    Json,
    Part,
    Unreadable,
    content_parts,
    count,
    decode,
    error_type,
    label,
    mark_of,
    pick,
    text_of,
)

_FORMS = {
    "tool_use": CALL,
    "tool_result": RESULT,
    "thinking": THINKING,
    "redacted_thinking": THINKING,
    "compaction": COMPACTION,
}
_SETTINGS: Json = {
    "speed": "standard",
    "tool_choice": {"type": "auto"},
    "thinking": {"type": "disabled"},
    "output_config.effort": None,
    "output_config.format": None,
    "output_config.task_budget": None,
    "output_format": None,
    "anthropic_beta": [],
}
_HINTS: Json = {
    "context_management": None,
    "mcp_servers": [],
    "inference_geo": None,
    "container.skills": [],
}
_STATUS_EVENTS = (b'{"type":"message_start"', b'{"type":"ping"', b'{"type": "ping"')


def _options(fields: Json) -> Json:
    thread = fields.get("thread") or {}
    continues = text_of(thread.get("previous_message_id"))
    return {
        "settings": pick(fields, _SETTINGS),
        "hints": pick(fields, _HINTS),
        "automatic_mark": mark_of(fields),
        "continues": continues,
        "inherits_head": bool(continues),
    }


def _parts(message: Json) -> list[Part]:
    role = ROLES.get(message["role"], USER)
    content = message.get("content")
    if type(content) is not list:
        return content_parts(".content", content, role)
    parts: list[Part] = []
    for i, block in enumerate(content):
        form = _FORMS.get(block.get("type"), OTHER)
        name = block.get("id") or block.get("tool_use_id")
        parts.append((f".content[{i}]", block, role, form, name))
    return parts


class _Content(Struct, gc=False):
    type: str | None = None
    text: Any = None
    id: Any = None


class _Message(Struct, gc=False):
    """A reply, or an event of its stream."""

    id: Any = None
    model: Any = None
    content: list[_Content] | None = None
    usage: Json | None = None
    diagnostics: Json | None = None
    context_management: Json | None = None
    error: Any = None
    message: "_Message | str | None" = None


_decode = Decoder(_Message).decode


def _usage(counts: Json, before: Usage | None = None) -> Usage | None:
    """Anthropic's input count leaves out cached tokens. A later count replaces an earlier one."""
    uncached = count(counts.get("input_tokens"), before and before.uncached)
    if uncached is None:
        return None
    read = count(counts.get("cache_read_input_tokens"), before and before.cache_read)
    written = count(counts.get("cache_creation_input_tokens"), before and before.cache_creation)
    split = counts.get("cache_creation") or {}
    long = count(split.get("ephemeral_1h_input_tokens"), before and before.cache_creation_long)
    return Usage(
        uncached + (read or 0) + (written or 0),
        read,
        written,
        count(counts.get("output_tokens"), before and before.output),
        min(long or 0, written or 0),
        "fast" if counts.get("speed") == "fast" else before.tier if before else None,
    )


def _add(total: Usage, more: Usage) -> Usage:
    return replace(
        total,
        input=total.input + more.input,
        cache_read=(total.cache_read or 0) + (more.cache_read or 0),
        cache_creation=(total.cache_creation or 0) + (more.cache_creation or 0),
        output=(total.output or 0) + (more.output or 0),
        cache_creation_long=total.cache_creation_long + more.cache_creation_long,
    )


def _with_iterations(reply: Reply, total: Usage, iterations: list[Json]) -> Reply:
    """The top-level counts leave out compaction, advisors, and attempts before a fallback."""
    passes = []
    fallback = next((i.get("model") for i in iterations if i.get("type") == "fallback_message"), "")
    if fallback:
        reply = replace(reply, model=text_of(fallback))  # a stream opens under the first model
    for iteration in iterations:
        usage = _usage(iteration)
        if usage is None:
            continue
        kind, model = iteration.get("type"), text_of(iteration.get("model"))
        # An attempt that declined before any output is seldom billed.
        declined = fallback and model not in (None, fallback) and usage.output
        if kind == "advisor_message" or declined:
            total = replace(total, advisors=(*total.advisors, (model or "", usage)))
        if kind != "advisor_message":
            passes.append(usage)
        if kind == "compaction":
            total = _add(total, usage)
    if len(passes) < 2:
        return replace(reply, usage=total)
    return replace(reply, usage=total, first_pass=passes[0], summed=True)


def _apply(reply: Reply, message: _Message) -> Reply:
    if message.usage:
        opening = reply.usage
        usage = _usage(message.usage, opening)
        reply = replace(reply, usage=usage)
        if usage and opening and opening.cache_read is not None and 0 < opening.input < usage.input:
            reply = replace(reply, first_pass=reply.first_pass or opening, summed=True)
        if usage and (iterations := message.usage.get("iterations")):
            reply = _with_iterations(reply, usage, iterations)
    if message.diagnostics and (reason := message.diagnostics.get("cache_miss_reason")):
        missed = count(reason.get("cache_missed_input_tokens"))
        reply = replace(reply, provider_reason=label(reason.get("type")), provider_missed=missed)
    if message.context_management and message.context_management.get("applied_edits"):
        reply = replace(reply, server_edit="cleared")
    return replace(reply, error=error_type(message.error)) if message.error else reply


def _whole(message: _Message) -> Reply:
    lead, call_id, summed = "", None, False
    for block in message.content or ():
        if block.type == "text":
            lead = lead or text_of(block.text) or ""
        elif block.type == "tool_use":
            call_id = call_id or text_of(block.id)
        elif block.type and block.type.endswith("_tool_result"):
            summed = True  # a server tool ran, and the model read the prompt again after it
    reply = Reply(text_of(message.id), text_of(message.model), None, None, summed, lead, call_id)
    return _apply(reply, message)


def _reply(body: bytes) -> Reply:
    message = _decode(body)
    if message.content is None and not (message.usage or message.error):
        raise Unreadable("not a message")
    return _whole(message)


def _fold(reply: Reply, data: bytes) -> Reply:
    event = _decode(data)
    return _whole(event.message) if isinstance(event.message, _Message) else _apply(reply, event)


def _is_token(data: bytes) -> bool:
    if data.startswith(_STATUS_EVENTS):
        return False
    event = decode(data)
    body = event.get("delta") or event.get("content_block") or {}
    return any(map(body.get, ("text", "thinking", "partial_json", "name")))


DIALECT = Dialect(
    api="messages",
    messages_field="messages",
    system_field="system",
    option_fields=(*_SETTINGS, *_HINTS, "cache_control", "thread"),
    options=_options,
    parts=_parts,
    merges_messages=True,
    closing_marker=re.compile(rb',("cache_control":\{[\w":,]+\})(\}\]\})\Z'),
    reply=_reply,
    is_token=_is_token,
    fold=_fold,
    wanted=(b'"usage"', b'"error"'),
    text_delta=re.compile(rb'"text": ?("[^"\\]*(?:\\.[^"\\]*)*")'),
    # It starts at a letter that no delta's own fields hold, which makes the search quick.
    call_id=re.compile(rb'use"(?<="tool_use"), ?"id": ?"([^"]+)"'),
    last_event=b'"message_stop"',
)
