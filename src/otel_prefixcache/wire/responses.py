"""OpenAI Responses."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import (
    ASSISTANT,
    CALL,
    COMPACTION,
    OTHER,
    RESULT,
    SYSTEM,
    THINKING,
    USER,
    Traits,
)
from otel_prefixcache.model.reply import Reply, Served
from otel_prefixcache.wire import clouds, openai_common, typed_blocks
from otel_prefixcache.wire.blocks import Json, Part
from otel_prefixcache.wire.dialect import (
    Dialect,
    HeadField,
    RawFields,
    ReplyFormat,
    RequestFormat,
    SettingField,
    Unreadable,
    Url,
)
from otel_prefixcache.wire.openai_common import lifetime_of, read_usage
from otel_prefixcache.wire.typed_blocks import (
    content_parts,
    role_of,
    routed_to,
    whole_message,
)
from otel_prefixcache.wire.values import count, error_type, label, model_of, objects, text_of

_SETTINGS = (
    SettingField("prompt", "history"),
    SettingField("text.format", "history", {"type": "text"}),
    SettingField("text.verbosity", "history", "medium"),
    SettingField("reasoning.effort", "history"),
    *openai_common.SETTINGS,
    SettingField("reasoning.context", "maybe_settings", "auto"),
    SettingField("reasoning.mode", "maybe_settings", "standard"),
    SettingField("image.context_compression", "maybe_settings", "auto"),
)
_COMPACTED = Break("compaction", "history", "removed")
_REASONING_WITHHELD = Break("history_rewritten", "history", "removed", "input_transformations")
_DIAGNOSES: dict[str | None, Break] = {
    "model_changed": Break("model_changed", "settings"),
    "prompt_cache_key_changed": Break("scope_changed", "settings", path="prompt_cache_key"),
    "tools_changed": Break("tools_changed", "tools"),
    "text_format_changed": Break("settings_changed", "settings", path="text.format"),
    "reasoning_effort_changed": Break("settings_changed", "settings", path="reasoning.effort"),
    "verbosity_changed": Break("settings_changed", "settings", path="text.verbosity"),
    "service_tier_changed": Break("settings_changed", "settings", path="service_tier"),
    "context_compacted": _COMPACTED,
    "input_changed": Break("history_rewritten", "history"),
}
# The server runs these between passes over the prompt, and sums the passes' tokens.
# A reply holds a tool's output only if the server ran the tool.
_HOSTED = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call"),
    *("image_generation_call", "_output"),
)
_SERVER_OUTPUTS = frozenset(
    {"program_output", "clock_call_output", "video_metadata_call_output", "video_read_call_output"}
)
_OTHER_FIELDS = ("previous_response_id", "conversation", "background_options")


def _options(fields: Json) -> Json:
    conversation = fields.get("conversation")
    if type(conversation) is dict:
        conversation = conversation.get("id")
    return {
        "continues": text_of(fields.get("previous_response_id")),
        "conversation": text_of(conversation),
        "window": text_of((fields.get("background_options") or {}).get("completion_window")),
        **openai_common.shared_options(fields),
    }


def _parts(item: Json) -> list[Part]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        return whole_message(item, content_parts(".content", item.get("content"), role_of(item)))
    if _is_made_by_server(kind, item):
        return [Part("", item, ASSISTANT, OTHER, item.get("call_id") or item.get("id"))]
    if call_id := item.get("call_id"):
        item.pop("id", None)  # the call id is rendered, and the item's own is not
        if kind.endswith("_output"):
            return [Part("", item, USER, RESULT, call_id)]
        return [Part("", item, ASSISTANT, CALL, call_id)]
    if kind == "compaction":
        name = _compaction_name(item.get("encrypted_content"), item.pop("id", None))
        return [Part("", item, ASSISTANT, COMPACTION, name)]
    if kind.endswith("_call") or kind in ("reasoning", "item_reference"):
        return [
            Part("", item, ASSISTANT, THINKING if kind == "reasoning" else OTHER, item.get("id"))
        ]
    return [Part("", item, role_of(item) if "role" in item else USER)]


def _is_made_by_server(kind: str, item: Json) -> bool:
    """A hosted tool's output is part of a reply, so it does not begin another turn."""
    if kind == "shell_call_output":
        return "id" in item  # a client that runs the shell itself has no id to give
    return kind in _SERVER_OUTPUTS or (
        kind.endswith("_output") and item.get("execution") == "server"
    )


def _compaction_name(content: Any, item_id: Any) -> str | None:
    """Clients often resend the item without its id."""
    return (
        xxh3_64_hexdigest(content.encode())
        if type(content) is str and content
        else text_of(item_id)
    )


def _resemblance(body: Json) -> int:
    own = body.keys() & {"input", "instructions", "previous_response_id", "prompt"}
    return 3 if own and "messages" not in body else 0


def _is_request(fields: RawFields) -> bool:
    """A stored prompt may name the model, and a stored history may be all the input."""
    signs = ("model", "input", "instructions", "prompt", "previous_response_id", "conversation")
    return sum(name in fields for name in signs) > 1 or _is_stored_prompt(fields.get("prompt", b""))


def _is_stored_prompt(prompt: Raw | bytes) -> bool:
    return bool(re.search(rb'"id"\s*:\s*"pmpt_', prompt))


