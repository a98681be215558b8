"""Lets a listener see a response's body as its caller reads it.

Nothing here refers back to the response, so a dropped stream is freed as promptly as without us.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, Final

from otel_prefixcache.capture.lifetime import Listener

_NAME_AND_VALUE: Final = itemgetter(1, 2)


def headers_of(message: Any) -> dict[bytes, bytes]:
    """By lower-case name. `headers.get` decodes them all, and raises inside for an absent one."""
    return dict(header_pairs(message))


def header_pairs(message: Any) -> Iterator[tuple[bytes, bytes]]:
    """Names are in lower case, and may repeat."""
    return map(_NAME_AND_VALUE, message.headers._list)


def tap(response: Any, headers: dict[bytes, bytes], listener: Listener) -> bool:
    """Returns whether the body is still to come. One that has been read is fed at once."""
    if hasattr(response, "_content"):
        passed = listener.feed(response._content)
        if listener.hidden_usage:
            response._content = passed + listener.flush()
        return False
    # The transport's stream shows how the body ends; compressed bytes are read once decoded.
    compressed = headers.get(b"content-encoding", b"identity") != b"identity"
    if compressed:
        response._decoder = _Decoder(response._get_content_decoder(), listener)
    stream = response.stream
    stream._prefixcache_listener = _EndOnly(listener) if compressed else listener
    listener.end_with(stream)
    stream.__class__ = _tapped(stream.__class__)
    return True


class _EndOnly:
    def __init__(self, listener: Listener) -> None:
        self.end = listener.end

    @staticmethod
    def feed(chunk: bytes) -> bytes:
        return chunk

    @staticmethod
    def flush() -> bytes:
        return b""


@lru_cache(maxsize=64)
def _tapped(kind: Any) -> type:
    """A subclass for a stream to become. A proxy would slow the SDKs, which keep state on it."""

    class Tapped(kind):  # type: ignore[misc]
        __slots__ = ()
        _prefixcache_listener: Listener

        def __iter__(self) -> Iterator[bytes]:
            listener = self._prefixcache_listener
            try:
                for chunk in kind.__iter__(self):
                    yield listener.feed(chunk)
                if rest := listener.flush():
                    yield rest
            except GeneratorExit:
                raise
            except BaseException as error:
                listener.end(error)
                raise

        def __aiter__(self) -> AsyncIterator[bytes]:
            return _AsyncChunks(kind.__aiter__(self), self._prefixcache_listener)

        def close(self) -> None:
            try:
                kind.close(self)
            finally:
                self._prefixcache_listener.end()

        async def aclose(self) -> None:
            try:
                await kind.aclose(self)
            finally:
                self._prefixcache_listener.end()

    return disguised(Tapped, kind)


def disguised(subclass: type, kind: type) -> type:
    """Names a tap's subclass like the library's own class, for logs and error messages."""
    for name in ("__module__", "__name__", "__qualname__"):
        setattr(subclass, name, getattr(kind, name))
    return subclass


class _AsyncChunks(AsyncGenerator[bytes, None]):
    """Not a real async generator, which the event loop would close a second time if dropped."""

    def __init__(self, chunks: Any, listener: Listener) -> None:
        self._chunks = chunks
        self._listener = listener

    async def __anext__(self) -> bytes:
        try:
            return self._listener.feed(await self._chunks.__anext__())
        except StopAsyncIteration:
            if rest := self._listener.flush():
                return rest
            raise
        except GeneratorExit:
            raise
        except BaseException as error:
            self._listener.end(error)
            raise

    async def asend(self, value: None) -> bytes:
        return await self.__anext__()

    async def athrow(self, *arguments: Any) -> bytes:
        return self._listener.feed(await self._chunks.athrow(*arguments))

    async def aclose(self) -> None:
        if isinstance(self._chunks, AsyncGenerator):
            await self._chunks.aclose()


class _Decoder:
    """httpx's decoders return bytes, and those of httpx2 an iterator of them."""

    def __init__(self, decoder: Any, listener: Listener) -> None:
        self._decoder = decoder
        self._listener = listener

    def decode(self, data: bytes) -> Any:
        decoded = self._decoder.decode(data)
        feed = self._listener.feed
        return feed(decoded) if isinstance(decoded, bytes) else map(feed, decoded)

    def flush(self) -> Any:
        decoded, listener = self._decoder.flush(), self._listener
        if isinstance(decoded, bytes):
            return listener.feed(decoded) + listener.flush()
        return filter(None, [*map(listener.feed, decoded), listener.flush()])
