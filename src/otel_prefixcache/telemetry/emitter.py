"""Gives each turn and task its span, its share of the metrics, and its log line."""

import logging
from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from otel_prefixcache import __version__
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.turn import Task, Turn, Verdict
from otel_prefixcache.named_sessions import Session
from otel_prefixcache.settings import Settings, sdk_is_disabled
from otel_prefixcache.telemetry import attributes, observers
from otel_prefixcache.telemetry import names as n
from otel_prefixcache.telemetry.errors import InternalErrors
from otel_prefixcache.telemetry.metrics import is_placeholder, metrics_for
from otel_prefixcache.telemetry.tasks import TaskLedger

_log = logging.getLogger("otel_prefixcache")
_NO_PROVIDERS: Final = (
    "Model calls are being made, but nothing is exported, because no OpenTelemetry tracer or "
    "meter provider is set up. Install the distro extra (otel-prefixcache[distro]) and run under "
    "opentelemetry-instrument, or set up a TracerProvider and a MeterProvider in your program."
)


class CallSpan(Struct, kw_only=True):
    span: Span
    context: Context  # the caller's, with the span in it
    model: str | None  # as known at the start
    primary: bool  # false beside another recorder of the call, which then owns gen_ai.usage.*
    end: Callable[[int | None], None]  # takes nanoseconds since the epoch


class Emitter:
    def __init__(
        self,
        settings: Settings,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
    ) -> None:
        self._settings = settings
        self._given_providers = tracer_provider, meter_provider
        self._tracer = trace.get_tracer(n.SCOPE, __version__, tracer_provider)
        self._metrics = metrics_for(meter_provider)
        self.errors = InternalErrors(settings.strict, self._metrics.add_error)

    def reset(self, memory: int) -> None:
        """Start with no tasks, and keep their names within `memory` bytes."""
        self._tasks = TaskLedger(self._metrics, memory)

    def start(self, provider: str, model: str | None, parent: Context, alone: bool) -> CallSpan:
        mode = self._settings.genai_usage
        primary = alone if mode == "auto" else mode == "always"
        span = self._tracer.start_span(
            _span_name(model, primary),
            parent,
            SpanKind.CLIENT if primary else SpanKind.INTERNAL,
            attributes.at_start(provider, model, primary),
        )
        inside = trace.set_span_in_context(span, parent)
        return CallSpan(span=span, context=inside, model=model, primary=primary, end=span.end)

    def describe(self, started: CallSpan, turn: Turn, session: Session | None) -> None:
        """Put a turn on its span and in the metrics. The caller ends the span."""
        span = started.span
        if span.is_recording():
            described = attributes.at_end(turn, started.primary, self._settings.capture_excerpt)
            if turn.model and turn.model != started.model:
                described[n.REQUEST_MODEL] = turn.model
                span.update_name(_span_name(turn.model, started.primary))
            span.set_attributes(described)
            if turn.error:
                span.set_status(StatusCode.ERROR)
        self._metrics.add_turn(turn, started.context)
        if turn.conversation_id:
            self._tasks.add_turn(turn.conversation_id, turn, session)
        if turn.unreadable:
            self.errors.unreadable("request")

    def end_task(self, task: Task, session: Session) -> None:
        described = {n.CONVERSATION_ID: task.conversation_id, n.TASK_RESULT: task.result}
        self._tracer.start_span(n.TASK_SPAN, attributes=described).end()
        self._tasks.end(task, session)

    def flush(self, seconds: float) -> None:
        for provider in self.providers():
            if hasattr(provider, "force_flush"):
                provider.force_flush(seconds * 1000)

    def is_exporting(self) -> bool:
        return not (sdk_is_disabled() or all(map(is_placeholder, self.providers())))

    def warn_if_nothing_is_exported(self) -> None:
        if not (self.is_exporting() or observers.subscribed):
            self.errors.say_once("providers", _NO_PROVIDERS)

    def providers(self) -> tuple[Any, Any]:
        tracer_provider, meter_provider = self._given_providers
        return (
            tracer_provider or trace.get_tracer_provider(),
            meter_provider or metrics.get_meter_provider(),
        )


def _span_name(model: str | None, primary: bool) -> str:
    return (f"chat {model}" if model else "chat") if primary else n.TURN_SPAN


def log_unhealthy(verdict: Verdict) -> None:
    if miss := verdict.miss:
        _log.warning(
            "Session %r is %s at turn %d: %s%s%s. %s",
            verdict.session_id,
            verdict.pattern,
            verdict.turn,
            miss.cause,
            f" ({miss.change})" if miss.change else "",
            f" at {miss.path}" if miss.path else "",
            CAUSES[miss.cause].advice,
        )
