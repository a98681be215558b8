"""Takes a call's bytes and times through wire, analysis and telemetry."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import baggage, context, metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from otel_prefixcache import __version__, naming, observers
from otel_prefixcache.analysis.causes import CAUSES
from otel_prefixcache.analysis.fingerprint import Fingerprinter
from otel_prefixcache.analysis.tracker import Tracker
from otel_prefixcache.background import Background
from otel_prefixcache.faults import Faults
from otel_prefixcache.pricing import WINDOW_SHARES, PriceBook
from otel_prefixcache.prompt import Prompt, Route
from otel_prefixcache.records import Api, Reply, Task, TaskResult, Turn, Verdict
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import attributes
from otel_prefixcache.telemetry import names as n
from otel_prefixcache.telemetry.ledger import Ledger
from otel_prefixcache.telemetry.metrics import is_placeholder, metrics_for
from otel_prefixcache.wire import DIALECTS, Unreadable
from otel_prefixcache.wire.requests import RequestReader

_log = logging.getLogger("otel_prefixcache")
_BAGGAGE_KEYS: Final = (n.CONVERSATION_ID, "session.id")
_MAX_NAME: Final = 256
_NO_REPLY: Final = Reply()
_NO_ROUTE: Final = Route()
_PROCESS_KEY: Final = os.urandom(32)


class Server(Struct, frozen=True):
    provider: str
    address: str | None
    port: int | None


class Call(Struct, eq=False):
    """A call in flight. The hooks fill in its fields, then hand it to `Recorder.finish`."""

    api: Api
    server: Server
    model: str | None
    primary: bool
    name: str | None
    session: naming.Session | None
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
    asked: bytes | None = None  # its messages' digests, if they were needed before it ended
    # Set when other calls are still open, since its previous turn may be among them.
    end_previous_turn: "Callable[[Call, Prompt], None] | None" = None

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body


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
        self.faults = Faults(settings.strict, self._metrics.add_error)
        self._hashes = Fingerprinter(settings.hash_key, _PROCESS_KEY).hashes
        self._prices = PriceBook(settings.prices)
        self._epoch = time.time() - self.clock()
        self.reset()

    def reset(self) -> None:
        """Forget every session, as a forked child must."""
        memory = int(self.settings.max_memory_mb * 2**20)
        self._lock = threading.Lock()
        self._reader = RequestReader(memory // 4)
        self._turned_unhealthy: list[Verdict] = []
        self._tracker = Tracker(
            memory * 9 // 16, self.settings.cache_rules, self._turned_unhealthy.append
        )
        self.background: Background[Call] = Background(memory // 8)
        self.ledger = Ledger(self._prices, self._metrics, self.faults)
        self._metrics.before_collection = self.ledger.settle

    def start(
        self,
        api: Api,
        server: Server,
        model: str | None,
        alone: bool,
        parent: context.Context,
        name: str | None = None,
    ) -> Call:
        """`alone` says that nothing else records the call. `name` is the client's own id for it."""
        mode = self.settings.genai_usage
        primary = alone if mode == "auto" else mode == "always"
        session = naming.current.get()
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
        return Call(
            api, server, model, primary, name, session, stack, span, inside, started, self._epoch
        )

    def finish(self, call: Call) -> None:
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

    def is_answered_in(self, call: Call, later: Prompt) -> bool:
        """Whether a later history holds all of an unfinished call's, and a reply to it."""
        if call.asked is None:
            call.asked = b""
            with self._lock, suppress(Unreadable):
                prompt = self._reader.read(DIALECTS[call.api], call.body or b"", call.route)
                call.asked = prompt.digests_of(prompt.opening, prompt.end)
        answered = later.digests_of(later.opening, later.open_end - 1)
        return bool(call.asked) and answered.startswith(call.asked)

    def end_waiting_calls(self) -> None:
        for call in self.background.give_up():
            self._end(call)

    def _end(self, call: Call) -> None:
        """The span ends even if a stage fails."""
        ended, ended_ns = self.clock(), time.time_ns()
        try:
            turn, prompt = self._turn(call, ended)
            self._export(call, turn)
            if observers.subscribed:
                self._notify(observers.Observation(turn, prompt, call.stack))
        except Exception as error:
            self.faults.internal("telemetry", error)
        finally:
            call.body = None
            call.span.end(ended_ns)

    def end_task(self, session: naming.Session, result: TaskResult) -> None:
        try:
            described = {n.CONVERSATION_ID: session.id[:_MAX_NAME], n.TASK_RESULT: result}
            self._tracer.start_span(n.TASK_SPAN, attributes=described).end()
            self.ledger.add_task(session, result)
            self._notify(Task(session.id[:_MAX_NAME], result, self._epoch + self.clock()))
        except Exception as error:
            self.faults.internal("telemetry", error)

    def providers(self) -> tuple[Any, Any]:
        tracer_provider, meter_provider = self._providers
        return (
            tracer_provider or trace.get_tracer_provider(),
            meter_provider or metrics.get_meter_provider(),
        )

    def check_providers(self) -> None:
        if all(map(is_placeholder, self.providers())) and not observers.subscribed:
            self.faults.say_once(
                "providers",
                "Model calls are being made, but nothing is exported, because no OpenTelemetry "
                "tracer or meter provider is set up. Install the distro extra "
                "(otel-prefixcache[distro]) and run under opentelemetry-instrument, or set up a "
                "TracerProvider and a MeterProvider in your program.",
            )

    def _turn(self, call: Call, ended: float) -> tuple[Turn, Prompt | None]:
        reply, error = call.reply, call.error or call.reply.error
        prompt, verdict, hashes, name = None, None, {}, call.name and call.name[:_MAX_NAME]
        try:
            if call.body is not None:
                with self._lock:
                    prompt = self._reader.read(DIALECTS[call.api], call.body, call.route)
                hashes = self._hashes(prompt)
                name = name or prompt.envelope.conversation
                verdict = None if error else self._judge(call, prompt, name, ended)
        except Unreadable:
            self.faults.unreadable("request")
        except Exception as fault:
            self.faults.internal("analysis", fault)
        while self._turned_unhealthy:
            _log_unhealthy(self._turned_unhealthy)
        if reply.background and reply.usage and prompt and prompt.envelope.window in WINDOW_SHARES:
            reply = replace(reply, usage=replace(reply.usage, tier=prompt.envelope.window))
        model = (prompt and prompt.model) or call.model or reply.model
        cost = self.faults.guarded("prices", self.ledger.price, model, reply, verdict, call.batch)
        server, started = call.server, call.epoch + call.started
        duration = ended - call.started if call.timed else None
        ttft = None if call.first_token is None else call.first_token - call.started
        # By position, since msgspec takes several times as long to match this many keywords.
        turn = Turn(
            call.api, server.provider, model, started, duration, ttft, call.streamed, call.batch,
            name, server.address, server.port, call.resends, error, reply, hashes, verdict, cost,
        )  # fmt: skip
        self.faults.guarded("prices", self.ledger.add_turn, turn, call.session)
        return turn, prompt

    def _judge(self, call: Call, prompt: Prompt, name: str | None, ended: float) -> Verdict:
        if call.end_previous_turn:
            with self._lock:
                late = self._tracker.lacks_previous_turn(prompt, name)
            if late:
                call.end_previous_turn(call, prompt)
        # An entry can be read once the reply has begun.
        started, answered = call.epoch + call.started, call.epoch + (call.answered or ended)
        with self._lock:
            return self._tracker.judge(
                prompt, call.reply, name=name, started=started, answered=answered
            )

    def _export(self, call: Call, turn: Turn) -> None:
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


def _log_unhealthy(pending: list[Verdict]) -> None:
    try:
        verdict = pending.pop(0)
    except IndexError:
        return  # another thread took it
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
