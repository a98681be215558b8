"""Bedrock Converse, and Nova's own body under InvokeModel, which is much the same."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otel_prefixcache.model.prompt import CALL, OTHER, RESULT, SYSTEM, THINKING, TOOL, Traits
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire import clouds
from otel_prefixcache.wire.blocks import Json, Marker, Part, Vocabulary, decode
from otel_prefixcache.wire.dialect import (
    MALFORMED,
    Dialect,
    HeadField,
    RawFields,
    ReplyFormat,
    RequestFormat,
    SettingField,
    Unreadable,
    Url,
)
from otel_prefixcache.wire.typed_blocks import TEXT_VALUE, has_messages, role_of
from otel_prefixcache.wire.values import count, error_type, label, model_of, objects, text_of

_VOCABULARY = Vocabulary(
    kind_field=None,
    text_kinds=("text",),
    text_field="text",
    text_extras=("signature",),
    image_kinds=("image",),
    file_kinds=("document", "video", "audio"),
    marker_fields=("cachePoint",),
    marker_lifetime_field="ttl",
    id_fields=("toolUseId",),
    name_field="name",
    nested_fields=("content",),
    user_json=frozenset({"input", "json", "schema", "promptVariables"}),
    unrendered=frozenset({"cachePoint"}),
    public_fields=frozenset(
        {"text", "name", "description", "inputSchema", "strict", "toolUseId", "content", "status"}
        | {"image", "document", "video", "audio", "format", "source", "bytes", "s3Location", "uri"}
        | {"context", "citations", "citationsContent", "guardContent", "reasoningText"}
        | {"signature", "redactedContent", "type"}
    ),
)
_FORMS = {"toolUse": CALL, "toolResult": RESULT, "reasoningContent": THINKING}
_TOOL_CHOICE = "toolConfig.toolChoice"
_SETTINGS = (
    SettingField(_TOOL_CHOICE, "history", {"auto": {}}),
    SettingField("outputConfig", "history", {}),
    SettingField("promptVariables", "history", {}),
    # These reach the model under its maker's own names.
    SettingField("additionalModelRequestFields.speed", "system", "standard"),
    SettingField("additionalModelRequestFields.thinking", "history", {"type": "disabled"}),
    SettingField("additionalModelRequestFields.tool_choice", "history", {"type": "auto"}),
    SettingField("additionalModelRequestFields.anthropic_beta", "history", []),
    SettingField("additionalModelRequestFields.output_config", "history", {}),
    SettingField("additionalModelRequestFields.reasoning_config", "history"),
    SettingField("additionalModelRequestFields.reasoningConfig", "history"),
    SettingField("additionalModelRequestFields.reasoning_effort", "history"),
    SettingField("additionalModelRequestFields.context_management", "maybe_settings"),
    SettingField("performanceConfig.latency", "maybe_settings", "standard"),
    SettingField("serviceTier.type", "maybe_settings", "default"),
)
_OWN_FIELDS = {"toolConfig", "inferenceConfig", "schemaVersion", "additionalModelRequestFields"}
_LIFETIMES = {"5m": 300.0, "1h": 3600.0}
_NOTHING: Json = {}


def _with_marker(block: Json, part: Part) -> list[Part | Marker]:
    """A cache point is a block of its own. In Nova's own body it is a field of one."""
    if "cachePoint" not in block:
        return [part]
    marker = Marker(_VOCABULARY.mark_of(block))
    return [marker] if len(block) == 1 else [part, marker]


def _tool_parts(tool: Json) -> list[Part | Marker]:
    kind = next((key for key in tool if key != "cachePoint"), None)
    spec = tool[kind] if kind else _NOTHING
    path = f".{kind}" if kind in ("toolSpec", "systemTool") else ""
    return _with_marker(tool, Part(path, spec, TOOL, name=spec.get("name")))


def _blocks(path: str, blocks: list[Json], role: int) -> list[Part | Marker]:
    found: list[Part | Marker] = []
    for index, block in enumerate(blocks):
        part = Part(f"{path}[{index}]", block, role, OTHER)
        if kind := next(filter(block.get, _FORMS), None):
            inner = block[kind]
            part = Part(f"{part.path}.{kind}", inner, role, _FORMS[kind], inner.get("toolUseId"))
        found += _with_marker(block, part)
    return found


def _parts(message: Json) -> list[Part | Marker]:
    role = role_of(message)
    found = _blocks(".content", message.get("content") or [], role)
    return found if any(type(each) is Part for each in found) else [*found, Part("", "", role)]


def _options(fields: Json) -> Json:
    choice = fields.get(_TOOL_CHOICE)
    return {
        "model": model_of(fields.get("modelId")),  # only among boto3's arguments
        "forces_tool": bool(choice) and "auto" not in (choice or ()),
    }


def _resemblance(body: Json) -> int:
    """Only here do a message's blocks have no type."""
    if "messages" not in body:
        return 0
    blocks = (block for turn in objects(body["messages"]) for block in objects(turn.get("content")))
    first = next(blocks, None)
    return 4 if body.keys() & _OWN_FIELDS or (first and "type" not in first) else 0


def _is_nova_request(fields: RawFields) -> bool:
    if not has_messages(fields):
        return False
    if fields.keys() & _OWN_FIELDS:
        return True
    try:
        return bool(_resemblance({"messages": decode(fields["messages"])}))
    except MALFORMED:
        return False


