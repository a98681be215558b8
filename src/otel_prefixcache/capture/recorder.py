"""Turns a live call into an Exchange, has the engine judge it, and hands the Turn to telemetry."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Final

from opentelemetry import baggage
from opentelemetry.context import Context

from otel_prefixcache import named_sessions
from otel_prefixcache.capture.background import Background
from otel_prefixcache.capture.live_call import LiveCall
from otel_prefixcache.capture.sharing import open_sharing
from otel_prefixcache.engine.core import MAX_NAME, Engine
from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.model.exchange import Api, Exchange, Route, Server
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import SessionState
from otel_prefixcache.model.turn import Task, TaskResult
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import names, observers
from otel_prefixcache.telemetry.emitter import Emitter, log_unhealthy
from otel_prefixcache.telemetry.flushes import FlushHooks

if TYPE_CHECKING:
    from otel_prefixcache.capture.sharing.calls import Sharing

_BAGGAGE_KEYS: Final = (names.CONVERSATION_ID, "session.id")


class Recorder:
    def __init__(
        self, settings: Settings, emitter: Emitter, clock: Callable[[], float] | None
    ) -> None:
        self.settings = settings
        self.emitter = emitter
        self.errors = emitter.errors
        self.clock = clock or time.perf_counter
        self.prices = PriceBook(settings.prices)
        self.on_first_use: Callable[[], None] = lambda: None
        self._in_real_time = clock is None
        self._epoch = time.time() - self.clock()
        self._flush_hooks = FlushHooks(self._drain)
        self._sharing: Sharing | None = None
        self.shares = bool(settings.store)
        self.reset()
        if self.shares:  # now too, since a program may keep hold of its provider's force_flush
            self._flush_hooks.cover(emitter.providers())

    def reset(self) -> None:
        """Forget every session, as a forked child must."""
        memory = int(self.settings.max_memory_mb * 2**20)
        self.engine = Engine(
            memory=memory * 27 // 32,
            prices=self.prices,
            rules=self.settings.cache_rules,
            hash_key=self.settings.hash_key,
            on_error=self.errors.internal,
            on_unhealthy=log_unhealthy,
        )
        self.background: Background[LiveCall] = Background(memory // 8)
        self.emitter.reset(memory // 32)
        if self.shares:
            self._sharing = open_sharing(self.settings, self.engine, self.errors)
            self.shares = self._sharing is not None
        self._used = False
        self.events = 0  # calls started and tasks ended

    def start(
        self,
        api: Api,
        server: Server,
        model: str | None,
        parent: Context,
        *,
        alone: bool,
        name: str | None = None,
    ) -> LiveCall:
        """`alone` says that nothing else records the call. `name` is the client's own id for it."""
        number, session = self._next_event(), named_sessions.current()
        loop = asyncio._get_running_loop()
        span = self.emitter.start(server.provider, model, parent, alone)
        now, started = time.time(), self.clock()
        # The clock stops while the machine sleeps, and a provider's cache goes on ageing.
        if now - started > self._epoch + 1 and self._in_real_time:
            self._epoch = now - started
        return LiveCall(
            api=api,
            server=server,
            route=Route(model),
            session_name=session.id if session else (parent and _baggage_name(parent)) or name,
            session=session,
            stack=observers.calling_stack() if observers.subscribed else (),
            span=span,
            number=number,
            caller=(threading.get_ident(), id(loop and asyncio.current_task(loop))),
            started=started,
            epoch=self._epoch,
        )

    def sending(self, call: LiveCall) -> None:
        """Under STORE, ask for the call's session while the provider works. It needs its body."""
        if self._sharing and (not observers.subscribed or self.emitter.is_exporting()):
            self._sharing.look_up(call, call.exchange(ended=None))

    def finish(self, call: LiveCall, unfinished: Iterable[Exchange] = ()) -> None:
        """End a call or, for a background response, keep it open until its result is fetched."""
        reply = call.reply
        if reply.background and reply.id:
            if reply.pending:
                call.error = None  # the response goes on, even if its stream broke
                for given_up in self.background.hold(reply.id, call, len(call.body or b"")):
                    self._end(given_up)
                return
            self.background.count(reply.id)
        self._end(call, unfinished)

    def end_waiting_calls(self) -> None:
        """At exit or `uninstrument()`. Calls that end later still get their spans."""
        for call in self.background.give_up():
            self._end(call)
        self.shares = False
        if sharing := self._sharing:
            sharing.close()
            self._sharing = None
        self._flush_hooks.remove()

    def end_task(self, session: named_sessions.Session, result: TaskResult) -> None:
        try:
            self._next_event()
            task = Task(session.id[:MAX_NAME], result, self._epoch + self.clock())
            observers.notify(task)
            if self._sharing:  # after its last call, which may still be waiting for the store
                self._sharing.in_turn(partial(self.emitter.end_task, task, session))
            else:
                self.emitter.end_task(task, session)
        except Exception as error:
            self.errors.internal("telemetry", error)

    def notify(
        self, exchange: Exchange, stack: observers.Stack, unfinished: Iterable[Exchange] = ()
    ) -> None:
        seen = observers.Observation(
            exchange=exchange, stack=stack, settings=self.settings, unfinished=unfinished
        )
        self.errors.guarded("telemetry", observers.notify, seen)

    def _end(self, call: LiveCall, unfinished: Iterable[Exchange] = ()) -> None:
        """The span ends even if a stage fails."""
        ended, ended_ns = self.clock(), time.time_ns()
        exchange, sharing, handed_over = None, self._sharing, False
        try:
            exchange = call.exchange(ended)
            if observers.subscribed:
                self.notify(exchange, call.stack, unfinished)
                if not self.emitter.is_exporting():
                    exchange = None  # observers have an engine of their own
            if sharing and exchange:
                self._flush_hooks.cover(self.emitter.providers())
                handed_over = True
                conclude = partial(self._conclude, call, exchange, unfinished, ended_ns)
                sharing.when_looked_up(call, exchange, conclude)
        except Exception as error:
            self.errors.internal("telemetry", error)
        finally:
            if not handed_over:
                self._conclude(call, exchange, unfinished, ended_ns)

    def _conclude(
        self,
        call: LiveCall,
        exchange: Exchange | None,
        unfinished: Iterable[Exchange],
        ended_ns: int,
        prompt: Prompt | None = None,
        on_state: Callable[[SessionState], None] | None = None,
    ) -> None:
        try:
            if exchange:
                turn = self.engine.turn(exchange, prompt, unfinished, on_state)
                self.emitter.describe(call.span, turn, call.session)
        except Exception as error:
            self.errors.internal("telemetry", error)
        finally:
            call.body = None
            call.span.end(ended_ns)

    def _drain(self) -> None:
        if sharing := self._sharing:
            self.errors.guarded("export", sharing.drain)

    def _next_event(self) -> int:
        if not self._used:
            self._used = True
            self.errors.guarded("hooks", self.emitter.warn_if_nothing_is_exported)
            self.errors.guarded("hooks", self.on_first_use)
        self.events += 1
        return self.events


def _baggage_name(parent: Context) -> str | None:
    entries = baggage.get_all(parent)
    return next((str(entries[key]) for key in _BAGGAGE_KEYS if key in entries), None)
