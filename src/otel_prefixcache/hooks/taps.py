"""Lets a listener see a response's body as its caller reads it.

Nothing here refers back to the response, so a dropped stream is freed as promptly as without us.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

import wrapt

from otel_prefixcache.hooks.lifetime import Listener


def tap(response: Any, listener: Listener) -> bool:
    """Returns whether the body is still to come. One that has been read is fed at once."""
    if hasattr(response, "_content"):
        passed = listener.feed(response.content)
        if listener.hidden_usage:
            response._content = passed + listener.flush()
        return False
    # The transport's stream shows how the body ends; compressed bytes are read once decoded.
    compressed = response.headers.get("content-encoding", "identity") != "identity"
    if compressed:
        response._decoder = _Decoder(response._get_content_decoder(), listener)
    response.stream = _Stream(response.stream, _EndOnly(listener) if compressed else listener)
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


class _Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy, because the HTTP library checks the stream's class and the SDKs keep state on it."""

    def __init__(self, stream: Any, listener: Any) -> None:
        super().__init__(stream)
        self._self_listener: Listener = listener

    def __iter__(self) -> Iterator[bytes]:
        listener = self._self_listener
        try:
            yield from map(listener.feed, self.__wrapped__)
            if rest := listener.flush():
                yield rest
        except GeneratorExit:
            raise
        except BaseException as error:
            listener.end(error)
            raise

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _AsyncChunks(aiter(self.__wrapped__), self._self_listener)

    def close(self) -> None:
        try:
            self.__wrapped__.close()
        finally:
            self._self_listener.end()

    async def aclose(self) -> None:
        try:
            await self.__wrapped__.aclose()
        finally:
            self._self_listener.end()

    def __del__(self) -> None:
        self._self_listener.end()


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