def _place_arguments(body: Json) -> None:
    """boto3's `invoke_model` takes the model's own body, as JSON."""
    if "modelId" in body and isinstance(body.get("body"), str | bytes):
        model, inner = body["modelId"], decode(body["body"])
        body.clear()
        body.update(inner, model=model, modelId=model)


class _Call(Struct, rename="camel", gc=False):
    tool_use_id: Any = None


class _Block(Struct, rename="camel", gc=False):
    text: Any = None
    tool_use: _Call | None = None
    tool_result: _Call | None = None
    reasoning_content: _Call | None = None


class _Message(Struct, gc=False):
    content: list[_Block] | None = None


class _Output(Struct, gc=False):
    message: _Message | None = None


class _Answer(Struct, rename="camel", gc=False):
    """A reply, or an event of its stream."""

    output: _Output | None = None
    usage: Json | None = None
    service_tier: Json | None = None
    performance_config: Json | None = None
    metadata: "_Answer | None" = None
    error: Any = None


_decode = Decoder(_Answer).decode


def _with_usage(reply: Reply, answer: _Answer) -> Reply:
    """The input count leaves out cached tokens."""
    counts = answer.usage or _NOTHING
    uncached = count(counts.get("inputTokens"))
    if uncached is None:
        return reply
    read = count(counts.get("cacheReadInputTokens"), counts.get("cacheReadInputTokenCount"))
    written = count(counts.get("cacheWriteInputTokens"), counts.get("cacheWriteInputTokenCount"))
    if read is not None or written is not None:
        read, written = read or 0, written or 0
    details = objects(counts.get("cacheDetails"))
    bought = {each.get("ttl"): count(each.get("inputTokens")) for each in details}
    tier = (answer.service_tier or _NOTHING).get("type")
    if (answer.performance_config or _NOTHING).get("latency") == "optimized":
        tier = "optimized"
    usage = Usage(
        uncached + (read or 0) + (written or 0),
        read,
        written,
        count(counts.get("outputTokens")),
        min(bought.get("1h") or 0, written or 0),
        None if tier == "default" else label(tier),
    )
    # Longer lifetimes come first in a prompt, so any short write is its last.
    lifetime = next((seconds for ttl, seconds in _LIFETIMES.items() if bought.get(ttl)), None)
    return replace(reply, usage=usage, lifetime=lifetime)


def _reply(body: bytes) -> Reply:
    answer = _decode(body)
    if answer.output is None and not answer.usage:
        raise Unreadable("not a Converse reply")
    message = answer.output and answer.output.message
    blocks = (message and message.content) or ()
    reply = Reply(
        lead=next(filter(None, (text_of(block.text) for block in blocks)), ""),
        call_id=next((text_of(b.tool_use.tool_use_id) for b in blocks if b.tool_use), None),
        reasoned=any(block.reasoning_content for block in blocks),
        summed=any(block.tool_result for block in blocks),  # Bedrock ran a tool between passes
    )
    return _with_usage(reply, answer)


def _fold(reply: Reply, data: bytes) -> Reply:
    event = _decode(data)
    if event.error:
        return replace(reply, error=error_type(event.error))
    return _with_usage(reply, event.metadata) if event.metadata else reply


def _is_token(data: bytes) -> bool:
    event = decode(data)
    body = event.get("contentBlockDelta") or event.get("contentBlockStart") or _NOTHING
    return any((body.get("delta") or body.get("start") or _NOTHING).values())


DIALECT = Dialect(
    api="converse",
    provider=clouds.BEDROCK,
    urls=(
        Url(
            ("/converse", "/converse-stream"),
            re.compile(clouds.BEDROCK_MODEL + "/converse(?P<stream>-stream)?$"),
        ),
        clouds.invoke_model(_is_nova_request),
    ),
    request=RequestFormat(
        vocabulary=_VOCABULARY,
        # No gateway is known to count reads twice here, so `counts_reads_apart` is not needed.
        traits=Traits(counts_up_to_marker=True, images_are_a_setting=True),
        head=(
            HeadField("toolConfig.tools", _tool_parts, itemwise=True),
            HeadField("system", lambda blocks: _blocks("", blocks or [], SYSTEM)),
        ),
        opened_fields=("toolConfig",),
        messages_field="messages",
        parts=_parts,
        merges_messages=True,
        closing_marker=re.compile(rb', ?\{"cachePoint": ?\{[^{}]*\}\}(?=\]\}$)'),
        settings=_SETTINGS,
        option_fields=("modelId",),
        options=_options,
        resemblance=_resemblance,
        place_arguments=_place_arguments,
    ),
    reply=ReplyFormat(
        whole=_reply,
        output_fields=("output",),
        is_token=_is_token,
        fold=_fold,
        wanted=(b'"usage"', b'"error"'),
        last_event=b"metadata",
        is_last=lambda data: _decode(data).metadata is not None,
        text_delta=re.compile(rb'"delta": ?\{"text": ?' + TEXT_VALUE),
        call_id=re.compile(rb'"toolUseId": ?"([^"]+)"'),
        reasoning_delta=re.compile(rb'"reasoningContent"'),
    ),
)
