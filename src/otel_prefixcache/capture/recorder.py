"""Takes a call's bytes and times through wire, analysis and telemetry."""

import logging
import time
from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import baggage, context, metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from otel_prefixcache import __version__, named_sessions
from otel_prefixcache.capture.background import Background
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.exchange import Api, Exchange, Route, Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Task, TaskResult, Turn, Verdict
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import attributes, observers
from otel_prefixcache.telemetry import names as n
from otel_prefixcache.telemetry.errors import InternalErrors
from otel_prefixcache.telemetry.ledger import Ledger
from otel_prefixcache.telemetry.metrics import is_placeholder, metrics_for

_log = logging.getLogger("otel_prefixcache")
_BAGGAGE_KEYS: Final = (n.CONVERSATION_ID, "session.id")
_MAX_NAME: Final = 256
_NO_REPLY: Final = Reply()
_NO_ROUTE: Final = Route()


class LiveCall(Struct, eq=False):
    """A call in flight. The hooks fill in its fields, then hand it to `Recorder.finish`."""

    api: Api
    server: Server
    model: str | None
    primary: bool
    name: str | None
    session: named_sessions.Session | None
    stack: observers.Stack
    span: Span
    context: context.Context  # the caller's, with the span in it
    started: float
    epoch: float  # added to the clock's readings, gives the time of day

    route: Route = _NO_ROUTE
    body: bytes | None = None
    resends: int = 0
    streamed: bool = False
    batch: bool = False
    timed: bool = True  # false when only the result was seen
    answered: float | None = None  # when the reply's headers came
    first_token: float | None = None
    reply: Reply = _NO_REPLY
    error: str | None = None

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body

    def exchange(self, ended: float) -> Exchange:
        epoch = self.epoch
        return Exchange(
            api=self.api,
            server=self.server,
            route=self.route if self.route.model else replace(self.route, model=self.model),
            request=self.body,
            reply=self.reply,
            error=self.error,
            started=epoch + self.started,
            answered=None if self.answered is None else epoch + self.answered,
            first_token=None if self.first_token is None else epoch + self.first_token,
            ended=epoch + ended if self.timed else None,
            session_name=self.name,
            streamed=self.streamed,
            batch=self.batch,
            resends=self.resends,
        )


