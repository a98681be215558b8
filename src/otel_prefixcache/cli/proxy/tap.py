"""Reads a model call as it passes. Nothing here may fail the call."""

import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from otel_prefixcache.logs.http_calls import (
    CONTENT_ENCODING,
    CONTENT_TYPE,
    HttpCall,
    unpacker,
    wanted_headers,
)
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import reply_reader, urls
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES
from otel_prefixcache.wire.streams import BodyReader, StreamReader

RawHeaders = Iterable[tuple[bytes, bytes]]


class Tap:
    def __init__(self, target: urls.Target, headers: RawHeaders) -> None:
        self.error: str | None = None  # how the upstream failed
        self._started = time.time()
        self._call = HttpCall(
            target=target, request_headers=wanted_headers(headers), started=self._started
        )
        self._request = bytearray()
        self._reader: StreamReader | BodyReader | None = None
        self._unpack: Callable[[bytes], bytes] = bytes

    def sent(self, chunk: bytes) -> None:
        if len(self._request) < MAX_EVENT_BYTES:
            self._request += chunk

    def answered(self, status: int, headers: RawHeaders) -> None:
        call = self._call
        call.status, call.answered = status, time.time()
        call.response_headers = wanted_headers(headers)
        try:
            if status < 300:
                call.request = bytes(self._request)
                target = call.target.for_body(call.request) or call.target
                self._unpack = unpacker(call.response_headers.get(CONTENT_ENCODING, b""))
                content_type = call.response_headers.get(CONTENT_TYPE, b"")
                self._reader = reply_reader(target.api, content_type, target.streamed, time.time)
        except Exception:  # the call is then reported as not judged
            self._reader = None

    def received(self, chunk: bytes) -> None:
        try:
            if chunk and self._reader and (data := self._unpack(chunk)):
                self._reader.feed(data)
        except Exception:
            self._reader = None

    def end(self) -> None:
        self._call.duration = time.time() - self._started

    def exchange(self) -> Exchange | None:
        """None if it was no model call. It takes a while, so it is not for the proxy's loop."""
        reader, self._call.request = self._reader, bytes(self._request)
        exchange = self._call.exchange(reader.finish() if reader else Reply())
        return exchange and replace(
            exchange,
            first_token=reader.first_token if reader else None,
            error=None if reader and reader.complete else self.error or exchange.error,
        )
