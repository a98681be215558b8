"""The one way from an exchange to a turn, which every front end takes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.hashes import layer_hashes, shared_key
from otel_prefixcache.engine.pricing.prices import WINDOW_SHARES, PriceBook
from otel_prefixcache.engine.tracker import Answered, Tracker
from otel_prefixcache.engine.verdict.expectation import seconds_between
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.exchange import Api, Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.scratch import Scratch
from otel_prefixcache.model.state import Sent, SessionState
from otel_prefixcache.model.turn import Turn, Verdict
from otel_prefixcache.wire import DIALECTS, Unreadable, read_prompt
from otel_prefixcache.wire.checkpoints import CheckpointReader

MAX_NAME: Final = 256
_MOST_FAILED: Final = 64


def _raise(_stage: str, error: Exception) -> None:
    raise error


class Engine:
    """Thread-safe. It remembers the sessions that it has seen, within `memory` bytes.

    `on_error` gets a fault inside a stage, and the turn then keeps what the other stages found.
    `on_unhealthy` gets a verdict once for each broken session and cause.
    """

    def __init__(
        self,
        *,
        memory: int = 56 << 20,
        prices: PriceBook | None = None,
        rules: Mapping[str, Rules] | None = None,
        hash_key: str | None = None,
        on_error: Callable[[str, Exception], None] = _raise,
        on_unhealthy: Callable[[Verdict], None] | None = None,
    ) -> None:
        self._reader = CheckpointReader(memory * 2 // 7)
        self._tracker = Tracker(memory * 5 // 7, rules)
        self.memory = self._tracker.store
        self._failed: deque[int] = deque(maxlen=_MOST_FAILED)  # requests that may be sent again
        self._hash_key = hash_key
        self._prices = prices
        self._on_error = on_error
        self._on_unhealthy = on_unhealthy

    def read(self, exchange: Exchange) -> Prompt | None:
        """None if the request was not seen, or is not what its API describes."""
        if exchange.request is None:
            return None
        try:
            return read_prompt(exchange.api, exchange.request, exchange.route, self._reader)
        except Unreadable:
            return None

    def abridged(self, api: Api, body: bytes) -> bytes:
        """A request less the messages seen before, so that its other fields are quick to find."""
        return self._reader.abridged(DIALECTS[api].request, body)

    def turn(
        self,
        exchange: Exchange,
        prompt: Prompt | None = None,
        unfinished: Iterable[Exchange] = (),
        on_state: Callable[[SessionState], None] | None = None,
    ) -> Turn:
        """`prompt` is what `read` gave, for a caller that has asked already.

        `unfinished` are earlier calls whose streams may have been dropped, the likeliest first.
        A few are looked at, and only when this call's previous turn is unknown.
        `on_state` gets the state that the call leaves, if it was judged.
        """
        reply, error = exchange.reply, exchange.error or exchange.reply.error
        verdict, hashes, unreadable = None, {}, False
        started = exchange.started
        try:
            with Scratch():
                prompt = prompt or self.read(exchange)
                unreadable = prompt is None and exchange.request is not None
                if prompt:
                    hashes = layer_hashes(prompt, shared_key(self._hash_key, exchange.secret))
                if prompt and error:
                    self._failed.append(_mark_of(exchange))
                elif prompt:
                    answered = _answered(exchange, prompt, self._is_resent(exchange))
                    taken = self._tracker.judge(answered, self._readable(unfinished))
                    verdict, reply = taken.verdict, taken.reply
                    if on_state:
                        on_state(taken.state)
                    if taken.newly_unhealthy and self._on_unhealthy:
                        self._on_unhealthy(verdict)
        except Exception as fault:
            self._on_error("analysis", fault)
        if reply.background and reply.usage and prompt and prompt.envelope.window in WINDOW_SHARES:
            reply = replace(reply, usage=replace(reply.usage, tier=prompt.envelope.window))
        turn = Turn(
            server=exchange.server,
            model=(prompt and prompt.model) or exchange.route.model or reply.model,
            started=started,
            duration=seconds_between(started, exchange.ended),
            ttft=seconds_between(started, exchange.first_token),
            streamed=exchange.streamed,
            batch=exchange.batch,
            conversation_id=name_of(exchange, prompt),
            resends=exchange.resends,
            error=error,
            unreadable=unreadable,
            reply=reply,
            hashes=hashes,
            verdict=verdict,
        )
        try:
            return replace(turn, cost=self._prices.price(turn)) if self._prices else turn
        except Exception as fault:
            self._on_error("prices", fault)
            return turn

    def _is_resent(self, exchange: Exchange) -> bool:
        return bool(exchange.resends or (self._failed and _mark_of(exchange) in self._failed))

    def _readable(self, exchanges: Iterable[Exchange]) -> Iterator[Answered]:
        """Not a generator expression, which would start the search for them on every call."""
        for each in exchanges:
            if prompt := self.read(each):
                yield _answered(each, prompt)


def name_of(exchange: Exchange, prompt: Prompt | None) -> str | None:
    """The name of a call's session, if someone gave it one."""
    name = exchange.session_name or (prompt.envelope.conversation if prompt else None)
    return name and name[:MAX_NAME]


def _mark_of(exchange: Exchange) -> int:
    return xxh3_64_intdigest(exchange.request or b"")


def _answered(exchange: Exchange, prompt: Prompt, resent: bool = False) -> Answered:
    reply = exchange.reply
    answered = exchange.answered if exchange.first_token is None else exchange.first_token
    sent = Sent(
        prompt=prompt,
        usage=reply.first_pass or (None if reply.summed else reply.usage),
        started=exchange.started,
        answered=exchange.ended if answered is None else answered,
        # Server tools write entries of their own.
        lifetime=None if reply.summed else reply.lifetime,
        served=reply.served,
        reasoned=reply.reasoned,
        resent=resent,
    )
    return Answered(sent, reply, name_of(exchange, prompt))
