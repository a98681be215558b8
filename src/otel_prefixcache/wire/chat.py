"""OpenAI Chat Completions."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import CALL, OTHER, RESULT, THINKING, USER
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.dialect import (
    ROLES,
    Dialect,
    Json,
    Part,
    Unreadable,
    content_parts,
    decode,
    error_type,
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
    "functions": [],
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "reasoning_effort": None,
    "verbosity": "medium",
    # Compatible servers' own spellings.
    "reasoning": None,
    "thinking": None,
    "chat_template_kwargs": {},
}
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_GENERATED = ("content", "tool_calls", "function_call", "refusal", "audio", *_REASONING)


def _options(fields: Json) -> Json:
    return {
        "settings": pick(fields, _SETTINGS),
        "hints": pick(fields, HINTS),
        **cache_options(fields),
    }


def _parts(message: Json) -> list[Part]:
    if message["role"] in ("tool", "function"):
        return [("", message, USER, RESULT, message.get("tool_call_id"))]
    role = ROLES.get(message["role"], USER)
    parts = content_parts(".content", message.get("content"), role)
    if len(message) > 2 or not parts:
        before: list[Part] = [
            (f".{key}", message[key], role, THINKING if key in _REASONING else OTHER, None)
            for key in ("name", *_REASONING, "refusal", "audio", "function_call")
            if message.get(key)
        ]
        calls: list[Part] = [
            (f".tool_calls[{i}]", call, role, CALL, call.get("id"))
            for i, call in enumerate(message.get("tool_calls") or ())
        ]
        return before + parts + calls
    return parts


class _Call(Struct, gc=False):
    id: Any = None


class _Message(Struct, gc=False):
    content: Any = None
    tool_calls: list[_Call] | None = None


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
    error: Any = None


_decode = Decoder(_Completion).decode
_NO_CHOICE, _NO_MESSAGE, _NO_REPLY = _Choice(), _Message(), Reply()


def _apply(reply: Reply, completion: _Completion) -> Reply:
    choice = completion.choices[0] if completion.choices else _NO_CHOICE
    message = choice.message or _NO_MESSAGE
    counts = completion.usage or choice.usage or (completion.x_groq or {}).get("usage")
    return replace(
        reply,
        id=text_of(completion.id) or reply.id,
        model=text_of(completion.model) or reply.model,
        usage=read_usage(counts, completion.timings, completion.service_tier) or reply.usage,
        lead=text_of(message.content) or "",
        call_id=text_of(message.tool_calls[0].id) if message.tool_calls else None,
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


def is_usage_chunk(data: bytes) -> bool:
    """Whether this is the chunk that `stream_options.include_usage` adds."""
    completion = _decode(data)
    return bool(completion.usage) and not completion.choices


DIALECT = Dialect(
    api="chat",
    messages_field="messages",
    system_field=None,
    option_fields=(*_SETTINGS, *HINTS, *CACHE_FIELDS),
    options=_options,
    parts=_parts,
    merges_messages=False,
    reply=_reply,
    is_token=_is_token,
    fold=lambda reply, data: _apply(reply, _decode(data)),
    wanted=(b'"prompt_', b'"error"'),
    text_delta=re.compile(rb'"content": ?("[^"\\]*(?:\\.[^"\\]*)*")'),
    call_id=re.compile(rb'"tool_calls": ?\[\{(?:"index": ?0, ?)?"id": ?"([^"]+)"'),
    last_event=b"[DONE]",
)
