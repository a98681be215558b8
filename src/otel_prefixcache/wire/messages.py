"""Anthropic Messages."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import CALL, COMPACTION, OTHER, RESULT, SYSTEM, THINKING, Traits
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire import clouds, typed_blocks
from otel_prefixcache.wire.blocks import Json, Part, decode
from otel_prefixcache.wire.dialect import (
    Aside,
    Dialect,
    HeadField,
    RawFields,
    ReplyFormat,
    RequestFormat,
    SettingField,
    Unreadable,
    Url,
)
from otel_prefixcache.wire.typed_blocks import (
    VOCABULARY,
    content_parts,
    has_messages,
    role_of,
    routed_to,
    whole_message,
)
from otel_prefixcache.wire.values import count, error_type, label, model_of, objects, text_of

_FORMS = {
    "tool_use": CALL,
    "tool_result": RESULT,
    "thinking": THINKING,
    "redacted_thinking": THINKING,
    "compaction": COMPACTION,
}
_SETTINGS = (
    SettingField("speed", "system", "standard"),
    SettingField("tool_choice", "history", {"type": "auto"}),
    SettingField("thinking", "history", {"type": "disabled"}),
    SettingField("output_config.effort", "history"),
    SettingField("output_config.format", "history"),
    SettingField("output_config.task_budget", "history"),
    SettingField("output_format", "history"),
    SettingField("anthropic_beta", "history", []),
    SettingField("context_management", "maybe_settings"),
    SettingField("mcp_servers", "maybe_settings", []),
    SettingField("inference_geo", "maybe_settings"),
    SettingField("container.skills", "maybe_settings", []),
)
_OWN_FIELDS = {
    "system",
    "thread",
    "speed",
    "output_config",
    "output_format",
    "anthropic_version",
    "anthropic_beta",
}
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
# Claude Code opens its system prompt with this. Anthropic strips it; other servers do not.
_BILLING_HEADER = "x-anthropic-billing-header:"
_CLEARED = Break("history_rewritten", "history", "removed", "context_management")
_DIAGNOSES: dict[str | None, Break] = {
    "model_changed": Break("model_changed", "settings"),
    "tools_changed": Break("tools_changed", "tools"),
    "system_changed": Break("system_changed", "system"),
    "messages_changed": Break("history_rewritten", "history"),
}
_BLOCK_PATH = re.compile(r"messages\.(\d{1,9})\.content\.(\d{1,9})")
_STATUS_EVENTS = (b'{"type":"message_start"', b'{"type":"ping"', b'{"type": "ping"')


def _options(fields: Json) -> Json:
    thread = fields.get("thread") or {}
    continues = text_of(thread.get("previous_message_id"))
    return {
        "model": model_of(fields.get("model")),
        "forces_tool": typed_blocks.forces_tool(fields),
        "automatic_mark": VOCABULARY.mark_of(fields),
        "continues": continues,
        "inherits_head": bool(continues),
    }


def _system_parts(system: Any) -> list[Part | Aside]:
    parts = content_parts("", system, SYSTEM)
    first = VOCABULARY.lone_text(parts[0].value) if parts else None
    if first and first[1] and first[0].startswith(_BILLING_HEADER):
        return [Aside("system[0].text", "maybe_system", first[0]), *parts[1:]]
    return [*parts]


def _parts(message: Json) -> list[Part]:
    content = message.get("content")
    parts = content_parts(".content", content, role_of(message))
    if type(content) is list:
        for part in parts:
            part.form = _FORMS.get(part.value.get("type"), OTHER)
            part.name = part.value.get("id") or part.value.get("tool_use_id")
    return whole_message(message, parts)


def _resemblance(body: Json) -> int:
    """Plain text turns alone are likelier to be Chat Completions."""
    if "messages" not in body:
        return 0
    blocks = (block for turn in objects(body["messages"]) for block in objects(turn.get("content")))
    certain = (
        body.keys() & _OWN_FIELDS
        or any("input_schema" in tool for tool in objects(body.get("tools")))
        or any(block.get("type") in _OWN_BLOCKS for block in blocks)
    )
    return 3 if certain else 1


def _is_request(fields: RawFields) -> bool:
    return ("model" in fields or "max_tokens" in fields) and has_messages(fields)


def _is_cloud_request(fields: RawFields) -> bool:
    return "anthropic_version" in fields and has_messages(fields)


def _place_arguments(body: Json) -> None:
    if betas := body.pop("betas", None):
        body["anthropic_beta"] = sorted(betas)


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
    input_transformations: Any = None
    provider: Any = None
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
        _tier(counts) or (before.tier if before else None),
    )


def _tier(counts: Json) -> str | None:
    """A batch's discount is applied apart from any tier."""
    named = (counts.get("speed"), counts.get("service_tier"))
    return next((label(name) for name in named if name not in (None, "standard", "batch")), None)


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