class Recorder:
    def __init__(
        self,
        settings: Settings,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        clock: Callable[[], float] | None,
    ) -> None:
        self.settings = settings
        self.clock = clock or time.perf_counter
        self._in_real_time = clock is None
        self._providers = tracer_provider, meter_provider
        self._tracer = trace.get_tracer(n.SCOPE, __version__, tracer_provider)
        self._metrics = metrics_for(meter_provider)
        self.errors = InternalErrors(settings.strict, self._metrics.add_error)
        self._prices = PriceBook(settings.prices)
        self._epoch = time.time() - self.clock()
        self.reset()

    def reset(self) -> None:
        """Forget every session, as a forked child must."""
        memory = int(self.settings.max_memory_mb * 2**20)
        self._engine = Engine(
            memory=memory * 7 // 8,
            prices=self._prices,
            rules=self.settings.cache_rules,
            hash_key=self.settings.hash_key,
            on_error=self.errors.internal,
            on_unhealthy=_log_unhealthy,
        )
        self.background: Background[LiveCall] = Background(memory // 8)
        self.ledger = Ledger(self._prices, self._metrics, self.errors)
        self._metrics.before_collection = self.ledger.settle

    def start(
        self,
        api: Api,
        server: Server,
        model: str | None,
        alone: bool,
        parent: context.Context,
        name: str | None = None,
    ) -> LiveCall:
        """`alone` says that nothing else records the call. `name` is the client's own id for it."""
        mode = self.settings.genai_usage
        primary = alone if mode == "auto" else mode == "always"
        session = named_sessions.current.get()
        name = session.id if session else (parent and _baggage_name(parent)) or name
        stack = observers.calling_stack() if observers.subscribed else ()
        span = self._tracer.start_span(
            (f"chat {model}" if model else "chat") if primary else n.TURN_SPAN,
            parent,
            SpanKind.CLIENT if primary else SpanKind.INTERNAL,
            attributes.at_start(server.provider, model, primary),
        )
        inside = trace.set_span_in_context(span, parent)
        now, started = time.time(), self.clock()
        # The clock stops while the machine sleeps, and a provider's cache goes on ageing.
        if now - started > self._epoch + 1 and self._in_real_time:
            self._epoch = now - started
        return LiveCall(
            api, server, model, primary, name, session, stack, span, inside, started, self._epoch
        )

    def finish(self, call: LiveCall) -> None:
        """End a call or, for a background response, keep it open until its result is fetched."""
        reply = call.reply
        if reply.background and reply.id:
            if reply.pending:
                call.error = None  # the response goes on, even if its stream broke
                for given_up in self.background.hold(reply.id, call, len(call.body or b"")):
                    self._end(given_up)
                return
            self.background.first_sight(reply.id)
        self._end(call)

    def end_waiting_calls(self) -> None:
        for call in self.background.give_up():
            self._end(call)

    def _end(self, call: LiveCall) -> None:
        """The span ends even if a stage fails."""
        ended, ended_ns = self.clock(), time.time_ns()
        try:
            exchange = call.exchange(ended)
            prompt = (
                self.errors.guarded("analysis", self._engine.read, exchange)
                if observers.subscribed
                else None
            )
            turn = self._engine.turn(exchange, prompt)
            if turn.unreadable:
                self.errors.unreadable("request")
            self.errors.guarded("prices", self.ledger.add_turn, turn, call.session)
            self._export(call, turn)
            if observers.subscribed:
                self._notify(observers.Observation(turn, exchange, prompt, call.stack))
        except Exception as error:
            self.errors.internal("telemetry", error)
        finally:
            call.body = None
            call.span.end(ended_ns)

    def end_task(self, session: named_sessions.Session, result: TaskResult) -> None:
        try:
            described = {n.CONVERSATION_ID: session.id[:_MAX_NAME], n.TASK_RESULT: result}
            self._tracer.start_span(n.TASK_SPAN, attributes=described).end()
            self.ledger.add_task(session, result)
            self._notify(Task(session.id[:_MAX_NAME], result, self._epoch + self.clock()))
        except Exception as error:
            self.errors.internal("telemetry", error)

    def providers(self) -> tuple[Any, Any]:
        tracer_provider, meter_provider = self._providers
        return (
            tracer_provider or trace.get_tracer_provider(),
            meter_provider or metrics.get_meter_provider(),
        )

    def check_providers(self) -> None:
        if all(map(is_placeholder, self.providers())) and not observers.subscribed:
            self.errors.say_once(
                "providers",
                "Model calls are being made, but nothing is exported, because no OpenTelemetry "
                "tracer or meter provider is set up. Install the distro extra "
                "(otel-prefixcache[distro]) and run under opentelemetry-instrument, or set up a "
                "TracerProvider and a MeterProvider in your program.",
            )

    def _export(self, call: LiveCall, turn: Turn) -> None:
        span = call.span
        if span.is_recording():
            described = attributes.at_end(turn, call.primary, self.settings.capture_excerpt)
            if turn.model and turn.model != call.model:
                described[n.REQUEST_MODEL] = turn.model
                if call.primary:
                    span.update_name(f"chat {turn.model}")
            span.set_attributes(described)
            if turn.error:
                span.set_status(StatusCode.ERROR)
        self._metrics.add_turn(turn, call.context)

    @staticmethod
    def _notify(event: observers.Observation | Task) -> None:
        for observer in tuple(observers.subscribed):
            observer(event)


def _baggage_name(parent: context.Context) -> str | None:
    entries = baggage.get_all(parent)
    return next((str(entries[key]) for key in _BAGGAGE_KEYS if key in entries), None)


def _log_unhealthy(verdict: Verdict) -> None:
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
