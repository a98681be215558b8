"""Counts once a call that both a hook and the proxy saw.

Hooks add nothing to a request, so the two accounts are paired by its bytes. Either may arrive
first. The hook's has the session's name and the source line, and the proxy's the true server.
"""

import threading
from collections import deque
from collections.abc import Container
from typing import Final

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest

from otel_prefixcache.cli.proxy.upstreams import LOOPBACK
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.model.exchange import Exchange

_MOST_WAITING_BYTES: Final = 32 << 20  # of requests; past it, the oldest is judged as it stands


class _Call(Struct, eq=False):
    size: int
    hooked: Event | None = None
    proxied: Exchange | None = None
    index: int | None = None  # in the recording, once it has been judged on one account
    failed: bool = False  # by the proxy's account


class Pairing:
    """Thread-safe. Calls reach the analysis in the order in which they were first heard of."""

    def __init__(self, analysis: Analysis) -> None:
        self.ports: Container[int] = ()  # the proxy's
        self._analysis = analysis
        self._lock = threading.Lock()
        self._waiting: deque[_Call] = deque()
        self._waiting_bytes = 0
        # Calls with one account so far, by the digest of their request.
        self._only_hooked: dict[int, list[_Call]] = {}
        self._only_proxied: dict[int, list[_Call]] = {}

    @property
    def proxy_saw_more(self) -> bool:
        """Whether it saw a call that no hook did."""
        return any(self._only_proxied.values())

    @property
    def hooks_saw_more(self) -> bool:
        """Whether a hook saw a call to the proxy that the proxy did not read."""
        return any(self._only_hooked.values())

    def from_hook(self, event: Event) -> None:
        exchange = event.exchange
        with self._lock:
            if exchange is None or not self._went_to_proxy(exchange):
                self._analysis.take(event)
            elif exchange.request is not None:
                digest = xxh3_128_intdigest(exchange.request)
                twins = self._only_proxied.get(digest, [])
                # The account of its last attempt may still be on its way.
                if twins and (exchange.error or not twins[-1].failed):
                    call = twins.pop()
                else:
                    call = self._new(self._only_hooked, digest, exchange)
                # To a hook, the attempts that failed are part of the one call.
                for attempt in twins[::-1][: exchange.resends]:
                    if attempt.failed:
                        attempt.proxied = None
                        twins.remove(attempt)
                if call.index is None:
                    call.hooked = event
                else:
                    self._analysis.locate(call.index, event.origin)
                self._release(_MOST_WAITING_BYTES)
            elif exchange.batch or exchange.ended is None:
                self._analysis.take(event)  # a result fetched later, which the proxy does not read

    def from_proxy(self, exchange: Exchange) -> None:
        digest = xxh3_128_intdigest(exchange.request or b"")
        with self._lock:
            twins = self._only_hooked.get(digest)
            call = twins.pop(0) if twins else self._new(self._only_proxied, digest, exchange)
            call.failed = bool(exchange.error)
            if call.index is None:
                call.proxied = exchange
            self._release(_MOST_WAITING_BYTES)

    def close(self) -> None:
        with self._lock:
            self._release(-1)

    def _went_to_proxy(self, exchange: Exchange) -> bool:
        return exchange.server.address == LOOPBACK and exchange.server.port in self.ports

    def _new(self, single: dict[int, list[_Call]], digest: int, exchange: Exchange) -> _Call:
        call = _Call(len(exchange.request or b""))
        single.setdefault(digest, []).append(call)
        self._waiting.append(call)
        self._waiting_bytes += call.size
        return call

    def _release(self, most_bytes: int) -> None:
        waiting = self._waiting
        while waiting and (
            self._waiting_bytes > most_bytes or (waiting[0].hooked and waiting[0].proxied)
        ):
            call = waiting.popleft()
            self._waiting_bytes -= call.size
            if call.hooked or call.proxied:
                call.index = len(self._analysis.recording.calls)
                self._analysis.take(_joined(call.hooked or Event(), call.proxied))
                call.hooked = call.proxied = None


def _joined(event: Event, proxied: Exchange | None) -> Event:
    hooked = event.exchange
    if hooked is None or proxied is None:
        return replace(event, exchange=hooked or proxied)
    # The proxy reads a stream to its end even where the program does not.
    reply = hooked.reply if hooked.reply.usage else proxied.reply
    exchange = replace(hooked, server=proxied.server, route=proxied.route, reply=reply)
    unfinished = tuple(replace(each, route=proxied.route) for each in event.unfinished)
    return replace(event, exchange=exchange, unfinished=unfinished)
