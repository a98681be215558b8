"""Gemini's generateContent, on the Gemini API and on Vertex."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import ASSISTANT, CALL, RESULT, SYSTEM, TOOL, USER, Traits
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import gemini_common, genai_arguments
from otel_prefixcache.wire.blocks import Json, Part, Vocabulary
from otel_prefixcache.wire.dialect import (
    Dialect,
    HeadField,
    ReplyFormat,
    RequestFormat,
    SettingField,
    Unreadable,
    Url,
)
from otel_prefixcache.wire.spelling import camel_case
from otel_prefixcache.wire.typed_blocks import TEXT_VALUE
from otel_prefixcache.wire.values import error_type, model_of, text_of

_CREDENTIALS = ("headers", "authConfig", "apiKey", "apiAuth", "auth_config", "api_key", "api_auth")
_VOCABULARY = Vocabulary(
    kind_field=None,
    either_case=True,
    text_kinds=("text",),
    text_field="text",
    image_kinds=(),
    file_kinds=("inlineData", "inline_data", "fileData", "file_data"),
    marker_fields=(),
    marker_lifetime_field="",
    id_fields=("id",),
    name_field="name",
    nested_fields=("parts",),
    user_json=frozenset(
        {"args", "response", "parameters", "parametersJsonSchema"}
        | {"responseSchema", "responseJsonSchema"}
    ),
    credentials=_CREDENTIALS,
    # A signature stands for thoughts that leave the prompt at the next question, resent or not.
    unrendered=frozenset({"thoughtSignature", "thought", "partMetadata", *_CREDENTIALS}),
    public_fields=frozenset(
        {"text", "name", "id", "description", "parts", "inlineData", "fileData", "data"}
        | {"mimeType", "fileUri", "executableCode", "code", "codeExecutionResult", "output"}
    ),
)
_FORMS = {
    "functionCall": CALL,
    "function_call": CALL,
    "functionResponse": RESULT,
    "function_response": RESULT,
}
# Google documents no setting as part of the prefix, so none of these is held to be.
_SETTINGS = (
    SettingField("toolConfig", "maybe_settings", {}),
    SettingField("generationConfig.thinkingConfig", "maybe_settings", {}),
    SettingField("generationConfig.responseSchema", "maybe_settings"),
    SettingField("generationConfig.responseJsonSchema", "maybe_settings"),
    SettingField("generationConfig.mediaResolution", "maybe_settings"),
)
# Calls often have no id, or one that the client made up, so a reply is known by the function's
# name. Cut this short, the name cannot pass for a random id, which no other reply could have.
_NAME_CHARACTERS = 11
_NOTHING: Json = {}


def _each(path: str, value: Any) -> list[tuple[str, Any]]:
    """The API takes a lone object in place of a list of one."""
    if type(value) is list:
        return [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    return [(path, value)] if value else []


def _tool_parts(tools: Any) -> list[Part]:
    parts = []
    for path, tool in _each("", tools):
        for key, value in tool.items():
            if (kind := camel_case(key)) == "functionDeclarations":
                declared = _each(f"{path}.{key}", value)
                parts += [Part(at, each, TOOL, name=each.get("name")) for at, each in declared]
            elif value is not None:
                parts.append(Part(path, {key: value}, TOOL, name=kind))
    return parts


def _content_parts(content: Json, role: int) -> list[Part]:
    """Summaries of thoughts, and empty texts that only carry a signature, are not rendered."""
    parts = []
    for path, part in _each(".parts", content.get("parts")):
        if kind := next(filter(part.get, _FORMS), None):
            inner = part[kind]
            lead = inner.get("name", "")[:_NAME_CHARACTERS]
            owner = role if _FORMS[kind] == CALL else USER
            parts.append(
                Part(f"{path}.{kind}", inner, owner, _FORMS[kind], inner.get("id"), lead=lead)
            )
        elif not part.get("thought") and (
            part.get("text") or _VOCABULARY.canonical(part).keys() - {"text"}
        ):
            parts.append(Part(path, part, role))
    return parts


def _parts(content: Json) -> list[Part]:
    role = ASSISTANT if content.get("role") in ("model", "assistant") else USER
    return _content_parts(content, role) or [Part("", "", role)]


def _cache_parts(name: Any) -> list[Part]:
    """An explicit cache stands for the head. On Vertex its full name holds the project's."""
    return [Part("", name.rpartition("/")[2], SYSTEM, lead="cachedContent")] if name else []


