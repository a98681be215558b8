"""Gemini's Interactions."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import ASSISTANT, CALL, RESULT, SYSTEM, THINKING, USER, Traits
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import gemini_common, typed_blocks
from otel_prefixcache.wire.blocks import Json, Part, encode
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
from otel_prefixcache.wire.typed_blocks import content_parts
from otel_prefixcache.wire.values import error_type, model_of, objects, text_of

_SHARED = typed_blocks.VOCABULARY
_VOCABULARY = replace(
    _SHARED,
    image_kinds=(),
    file_kinds=("image", "audio", "video", "document"),
    nested_fields=("result",),
    user_json=_SHARED.user_json | {"response_format"},
    unrendered=_SHARED.unrendered | {"signature"},
    public_fields=_SHARED.public_fields | {"result", "uri", "mime_type"},
)
_SETTINGS = (
    SettingField("generation_config.tool_choice", "maybe_settings", "auto"),
    SettingField("generation_config.thinking_level", "maybe_settings"),
    SettingField("response_format", "maybe_settings"),
)
_ROLES = {"user_input": USER, "user": USER, "model_output": ASSISTANT, "model": ASSISTANT}
_OWN_FIELDS = {"system_instruction", "generation_config", "previous_interaction_id", "agent"}
_OWN_STEPS = ("user_input", "model_output", "function_result", "thought", "text")
_LAST_EVENTS = ("interaction.completed", "interaction.complete")
_NOTHING: Json = {}


def _parts(item: Json) -> list[Part]:
    """An item is a step, a bare piece of the user's content, or a turn that holds several."""
    role = _ROLES.get(item.get("role") or item.get("type", ""))
    if role is None:
        return [_classified(Part("", item, USER))]
    parts = content_parts(".content", item.get("content"), role)
    return [*map(_classified, parts)] or [Part("", "", role)]


def _classified(part: Part) -> Part:
    step = part.value
    kind = step.get("type", "") if type(step) is dict else ""
    if kind == "thought":  # neither its summary nor its signature stays in the prompt
        return Part(part.path, "", ASSISTANT, THINKING)
    if kind.endswith("_call"):
        return Part(part.path, step, ASSISTANT, CALL, step.get("id"))
    if kind.endswith("_result"):
        role = USER if kind == "function_result" else ASSISTANT  # the server ran the others
        return Part(part.path, step, role, RESULT, step.get("call_id"))
    return part


def _options(fields: Json) -> Json:
    choice = (fields.get("generation_config") or _NOTHING).get("tool_choice")
    return {
        "model": model_of(fields.get("model") or fields.get("agent")),
        "forces_tool": b'"any"' in encode(choice),
        "continues": text_of(fields.get("previous_interaction_id")),
    }


def _resemblance(body: Json) -> int:
    """A bare question is likelier to be for Responses."""
    if "input" not in body or "messages" in body:
        return 0
    steps = objects(body["input"]) or objects([body["input"]])
    own = any(step.get("type") in _OWN_STEPS or step.get("role") == "model" for step in steps)
    return 4 if own or body.keys() & _OWN_FIELDS else 1


def _is_request(fields: RawFields) -> bool:
    return "input" in fields and ("model" in fields or "agent" in fields)


class _Step(Struct, gc=False):
    type: Any = None
    id: Any = None
    text: Any = None
    content: "list[_Step] | None" = None


class _Interaction(Struct, gc=False):
    """A reply, or an event of its stream."""

    id: Any = None
    model: Any = None
    status: Any = None
    steps: list[_Step] | None = None
    outputs: list[_Step] | None = None  # what earlier versions of the API have for steps
    usage: Json | None = None
    service_tier: Any = None
    error: Any = None
    event_type: Any = None
    interaction: "_Interaction | None" = None
    step: Json | None = None
    delta: Json | None = None


_decode = Decoder(_Interaction).decode


def _apply(reply: Reply, interaction: _Interaction) -> Reply:
    counts = interaction.usage or _NOTHING
    return gemini_common.with_usage(
        replace(
            reply,
            id=text_of(interaction.id) or reply.id,
            model=model_of(interaction.model) or reply.model,
            error=error_type(interaction.error, gemini_common.ERROR_FIELDS) or reply.error,
        ),
        prompt=counts.get("total_input_tokens"),
        cached=counts.get("total_cached_tokens"),
        output=counts.get("total_output_tokens"),
        thoughts=counts.get("total_thought_tokens"),
        tools=counts.get("total_tool_use_tokens"),
        tier=interaction.service_tier,
    )


def _reply(body: bytes) -> Reply:
    interaction = _decode(body)
    if not (interaction.status or interaction.usage or interaction.error):
        raise Unreadable("not an interaction")
    steps = interaction.steps or interaction.outputs or ()
    texts = (text_of(each.text) for step in steps for each in step.content or (step,))
    reply = Reply(
        lead=next(filter(None, texts), ""),
        call_id=next((text_of(step.id) for step in steps if step.type == "function_call"), None),
    )
    return _apply(reply, interaction)


def _fold(reply: Reply, data: bytes) -> Reply:
    event = _decode(data)
    return _apply(reply, event.interaction or event)


def _is_token(data: bytes) -> bool:
    event = _decode(data)
    body = event.delta or event.step or _NOTHING
    return any(map(body.get, ("text", "content", "arguments", "name", "data")))


DIALECT = Dialect(
    api="interactions",
    provider=gemini_common.PROVIDER,
    urls=(Url(("/interactions",), re.compile("/interactions$"), _is_request),),
    model_field="model",
    stream_field="stream",
    request=RequestFormat(
        vocabulary=_VOCABULARY,
        traits=Traits(keeps_history=True),
        head=(
            typed_blocks.TOOLS,
            HeadField("system_instruction", lambda text: content_parts("", text, SYSTEM)),
        ),
        messages_field="input",
        parts=_parts,
        merges_messages=True,
        text_message=lambda text: {"type": "user_input", "content": text},
        takes_lone_message=True,
        settings=_SETTINGS,
        option_fields=("model", "agent", "previous_interaction_id"),
        options=_options,
        resemblance=_resemblance,
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("steps", "outputs"),
        wrapper_field="interaction",
        is_token=_is_token,
        fold=_fold,
        wanted=(b'"usage"', b'"error"'),
        last_event=b'"interaction.complete',
        is_last=lambda data: _decode(data).event_type in _LAST_EVENTS,
        text_delta=re.compile(
            rb'"delta": ?\{(?:"type": ?"text", ?)?"text": ?' + typed_blocks.TEXT_VALUE
        ),
        call_id=re.compile(rb'"step": ?\{(?:"type": ?"function_call", ?)?"id": ?"([^"]+)"'),
    ),
)
