"""A call's dealings with the store: a look-up while the provider works, and a write afterwards."""

import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.capture.sharing.courier import MOST_QUEUED, Courier, Errand, Task
from otel_prefixcache.engine import feeding
from otel_prefixcache.engine.core import Engine, name_of
from otel_prefixcache.engine.hashes import shared_key
from otel_prefixcache.engine.sessions.finder import Finder
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import SessionState
from otel_prefixcache.settings import PREFIX, Settings
from otel_prefixcache.store.server import Server
from otel_prefixcache.store.shared import Job, SharedStates
from otel_prefixcache.telemetry.errors import InternalErrors

# Judges a call and ends its span. It takes the prompt, if that has been read, and `on_state`.
Conclude = Callable[[Prompt | None, Callable[[SessionState], None] | None], None]

_PRINTS_SHARE: Final = 1 / 64  # of the memory cap
# By this long after a call starts, its previous turn has been written, if it ever will be.
_WRITE_LAG_SECONDS: Final = 0.25
_CATCH_UP_SECONDS: Final = 1.0  # unless several turns' writes are still waiting for each other
_SHORTEST_REST_SECONDS: Final = 0.003
_REST_SHARE: Final = 0.1  # of the time so far, between two looks
_NO_KEY: Final = (
    f"{PREFIX}STORE is not used for calls that carry no long-lived provider key, since there is "
    f"no secret to encrypt their state with. Set {PREFIX}HASH_KEY to the same long random secret "
    "in every process."
)


class _Visit:
    """What one call has asked of the store, and learned."""

    def __init__(self, exchange: Exchange, states: SharedStates, errors: InternalErrors) -> None:
        self.exchange: Exchange | None = exchange  # None once the call has been judged
        self.states = states
        self.prompt: Prompt | None = None
        self.errand: Errand | None = None
        self.began = time.monotonic()
        self.session_is_stored = False  # if only as of an older turn
        self.satisfied = False  # it found the previous turn, or there can be none
        self._errors: InternalErrors | None = errors

    def fail(self) -> None:
        """A call is counted once, however many of its errands fail."""
        errors, self._errors = self._errors, None
        if errors:
            errors.went_without_store()