def _place_arguments(body: Json) -> None:
    if text_format := body.pop("text_format", None):
        body["text"] = {**(body.get("text") or {}), "format": text_format}


class _Text(Struct, gc=False):
    text: Any = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: Any = None
    id: Any = None
    call_id: Any = None
    encrypted_content: Any = None
    content: list[_Text] | str | None = None


class _Response(Struct, gc=False):
    """A reply, or an event of its stream."""

    id: Any = None
    type: Any = None
    code: Any = None
    model: Any = None
    status: Any = None
    background: Any = None
    output: list[_Item] | None = None
    usage: Json | None = None
    timings: Json | None = None
    service_tier: Any = None
    prompt_cache_diagnostics: Json | None = None
    prompt_cache_options: Json | None = None
    prompt_cache_retention: Any = None
    input_transformations: Any = None
    image: Json | None = None
    provider: Any = None
    error: Any = None
    response: "_Response | None" = None


_decode = Decoder(_Response).decode


def _whole(response: _Response) -> Reply:
    lead, call_id, summed, reasoned = "", None, False, False
    edit = _REASONING_WITHHELD if objects(response.input_transformations) else None
    for item in response.output or ():
        if item.role == "assistant" and type(item.content) is list and item.content:
            lead = lead or text_of(item.content[0].text) or ""
        call_id = call_id or text_of(item.call_id)
        summed = summed or (item.type or "").endswith(_HOSTED)
        reasoned = reasoned or item.type == "reasoning"
        if item.type == "compaction":
            call_id, edit = _compaction_name(item.encrypted_content, item.id), _COMPACTED
    pending = response.status in ("queued", "in_progress")
    usage = None if pending else read_usage(response.usage, response.timings, response.service_tier)
    diagnostics = response.prompt_cache_diagnostics or {}
    reason = label(diagnostics.get("reason") or diagnostics.get("type"))
    served = routed_to(response.provider)
    if compression := label((response.image or {}).get("context_compression")):
        served += (Served("image.context_compression", compression, "settings_changed"),)
    return Reply(
        id=text_of(response.id),
        model=model_of(response.model),
        usage=usage,
        summed=summed,
        lead=lead,
        call_id=call_id,
        reasoned=reasoned,
        server_edit=edit,
        served=served,
        lifetime=lifetime_of(response.prompt_cache_options, response.prompt_cache_retention),
        diagnosis=_DIAGNOSES.get(reason),
        provider_reason=reason,
        provider_missed=count(diagnostics.get("cache_missed_tokens")),
        error=error_type(response.error),
        background=response.background is True,
        pending=pending,
    )


def _reply(body: bytes) -> Reply:
    response = _decode(body)
    if response.output is None and not (response.usage or response.error or response.status):
        raise Unreadable("not a response")
    return _whole(response)


def _fold(reply: Reply, data: bytes) -> Reply:
    event = _decode(data)
    if event.response:
        return _whole(event.response)
    if event.error or event.type == "error":
        return replace(reply, error=error_type(event.error) or label(event.code) or "error")
    return reply


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None


_STATUS_EVENTS = (b'{"type":"response.created"', b'{"type":"response.in_progress"')
_decode_event = Decoder(_Event).decode


def _is_token(data: bytes) -> bool:
    if data.startswith(_STATUS_EVENTS):
        return False  # these repeat the instructions and tools, so they are long
    event = _decode_event(data)
    if event.item and event.type == "response.output_item.added":
        return bool(event.item.get("name")) or str(event.item.get("type")).endswith("_call")
    return event.type.endswith(".delta") and bool(event.delta)


DIALECT = Dialect(
    api="responses",
    provider="openai",
    urls=(
        clouds.azure_deployment("/responses"),
        Url(
            ("/responses", "/responses/compact"),
            re.compile("/responses(?:/compact)?$"),
            _is_request,
        ),
    ),
    model_field="model",
    stream_field="stream",
    workspace_header=openai_common.WORKSPACE_HEADER,
    request=RequestFormat(
        vocabulary=typed_blocks.VOCABULARY,
        traits=Traits(keeps_history=True, longest_hours=12),
        head=(
            typed_blocks.TOOLS,
            HeadField("instructions", lambda text: [*content_parts("", text, SYSTEM)]),
        ),
        messages_field="input",
        parts=_parts,
        merges_messages=False,
        text_message=lambda text: {"role": "user", "content": text},
        leading_system=typed_blocks.LEADING_SYSTEM,
        settings=_SETTINGS,
        option_fields=(*openai_common.OPTION_FIELDS, *_OTHER_FIELDS),
        options=_options,
        resemblance=_resemblance,
        place_arguments=_place_arguments,
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("output",),
        wrapper_field="response",
        is_token=_is_token,
        fold=_fold,
        wanted=(b'"usage"', b'"error"'),
        last_event=b'"response.completed"',
        is_last=typed_blocks.has_type("response.completed"),
        last_repeats_all=True,
        text_delta=re.compile(rb'output_text\.delta"[^\n]*?"delta": ?' + typed_blocks.TEXT_VALUE),
        call_id=re.compile(rb'"call_id": ?"([^"]+)"'),
    ),
    batch_reply=openai_common.batch_reply_of("response"),
)
