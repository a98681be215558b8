"""OpenAI Responses."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import ASSISTANT, CALL, COMPACTION, OTHER, RESULT, THINKING, USER
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.dialect import (
    ROLES,
    Dialect,
    Json,
    Part,
    Unreadable,
    content_parts,
    count,
    error_type,
    label,
    pick,
    text_of,
)
from otel_prefixcache.wire.openai_common import (
    CACHE_FIELDS,
    HINTS,
    cache_options,
    read_usage,
)

_SETTINGS = {
    "prompt": None,
    "parallel_tool_calls": True,
    "text.format": {"type": "text"},
    "text.verbosity": "medium",
    "reasoning.effort": None,
}
_HINTS = HINTS | {"reasoning.context": "auto", "reasoning.mode": "standard"}
# The server runs these between passes over the prompt, and sums the passes' tokens.
# A reply holds a tool's output only if the server ran the tool.
_HOSTED = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call"),
    *("image_generation_call", "_output"),
)
_OTHER_FIELDS = ("previous_response_id", "conversation", "background_options")


def _options(fields: Json) -> Json:
    conversation = fields.get("conversation")
    if type(conversation) is dict:
        conversation = conversation.get("id")
    return {
        "settings": pick(fields, _SETTINGS),
        "hints": pick(fields, _HINTS),
        "continues": text_of(fields.get("previous_response_id")),
        "conversation": text_of(conversation),
        "window": text_of((fields.get("background_options") or {}).get("completion_window")),
        **cache_options(fields),
    }


def _parts(item: Json) -> list[Part]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        return content_parts(".content", item.get("content"), ROLES.get(item["role"], USER))
    if call_id := item.get("call_id"):
        item.pop("id", None)  # the call id is rendered, and the item's own is not
        if kind.endswith("_output"):
            return [("", item, USER, RESULT, call_id)]
        return [("", item, ASSISTANT, CALL, call_id)]
    if kind == "compaction":
        return [("", item, ASSISTANT, COMPACTION, item.get("id"))]
    if kind.endswith("_call") or kind in ("reasoning", "item_reference"):
        return [("", item, ASSISTANT, THINKING if kind == "reasoning" else OTHER, item.get("id"))]
    return [("", item, ROLES.get(item.get("role", ""), USER), OTHER, None)]


class _Text(Struct, gc=False):
    text: Any = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: Any = None
    id: Any = None
    call_id: Any = None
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
    error: Any = None
    response: "_Response | None" = None


_decode = Decoder(_Response).decode


def _whole(response: _Response) -> Reply:
    lead, call_id, summed, compacted = "", None, False, False
    for item in response.output or ():
        if item.role == "assistant" and type(item.content) is list and item.content:
            lead = lead or text_of(item.content[0].text) or ""
        call_id = call_id or text_of(item.call_id)
        summed = summed or (item.type or "").endswith(_HOSTED)
        if item.type == "compaction":
            call_id, compacted = text_of(item.id), True
    pending = response.status in ("queued", "in_progress")
    usage = None if pending else read_usage(response.usage, response.timings, response.service_tier)
    diagnostics = response.prompt_cache_diagnostics or {}
    return Reply(
        id=text_of(response.id),
        model=text_of(response.model),
        usage=usage,
        summed=summed,
        lead=lead,
        call_id=call_id,
        server_edit="compaction" if compacted else None,
        provider_reason=label(diagnostics.get("reason") or diagnostics.get("type")),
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
    messages_field="input",
    system_field="instructions",
    option_fields=(*_SETTINGS, *_HINTS, *CACHE_FIELDS, *_OTHER_FIELDS),
    options=_options,
    parts=_parts,
    merges_messages=False,
    reply=_reply,
    is_token=_is_token,
    fold=_fold,
    wanted=(b'"usage"', b'"error"'),
    last_event=b'"response.completed"',
)
