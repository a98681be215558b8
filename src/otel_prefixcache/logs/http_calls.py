"""A model call as it crossed the wire, from a capture or the proxy, and the exchange that it is."""

import zlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from sys import version_info
from typing import Any, Final

from msgspec import Struct

from otel_prefixcache.logs import gzipped
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import reply_reader, urls
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES
from otel_prefixcache.wire.headers import (
    REQUEST_HEADERS,
    RESPONSE_HEADERS,
    Headers,
    picked,
    route_with,
)

CONTENT_TYPE, CONTENT_ENCODING = b"content-type", b"content-encoding"
_WANTED_HEADERS: Final = (
    REQUEST_HEADERS | RESPONSE_HEADERS | {CONTENT_TYPE, CONTENT_ENCODING, b"date"}
)
_ZSTD: Final = "compression.zstd" if version_info >= (3, 14) else "backports.zstd"
_GZIP_OR_ZLIB: Final = zlib.MAX_WBITS | 32


class HttpCall(Struct, kw_only=True):
    """Headers are as `wanted_headers` gives them."""

    target: urls.Target
    request_headers: dict[bytes, bytes]
    response_headers: dict[bytes, bytes] = {}
    request: bytes = b""
    response: bytes = b""
    status: int | None = None  # None if no response came
    started: float | None = None
    answered: float | None = None
    duration: float | None = None
    parsed: bool = False  # the recorder parsed the request, and so may have sorted its keys

    __repr__ = object.__repr__  # it holds a prompt

    def exchange(self, reply: Reply | None = None) -> Exchange | None:
        """None if it is no model call. `reply` is for a caller that read it as it came."""
        request = unpacked(self.request, self.request_headers)
        settled = self.target.for_body(request)
        target = settled or self.target
        error = "no_reply" if not self.status else str(self.status) if self.status >= 300 else None
        if reply is None and not error:
            content_type = self.response_headers.get(CONTENT_TYPE, b"")
            reader = reply_reader(target.api, content_type, target.streamed, float)
            reader.feed(unpacked(self.response, self.response_headers))
            reply = reader.finish()
        # A recorder may have cut or dropped the request of a call that still cost something.
        if settled is None and request and not (reply and reply.usage):
            return None
        return Exchange(
            api=target.api,
            server=target.server,
            route=route_with(target.api, target.route, self.request_headers, self.response_headers),
            request=request or None,
            reply=reply or Reply(),
            error=error,
            started=self.started,
            answered=self.answered,
            ended=self.started + self.duration if self.started and self.duration else None,
            streamed=bool(target.streamed),
        )


def wanted_headers(headers: Headers) -> dict[bytes, bytes]:
    """By lower-case name, only those that a verdict needs, and so never a key."""
    return picked(headers, _WANTED_HEADERS)


def unpacker(encoding: bytes) -> Callable[[bytes], bytes]:
    """Takes a body's chunks in turn. Each library raises errors of its own for bad data."""
    encoding = encoding.strip().lower()
    if encoding in (b"gzip", b"x-gzip", b"deflate"):
        return _Frames(partial(zlib.decompressobj, _GZIP_OR_ZLIB)).unpack
    if encoding == b"zstd":
        return _Frames(import_module(_ZSTD).ZstdDecompressor).unpack
    if encoding == b"br":
        process = import_module("brotli").Decompressor().process
        return partial(process, output_buffer_limit=MAX_EVENT_BYTES)
    return bytes


class _Frames:
    """A server that streams may pack each event by itself."""

    def __init__(self, begin: Callable[[], Any]) -> None:
        self._begin, self._frame = begin, begin()

    def unpack(self, chunk: bytes) -> bytes:
        data = bytearray()
        while chunk and len(data) < MAX_EVENT_BYTES:
            if self._frame.eof:
                self._frame = self._begin()
            data += self._frame.decompress(chunk, MAX_EVENT_BYTES - len(data))
            chunk = self._frame.unused_data
        return bytes(data)


def unpacked(body: bytes, headers: dict[bytes, bytes]) -> bytes:
    """Recorders unpack a body and keep its header, or the other way round."""
    encoding = b"gzip" if body.startswith(gzipped.MAGIC) else headers.get(CONTENT_ENCODING)
    try:
        return (unpacker(encoding)(body) or body) if encoding else body
    except Exception:  # it was not packed after all, or is past saving
        return body