class Sharing:
    """One for each process. Only `drain` and `close` ever wait."""

    def __init__(
        self, server: Server, settings: Settings, engine: Engine, errors: InternalErrors
    ) -> None:
        self._server = server
        self._hash_key = settings.hash_key
        self._engine = engine
        self._errors = errors
        self._prints = feeding.Prints(int(settings.max_memory_mb * 2**20 * _PRINTS_SHARE))
        self._visits: dict[Hashable, _Visit] = {}
        self._couriers: dict[None, Courier] = {}  # a dict, to settle a race for it with no lock

    def look_up(self, call: Hashable, exchange: Exchange) -> None:
        """At most once for a call, before its reply."""
        if call in self._visits or len(self._visits) >= MOST_QUEUED:
            return
        if visit := self._visit(exchange):
            self._visits[call] = visit

    def when_looked_up(self, call: Hashable, exchange: Exchange, conclude: Conclude) -> None:
        """Conclude a finished call exactly once: now, or as soon as the store has answered."""
        visit = None
        try:
            visit = self._last_look(self._visits.pop(call, None), exchange)
        finally:
            if visit is None:
                self.in_turn(partial(conclude, None, None))
            else:
                step = partial(self._conclude, visit, exchange, conclude)
                self._courier().in_turn(step, visit.errand)

    def in_turn(self, step: Callable[[], None]) -> None:
        """Run a step after every call that has finished so far has been concluded."""
        if courier := self._couriers.get(None):
            courier.in_turn(step)
        else:
            step()

    def drain(self) -> None:
        if courier := self._couriers.get(None):
            courier.drain()

    def close(self) -> None:
        if courier := self._couriers.get(None):
            courier.close()

    def _courier(self) -> Courier:
        if not self._couriers:
            made = Courier(self._server, self._errors)
            if self._couriers.setdefault(None, made) is made:
                made.start()
        return self._couriers[None]

    def _visit(self, exchange: Exchange) -> _Visit | None:
        if exchange.request is None:
            return None
        key = shared_key(self._hash_key, exchange.secret)
        if key is None:
            self._errors.say_once("store key", _NO_KEY)
            return None
        visit = _Visit(exchange, SharedStates(key, self._engine.memory), self._errors)
        visit.errand = self._courier().send(self._search(visit), visit.fail)
        return visit

    def _last_look(self, visit: _Visit | None, exchange: Exchange) -> _Visit | None:
        if exchange.error or exchange.reply.error:
            return None  # it gets no verdict
        if not (visit and visit.exchange and visit.exchange.request == exchange.request):
            visit = self._visit(exchange)
        if visit and not visit.satisfied:
            visit.exchange = exchange
            visit.errand = self._courier().send(self._search_again(visit, visit.errand), visit.fail)
        return visit

    def _search_again(self, visit: _Visit, first: Errand | None) -> Task:
        """Another worker's write of the previous turn may have come after the first look."""
        while first and first.job:
            yield 0
        yield from self._search(visit)
        while visit.exchange and not visit.satisfied:
            age = time.monotonic() - visit.began
            if age > (_CATCH_UP_SECONDS if visit.session_is_stored else _WRITE_LAG_SECONDS):
                return
            yield max(_SHORTEST_REST_SECONDS, age * _REST_SHARE)
            yield from self._search(visit, widely=False)

    def _search(self, visit: _Visit, *, widely: bool = True) -> Job[None]:
        exchange = visit.exchange
        if exchange is None or visit.satisfied:
            return
        prompt = visit.prompt = visit.prompt or self._engine.read(exchange)
        if prompt is None:
            visit.satisfied = True
            return
        name = name_of(exchange, prompt)
        likely, known = feeding.likely_keys(prompt, name), []
        if feeding.continues(prompt):
            yield from visit.states.fetch(likely, prompt)
            nearest = self._take_in(visit, exchange, prompt)
            known = [nearest.branch] if nearest else []
            if prompt.server_side or not widely or (visit.satisfied and visit.session_is_stored):
                return
            visit.satisfied = False  # what only this process knows may be out of date
        yield from visit.states.fetch([*likely, *feeding.all_keys(prompt, name)], prompt, known)
        self._take_in(visit, exchange, prompt)

    def _take_in(self, visit: _Visit, exchange: Exchange, prompt: Prompt) -> SessionState | None:
        """Feed what was fetched to the engine. Returns the state that the call seems to follow."""
        memory, found = self._engine.memory, visit.states.found
        feeding.adopt(memory, found.values(), exchange.ended)
        if not feeding.continues(prompt):
            visit.satisfied = True
            return None
        nearest = Finder(memory).find(prompt, name_of(exchange, prompt))
        visit.session_is_stored = bool(nearest and nearest.branch in found)
        visit.satisfied = feeding.misses_no_turn(nearest, prompt, exchange)
        return nearest

    def _conclude(self, visit: _Visit, exchange: Exchange, conclude: Conclude) -> None:
        if visit.errand and visit.errand.job and not visit.satisfied:
            visit.fail()  # its time ran out
        # Part of the route is known only from the reply.
        prompt = visit.prompt and replace(visit.prompt, route=exchange.route)
        visit.exchange = visit.prompt = None
        conclude(prompt, partial(self._write_behind, visit))

    def _write_behind(self, visit: _Visit, state: SessionState) -> None:
        self._courier().send(self._write(visit, state.branch), visit.fail)

    def _write(self, visit: _Visit, branch: int) -> Job[None]:
        # As the branch stands now: a later call may have moved it on.
        for state in self._engine.memory.states([branch]):
            before = visit.states.found.get(branch)
            keys, outdated = feeding.refiling(state, before)
            yield from visit.states.write(state, keys, outdated, self._prints.printer(before))
