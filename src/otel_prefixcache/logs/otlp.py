"""Spans as OTLP JSON: what `--save` writes, and the Collector's file exporter too."""

import math
import secrets
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from otel_prefixcache.engine.diff.changes import common_prefix
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.breaks import Break, Change, Excerpt, Layer
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import (
    Basis,
    Cost,
    Outcome,
    Pattern,
    Remedy,
    SourceKind,
    SourceLine,
    Task,
    TaskResult,
    Turn,
    Verdict,
)
from otel_prefixcache.telemetry import attributes, names

Count = Annotated[int, Meta(ge=0, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
_Nanoseconds = Annotated[int, Meta(ge=0)]
_INTERNAL, _CLIENT = 1, 3
# Only `run --save` writes these, on a span of their own.
_GAPS_SPAN, _LOST_CALLS, _UNSEEN = (
    "prefixcache.run",
    "prefixcache.run.lost_calls",
    "prefixcache.run.unseen",
)
# And these on a call's span. The remedies are JSON, and hold counts but no hash of any block.
_FRAMEWORK, _REMEDIES = "prefixcache.run.framework", "prefixcache.run.remedies"
_ONLY_OURS = {names.SESSION_ID, names.TOKENS_INPUT, names.TASK_RESULT, _LOST_CALLS}
_server = lru_cache(maxsize=64)(Server)  # one object for all the spans that name it


class Gaps(Struct, frozen=True):
    """What a saved run is known to lack."""

    lost_calls: int
    unseen: tuple[str, ...]


class _Array(Struct, gc=False):
    values: "list[_Value]" = []


class _Value(Struct, rename="camel", omit_defaults=True, gc=False):
    string_value: str | None = None
    int_value: str | int | None = None  # a string by the specification; some writers send a number
    double_value: float | str | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None

    def plain(self) -> object:
        if self.string_value is not None:
            return self.string_value
        if self.int_value is not None:
            return self.int_value
        if self.double_value is not None:
            return self.double_value if math.isfinite(float(self.double_value)) else None
        if self.array_value is not None:
            return [value.plain() for value in self.array_value.values]
        return self.bool_value


class _Attribute(Struct, gc=False):
    key: str
    value: _Value = field(default_factory=_Value)


class _Span(Struct, rename="camel", gc=False):
    trace_id: str = ""
    span_id: str = ""
    start_time_unix_nano: _Nanoseconds = 0
    end_time_unix_nano: _Nanoseconds = 0
    attributes: list[_Attribute] = []


class _Scope(Struct, frozen=True):
    name: str | None = None


class _ScopeSpans(Struct):
    scope: _Scope = _Scope()
    spans: list[_Span] = []


class _ResourceSpans(Struct, rename="camel"):
    scope_spans: list[_ScopeSpans] = []


class _Export(Struct, rename="camel"):
    resource_spans: list[_ResourceSpans]


class _Fields(Struct, gc=False):
    """The attributes that a report reads, with their types checked."""

    provider: str = field(default="unknown", name=names.PROVIDER)
    model: str | None = field(default=None, name=names.REQUEST_MODEL)
    reply_model: str | None = field(default=None, name=names.RESPONSE_MODEL)
    reply_id: str | None = field(default=None, name=names.RESPONSE_ID)
    conversation_id: str | None = field(default=None, name=names.CONVERSATION_ID)
    error: str | None = field(default=None, name=names.ERROR_TYPE)
    session_id: str | None = field(default=None, name=names.SESSION_ID)
    turn: Count = field(default=1, name=names.TURN)
    ttft: Amount | None = field(default=None, name=names.TTFT)
    input: Count | None = field(default=None, name=names.TOKENS_INPUT)
    cache_read: Count | None = field(default=None, name=names.TOKENS_CACHE_READ)
    cache_creation: Count | None = field(default=None, name=names.TOKENS_CACHE_CREATION)
    cache_creation_long: Count = field(default=0, name=names.TOKENS_CACHE_CREATION_LONG)
    tier: str | None = field(default=None, name=names.SERVICE_TIER)
    output: Count | None = field(default=None, name=names.TOKENS_OUTPUT)
    missed: Count | None = field(default=None, name=names.TOKENS_MISSED)
    outcome: Outcome = field(default="unreported", name=names.OUTCOME)
    pattern: Pattern = field(default="undetermined", name=names.PATTERN)
    basis: Basis | None = field(default=None, name=names.BASIS)
    also: tuple[str, ...] = field(default=(), name=names.MISS_ALSO)
    cause: str | None = field(default=None, name=names.MISS_CAUSE)
    layer: Layer | None = field(default=None, name=names.MISS_LAYER)
    change: Change | None = field(default=None, name=names.MISS_CHANGE)
    path: str | None = field(default=None, name=names.MISS_PATH)
    offset: Count | None = field(default=None, name=names.MISS_OFFSET)
    gap: float | None = field(default=None, name=names.MISS_GAP)
    lifetime: Amount | None = field(default=None, name=names.MISS_LIFETIME)
    before: str | None = field(default=None, name=names.MISS_EXCERPT_BEFORE)
    after: str | None = field(default=None, name=names.MISS_EXCERPT_AFTER)
    provider_reason: str | None = field(default=None, name=names.PROVIDER_MISS_REASON)
    provider_missed: Count | None = field(default=None, name=names.PROVIDER_MISSED_TOKENS)
    usd: Amount | None = field(default=None, name=names.COST)
    wasted_usd: Amount | None = field(default=None, name=names.COST_WASTED)
    batch: bool = field(default=False, name=names.BATCH)
    calls: Annotated[int, Meta(ge=1, le=10**15)] = field(default=1, name=names.BATCH_RESULTS)
    lost_calls: Count | None = field(default=None, name=_LOST_CALLS)
    unseen: tuple[str, ...] = field(default=(), name=_UNSEEN)
    task_result: TaskResult | None = field(default=None, name=names.TASK_RESULT)
    source_kind: SourceKind = field(default="call", name=names.SOURCE_KIND)
    source_file: str | None = field(default=None, name=names.SOURCE_FILE)
    source_line: Count = field(default=0, name=names.SOURCE_LINE)
    framework: str | None = field(default=None, name=_FRAMEWORK)
    remedies: str | None = field(default=None, name=_REMEDIES)


_decode = msgspec.json.Decoder(_Export, strict=False).decode
_decode_remedies = msgspec.json.Decoder(tuple[Remedy, ...]).decode


def read(text: str) -> Iterator[tuple[str | None, Turn | Task | Gaps]]:
    """Our spans in one export, each with an id that tells a resent copy."""
    for resource in _decode(text).resource_spans:
        for scoped in resource.scope_spans:
            ours = scoped.scope.name == names.SCOPE
            for span in scoped.spans:
                # A pipeline may drop or rename the scope.
                if ours or any(pair.key in _ONLY_OURS for pair in span.attributes):
                    yield (span.trace_id + span.span_id if span.span_id else None), _record(span)


def _record(span: _Span) -> Turn | Task | Gaps:
    values: dict[str, Any] = {pair.key: pair.value.plain() for pair in span.attributes}
    f = msgspec.convert(values, _Fields, strict=False)
    started, ended = span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9
    if f.task_result:
        return Task(f.conversation_id or "", f.task_result, ended)
    if f.lost_calls is not None:
        return Gaps(f.lost_calls, f.unseen)

    usage = miss = verdict = excerpt = source = None
    if f.input is not None:
        usage = Usage(
            f.input, f.cache_read, f.cache_creation, f.output, f.cache_creation_long, f.tier
        )
    if f.before is not None or f.after is not None:
        before, after = f.before or "", f.after or ""
        excerpt = Excerpt(before, after, common_prefix(before, after))
    if f.cause:
        miss = Break(f.cause, f.layer, f.change, f.path, f.offset, excerpt)
    if f.source_file is not None:
        source = SourceLine(f.source_kind, f.source_file, f.source_line)
    if f.session_id is not None:
        verdict = Verdict(
            session_id=f.session_id,
            turn=f.turn,
            outcome=f.outcome,
            pattern=f.pattern,
            basis=f.basis,
            miss=miss,
            also=tuple(map(Break, f.also)),
            missed=f.missed,
            gap=f.gap,
            lifetime=f.lifetime,
        )
    return Turn(
        server=_server(f.provider),
        model=f.model or f.reply_model,
        started=started or None,
        duration=ended - started if ended > started and not f.batch else None,
        ttft=f.ttft,
        batch=f.batch,
        calls=f.calls,
        conversation_id=f.conversation_id,
        error=f.error,
        reply=Reply(
            id=f.reply_id,
            model=f.reply_model,
            usage=usage,
            provider_reason=f.provider_reason,
            provider_missed=f.provider_missed,
        ),
        hashes={layer: str(values[key]) for layer, key in names.HASHES.items() if key in values},
        verdict=verdict,
        cost=None if f.usd is None else Cost(f.usd, f.wasted_usd or 0.0),
        source=source,
        framework=f.framework,
        remedies=_remedies(f.remedies) if f.remedies else (),
    )


def _remedies(text: str) -> tuple[Remedy, ...]:
    remedies = _decode_remedies(text)
    for usage in (each.usage for each in remedies if each.usage):
        counts = usage.input, usage.cache_read, usage.cache_creation, usage.output
        msgspec.convert((*counts, usage.cache_creation_long), list[Count | None])
    return remedies


def lines(recording: Recording, excerpts: bool) -> Iterator[bytes]:
    """A recording as a file that `read` takes back, one span to a line."""
    for turn in recording.calls:
        yield turn_line(turn, excerpts)
    yield from map(_task_line, recording.tasks)
    if recording.lost_calls or recording.unseen:
        values = {_LOST_CALLS: recording.lost_calls, _UNSEEN: recording.unseen}
        ended = max((turn.started or 0 for turn in recording.calls), default=0)
        yield _line(_GAPS_SPAN, _INTERNAL, ended, ended, values)


def turn_line(turn: Turn, excerpts: bool) -> bytes:
    values = dict(attributes.of_turn(turn, primary=True, excerpts=excerpts))
    if source := turn.source:
        values[names.SOURCE_KIND] = source.kind
        values[names.SOURCE_FILE] = source.file
        values[names.SOURCE_LINE] = source.line
    if turn.framework:
        values[_FRAMEWORK] = turn.framework
    if turn.remedies:
        remedies = [_shareable(remedy, excerpts) for remedy in turn.remedies]
        values[_REMEDIES] = msgspec.json.encode(remedies).decode()
    started = turn.started or 0
    ended = started + (turn.duration or 0)
    return _line(f"chat {turn.model or ''}".strip(), _CLIENT, started, ended, values)


def _shareable(remedy: Remedy, excerpts: bool) -> Remedy:
    found, source = remedy.found, remedy.source
    if found and not excerpts:
        found = replace(found, excerpt=None)
    return replace(remedy, found=found, source=source and replace(source, code=None))


def _task_line(task: Task) -> bytes:
    values = {names.CONVERSATION_ID: task.conversation_id, names.TASK_RESULT: task.result}
    return _line(names.TASK_SPAN, _INTERNAL, task.ended, task.ended, values)


def _line(name: str, kind: int, started: float, ended: float, values: dict[str, Any]) -> bytes:
    span = {
        "traceId": secrets.token_hex(16),
        "spanId": secrets.token_hex(8),
        "name": name,
        "kind": kind,
        "startTimeUnixNano": str(round(started * 1e9)),
        "endTimeUnixNano": str(round(ended * 1e9)),
        "attributes": [_Attribute(key, _typed(value)) for key, value in values.items()],
    }
    scoped = {"scope": _Scope(names.SCOPE), "spans": [span]}
    return msgspec.json.encode({"resourceSpans": [{"scopeSpans": [scoped]}]}) + b"\n"


def _typed(value: object) -> _Value:
    match value:
        case bool():
            return _Value(bool_value=value)
        case int():
            return _Value(int_value=str(value))
        case float():
            return _Value(double_value=value)
        case tuple() | list():
            return _Value(array_value=_Array([_typed(item) for item in value]))
    return _Value(string_value=str(value))
