"""OpenAI Chat Completions."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import (
    ASSISTANT,
    CALL,
    OTHER,
    RESULT,
    THINKING,
    UNMARKED,
    USER,
    Traits,
)
from otel_prefixcache.model.reply import Reply, Served
from otel_prefixcache.wire import clouds, openai_common, typed_blocks
from otel_prefixcache.wire.blocks import Json, Part, decode
from otel_prefixcache.wire.dialect import (
    Dialect,
    ReplyFormat,
    RequestFormat,
    SettingField,
    Unreadable,
    Url,
    UsageRequest,
)
from otel_prefixcache.wire.openai_common import read_usage
from otel_prefixcache.wire.typed_blocks import (
    content_parts,
    has_messages,
    role_of,
    routed_to,
    whole_message,
)
from otel_prefixcache.wire.values import error_type, label, model_of, text_of

_SETTINGS = (
    SettingField("functions", "history", []),
    SettingField("response_format", "history", {"type": "text"}),
    SettingField("reasoning_effort", "history"),
    SettingField("verbosity", "history", "medium"),
    # Compatible servers' own spellings.
    SettingField("reasoning", "history"),
    SettingField("thinking", "history"),
    SettingField("chat_template_kwargs", "history", {}),
    *openai_common.SETTINGS,
)
_TIER = "service_tier"
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_BEFORE_CONTENT = ("name", *_REASONING, "refusal", "audio", "function_call")
_GENERATED = ("content", "tool_calls", "function_call", "refusal", "audio", *_REASONING)


def _parts(message: Json) -> list[Part]:
    if message["role"] in ("tool", "function"):
        return [Part("", message, USER, RESULT, message.get("tool_call_id"))]
    role, said = role_of(message), message.get("content")
    if len(message) == 2 and type(said) is str and said:  # as most are
        return [Part(".content", said, role)]
    content, parts = content_parts(".content", said, role), []
    for key in filter(message.get, _BEFORE_CONTENT):
        parts.append(Part(f".{key}", message[key], role, THINKING if key in _REASONING else OTHER))
    parts += content
    for index, call in enumerate(message.get("tool_calls") or ()):
        parts.append(Part(f".tool_calls[{index}]", call, role, CALL, call.get("id")))
    parts = whole_message(message, parts)
    if role == ASSISTANT and not content:
        parts[-1].mark = UNMARKED  # gateways move a message's marker to its content, or drop it
    return parts


class _Call(Struct, gc=False):
    id: Any = None


class _Message(Struct, gc=False):
    content: Any = None
    tool_calls: list[_Call] | None = None
    reasoning_content: Any = None
    reasoning: Any = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    usage: Json | None = None  # Moonshot's place for it
    error: Any = None


class _Completion(Struct, gc=False):
    """A reply, or a chunk of its stream."""

    id: Any = None
    model: Any = None
    choices: list[_Choice] | None = None
    usage: Json | None = None
    timings: Json | None = None
    x_groq: Json | None = None
    service_tier: Any = None
    provider: Any = None
    error: Any = None


_decode = Decoder(_Completion).decode
_NO_CHOICE, _NO_MESSAGE, _NO_REPLY = _Choice(), _Message(), Reply()


def _apply(reply: Reply, completion: _Completion) -> Reply:
    choice = completion.choices[0] if completion.choices else _NO_CHOICE
    message = choice.message or _NO_MESSAGE
    counts = completion.usage or choice.usage or (completion.x_groq or {}).get("usage")
    # A stream may give these in its first chunk only.
    served = {each.path: each for each in (*reply.served, *routed_to(completion.provider))}
    if tier := label(completion.service_tier):
        served[_TIER] = Served(_TIER, tier, "settings_changed")
    tier = served[_TIER].value if _TIER in served else None
    return replace(
        reply,
        id=text_of(completion.id) or reply.id,
        model=model_of(completion.model) or reply.model,
        usage=read_usage(counts, completion.timings, tier) or reply.usage,
        lead=text_of(message.content) or "",
        call_id=text_of(message.tool_calls[0].id) if message.tool_calls else None,
        reasoned=bool(message.reasoning_content or message.reasoning),
        served=tuple(served.values()),
        error=error_type(completion.error or choice.error) or reply.error,
    )


def _reply(body: bytes) -> Reply:
    completion = _decode(body)
    if completion.choices is None and not (completion.usage or completion.error):
        raise Unreadable("not a completion")
    return _apply(_NO_REPLY, completion)


def _is_token(data: bytes) -> bool:
    event = decode(data)
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
    return any(any(map(delta.get, _GENERATED)) for delta in deltas)


def _ask_for_usage(fields: Mapping[str, Any]) -> Json | None:
    given = fields.get("stream_options") or {}
    return (
        None if given.get("include_usage") else {"stream_options": {**given, "include_usage": True}}
    )


def _is_usage_chunk(data: bytes) -> bool:
    if b'"prompt_' not in data:
        return False
    completion = _decode(data)
    return bool(completion.usage) and not completion.choices


DIALECT = Dialect(
    api="chat",
    provider="openai",
    urls=(
        clouds.azure_deployment("/chat/completions"),
        Url(("/chat/completions",), re.compile("/chat/completions$")),
        clouds.invoke_model(has_messages),
        clouds.raw_predict("(?!anthropic/)[^/]+", has_messages),
    ),
    model_field="model",
    stream_field="stream",
    workspace_header=openai_common.WORKSPACE_HEADER,
    request=RequestFormat(
        vocabulary=typed_blocks.VOCABULARY,
        traits=Traits(),
        head=(typed_blocks.TOOLS,),
        messages_field="messages",
        parts=_parts,
        merges_messages=False,
        leading_system=typed_blocks.LEADING_SYSTEM,
        settings=_SETTINGS,
        option_fields=openai_common.OPTION_FIELDS,
        options=openai_common.shared_options,
        resemblance=lambda body: 2 * ("messages" in body),
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("choices",),
        is_token=_is_token,
        fold=lambda reply, data: _apply(reply, _decode(data)),
        wanted=(b'"prompt_', b'"error"'),
        last_event=b"[DONE]",
        is_last=b"[DONE]".__eq__,
        text_delta=re.compile(rb'"content": ?' + typed_blocks.TEXT_VALUE),
        # It starts at a character that a chunk seldom holds, which makes the search quick.
        call_id=re.compile(rb'_calls"(?<="tool_calls"): ?\[\{(?:"index": ?0, ?)?"id": ?"([^"]+)"'),
        reasoning_delta=re.compile(rb'"reasoning(?:_content)?": ?"[^"]'),
    ),
    batch_reply=openai_common.batch_reply_of("chat.completion"),
    usage_request=UsageRequest(
        fields=_ask_for_usage,
        is_answer=_is_usage_chunk,
    ),
)