def _lifetime_bought(split: Json) -> float | None:
    """Longer lifetimes come first in a prompt, so any short write is its last."""
    if split.get("ephemeral_5m_input_tokens"):
        return 300.0
    return 3600.0 if split.get("ephemeral_1h_input_tokens") else None


def _dropped_thinking(transformations: Any) -> Break | None:
    for each in objects(transformations):
        if each.get("type") == "thinking_dropped":
            place = _BLOCK_PATH.fullmatch(str(each.get("path")))
            path = f"messages[{place[1]}].content[{place[2]}]" if place else None
            return Break("history_rewritten", "history", "removed", path)
    return None


def _apply(reply: Reply, message: _Message) -> Reply:
    if message.usage:
        opening = reply.usage
        usage = _usage(message.usage, opening)
        lifetime = reply.lifetime or _lifetime_bought(message.usage.get("cache_creation") or {})
        reply = replace(reply, usage=usage, lifetime=lifetime)
        if usage and opening and opening.cache_read is not None and 0 < opening.input < usage.input:
            reply = replace(reply, first_pass=reply.first_pass or opening, summed=True)
        if usage and (iterations := message.usage.get("iterations")):
            reply = _with_iterations(reply, usage, iterations)
    if message.diagnostics and (reason := message.diagnostics.get("cache_miss_reason")):
        missed = count(reason.get("cache_missed_input_tokens"))
        name = label(reason.get("type"))
        reply = replace(
            reply, provider_reason=name, provider_missed=missed, diagnosis=_DIAGNOSES.get(name)
        )
    if message.context_management and message.context_management.get("applied_edits"):
        reply = replace(reply, server_edit=_CLEARED)
    elif message.input_transformations:
        reply = replace(reply, server_edit=_dropped_thinking(message.input_transformations))
    return replace(reply, error=error_type(message.error)) if message.error else reply


def _whole(message: _Message) -> Reply:
    lead, call_id, summed, reasoned = "", None, False, False
    for block in message.content or ():
        if block.type == "text":
            lead = lead or text_of(block.text) or ""
        elif block.type == "thinking":
            reasoned = True
        elif block.type == "tool_use":
            call_id = call_id or text_of(block.id)
        elif block.type and block.type.endswith("_tool_result"):
            summed = True  # a server tool ran, and the model read the prompt again after it
    reply = Reply(
        id=text_of(message.id),
        model=model_of(message.model),
        summed=summed,
        lead=lead,
        call_id=call_id,
        reasoned=reasoned,
        served=routed_to(message.provider),
    )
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


class _Result(Struct):
    message: Raw = Raw()


class _BatchLine(Struct):
    custom_id: Any
    result: _Result | None = None


_decode_batch_line = Decoder(_BatchLine).decode


def _batch_reply(line: bytes) -> bytes | None:
    result = _decode_batch_line(line).result
    return bytes(result.message) if result else None


DIALECT = Dialect(
    api="messages",
    provider="anthropic",
    urls=(
        Url(("/messages",), re.compile("/messages$"), _is_request),
        clouds.invoke_model(_is_cloud_request),
        clouds.raw_predict("anthropic", has_messages),
    ),
    model_field="model",
    stream_field="stream",
    request=RequestFormat(
        vocabulary=VOCABULARY,
        traits=Traits(
            counts_reads_apart=True,
            counts_up_to_marker=True,
            images_are_a_setting=True,
            keeps_history=True,
        ),
        head=(typed_blocks.TOOLS, HeadField("system", _system_parts)),
        messages_field="messages",
        parts=_parts,
        merges_messages=True,
        closing_marker=re.compile(rb', ?"cache_control": ?\{[^{}]*\}(?=\}\]\}$)'),
        settings=_SETTINGS,
        option_fields=("model", "cache_control", "thread"),
        options=_options,
        resemblance=_resemblance,
        place_arguments=_place_arguments,
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("content",),
        wrapper_field="message",
        is_token=_is_token,
        fold=_fold,
        wanted=(b'"usage"', b'"error"'),
        last_event=b'"message_stop"',
        is_last=typed_blocks.has_type("message_stop"),
        text_delta=re.compile(rb'"text": ?' + typed_blocks.TEXT_VALUE),
        # It starts at a letter that no delta's own fields hold, which makes the search quick.
        call_id=re.compile(rb'use"(?<="tool_use"), ?"id": ?"([^"]+)"'),
        reasoning_delta=re.compile(rb'"thinking": ?"[^"]'),
    ),
    batch_reply=_batch_reply,
    betas_header=b"anthropic-beta",
    workspace_header=b"anthropic-workspace-id",
)