def _options(fields: Json) -> Json:
    config = _VOCABULARY.canonical(fields.get("toolConfig") or _NOTHING)
    mode = config.get("functionCallingConfig", _NOTHING).get("mode")
    model = model_of(fields.get("model"))  # among the SDK's arguments, and seldom in a body
    return {"model": model and model.rpartition("/")[2], "forces_tool": mode in ("ANY", "any")}


class _Call(Struct, gc=False):
    name: str = ""


class _Part(Struct, rename="camel", gc=False):
    text: Any = None
    thought: Any = None
    function_call: _Call | None = None
    inline_data: _Call | None = None
    executable_code: _Call | None = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    content: _Content | None = None
    finish_reason: Any = None


class _Answer(Struct, rename="camel", gc=False):
    """A reply, or a chunk of its stream."""

    response_id: Any = None
    model_version: Any = None
    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    prompt_feedback: Any = None
    error: Any = None

    @property
    def parts(self) -> list[_Part]:
        content = self.candidates[0].content if self.candidates else None
        return (content and content.parts) or []

    @property
    def finished(self) -> bool:
        return all(candidate.finish_reason for candidate in self.candidates or ())


_decode = Decoder(_Answer).decode


def _apply(reply: Reply, answer: _Answer, *, final: bool) -> Reply:
    reply = replace(
        reply,
        id=text_of(answer.response_id) or reply.id,
        model=(model_of(answer.model_version) or "").removeprefix("models/") or reply.model,
        error=error_type(answer.error, gemini_common.ERROR_FIELDS) or reply.error,
    )
    counts = answer.usage_metadata or _NOTHING
    cached = counts.get("cachedContentTokenCount")
    if not (final or cached):
        return reply  # an early chunk may lack the count of what was read
    return gemini_common.with_usage(
        reply,
        prompt=counts.get("promptTokenCount"),
        cached=cached,
        output=counts.get("candidatesTokenCount"),
        thoughts=counts.get("thoughtsTokenCount"),
        tools=counts.get("toolUsePromptTokenCount"),
        tier=counts.get("serviceTier") or counts.get("trafficType"),
    )


def _reply(body: bytes) -> Reply:
    answer = _decode(body)
    if not (answer.candidates or answer.usage_metadata or answer.prompt_feedback or answer.error):
        raise Unreadable("not a generateContent reply")
    parts = answer.parts
    calls = (part.function_call.name for part in parts if part.function_call)
    reply = Reply(
        lead=next(filter(None, (text_of(part.text) for part in parts if not part.thought)), ""),
        call_id=next(calls, "")[:_NAME_CHARACTERS] or None,
    )
    return _apply(reply, answer, final=True)


def _fold(reply: Reply, data: bytes) -> Reply:
    answer = _decode(data)
    return _apply(reply, answer, final=answer.finished)


def _is_token(data: bytes) -> bool:
    parts = _decode(data).parts
    return any(p.text or p.function_call or p.inline_data or p.executable_code for p in parts)


def _is_last(data: bytes) -> bool:
    answer = _decode(data)
    counted = "promptTokenCount" in (answer.usage_metadata or _NOTHING)
    return bool(answer.candidates) and answer.finished and counted


DIALECT = Dialect(
    api="generate_content",
    provider=gemini_common.PROVIDER,
    urls=(
        Url(
            ("enerateContent",),
            re.compile(
                r"/(?:models/(?P<model>[^/]+)|(?P<scope>(?:tunedModels|endpoints)/[^/]+))"
                r":(?:g|(?P<stream>streamG))enerateContent$"
            ),
        ),
    ),
    request=RequestFormat(
        vocabulary=_VOCABULARY,
        traits=Traits(),
        head=(
            HeadField("tools", _tool_parts),
            HeadField("systemInstruction", lambda value: _content_parts(value or {}, SYSTEM)),
            HeadField("cachedContent", _cache_parts, names_cache=True),
        ),
        messages_field="contents",
        parts=_parts,
        merges_messages=True,
        takes_lone_message=True,
        settings=_SETTINGS,
        option_fields=("model",),
        options=_options,
        resemblance=lambda body: 4 * ("contents" in body),
        place_arguments=genai_arguments.place_arguments,
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("candidates",),
        is_token=_is_token,
        fold=_fold,
        wanted=(b'"usageMetadata"', b'"error"'),
        last_event=b'"finishReason"',
        is_last=_is_last,
        text_delta=re.compile(rb'"text": ?' + TEXT_VALUE + rb'(?!,\s*"thought": ?true)'),
        call_id=re.compile(
            rb'"functionCall": ?\{\s*(?:"id": ?"[^"]*",\s*)?"name": ?"([^"]{1,%d})'
            % _NAME_CHARACTERS
        ),
    ),
)
