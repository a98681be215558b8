"""The one way from an exchange to a turn, which every front end takes."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.hashes import Fingerprinter
from otel_prefixcache.engine.pricing.prices import WINDOW_SHARES, PriceBook
from otel_prefixcache.engine.tracker import Tracker
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.turn import Turn, Verdict
from otel_prefixcache.wire import DIALECTS, Unreadable
from otel_prefixcache.wire.requests import RequestReader

MAX_NAME: Final = 256
_PROCESS_KEY: Final = os.urandom(32)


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
        self._lock = threading.RLock()
        self._reader = RequestReader(memory * 2 // 7)
        self._tracker = Tracker(memory * 9 // 14, rules, on_unhealthy)
        self._hashes = Fingerprinter(hash_key, _PROCESS_KEY).hashes
        self._prices = prices
        self._on_error = on_error

    def read(self, exchange: Exchange) -> Prompt | None:
        """None if the request was not seen, or is not what its API describes."""
        if exchange.request is None:
            return None
        try:
            with self._lock:
                return self._reader.read(DIALECTS[exchange.api], exchange.request, exchange.route)
        except Unreadable:
            return None

    def turn(
        self, exchange: Exchange, prompt: Prompt | None = None, unfinished: Iterable[Exchange] = ()
    ) -> Turn:
        """`prompt` is what `read` gave, for a caller that has asked already.

        `unfinished` are earlier calls whose streams may have been dropped, the likeliest first.
        A few are looked at, and only when this call's previous turn is unknown.
        """
        reply, error = exchange.reply, exchange.error or exchange.reply.error
        name = exchange.session_name and exchange.session_name[:MAX_NAME]
        verdict, hashes, unreadable = None, {}, False
        started = exchange.started
        try:
            prompt = prompt or self.read(exchange)
            unreadable = prompt is None and exchange.request is not None
            if prompt:
                hashes, name = self._hashes(prompt), name or prompt.envelope.conversation
                answered = exchange.first_token or exchange.answered or exchange.ended or 0
                with self._lock:
                    verdict = (
                        None
                        if error
                        else self._tracker.judge(
                            prompt, reply, name=name, started=started or 0, answered=answered
                        )
                    )
        except Exception as fault:
            self._on_error("analysis", fault)
        if reply.background and reply.usage and prompt and prompt.envelope.window in WINDOW_SHARES:
            reply = replace(reply, usage=replace(reply.usage, tier=prompt.envelope.window))
        turn = Turn(
            server=exchange.server,
            model=(prompt and prompt.model) or exchange.route.model or reply.model,
            started=started,
            duration=_since(started, exchange.ended),
            ttft=_since(started, exchange.first_token),
            streamed=exchange.streamed,
            batch=exchange.batch,
            conversation_id=name,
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


def _since(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else end - start
