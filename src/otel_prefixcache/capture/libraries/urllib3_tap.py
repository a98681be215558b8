"""Lets a listener see the body of a urllib3 response, as requests and botocore read it."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

from otel_prefixcache.capture.lifetime import Listener
from otel_prefixcache.capture.taps import disguised


def tap_raw(raw: Any, listener: Listener) -> bool:
    """Returns True, as the body is still to come."""
    raw._prefixcache_listener = listener
    listener.end_with(raw)
    raw.__class__ = _tapped(raw.__class__)
    return True


@lru_cache(maxsize=64)
def _tapped(kind: Any) -> type:
    """A subclass for a response to become. A proxy would fail `isinstance` checks."""

    class Tapped(kind):  # type: ignore[misc]
        _prefixcache_listener: Listener
        _prefixcache_busy = False  # these methods call each other, and only the outermost counts

        def read(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
            outermost = not self._prefixcache_busy
            chunk = self._through(partial(kind.read, self, amt, *args, **kwargs))
            if outermost and (amt is None or amt < 0 or (amt and self._is_spent(chunk))):
                self._prefixcache_listener.end()
            return chunk

        def read1(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
            outermost = not self._prefixcache_busy
            chunk = self._through(partial(kind.read1, self, amt, *args, **kwargs))
            if outermost and amt != 0 and self._is_spent(chunk):
                self._prefixcache_listener.end()
            return chunk

        def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
            return self._each(kind.stream(self, *args, **kwargs))

        def read_chunked(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
            return self._each(kind.read_chunked(self, *args, **kwargs))

        def close(self) -> None:
            try:
                kind.close(self)
            finally:
                if not self._prefixcache_busy:
                    self._prefixcache_listener.end()

        def _each(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
            return chunks if self._prefixcache_busy else self._to_the_end(iter(chunks))

        def _to_the_end(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
            read = partial(next, chunks, None)
            while (chunk := self._through(read)) is not None:
                yield chunk
            self._prefixcache_listener.end()

        def _through(self, read: Callable[[], Any]) -> Any:
            if self._prefixcache_busy:
                return read()
            self._prefixcache_busy = True
            try:
                chunk = read()
            except BaseException as error:
                self._prefixcache_listener.end(error)
                raise
            finally:
                self._prefixcache_busy = False
            if chunk:
                self._prefixcache_listener.feed(chunk)
            return chunk

        def _is_spent(self, chunk: bytes | None) -> bool:
            if not chunk:  # urllib3 1 also returns nothing while its decoder waits for more
                return not hasattr(self, "isclosed") or bool(self.isclosed())
            return getattr(self, "length_remaining", None) == 0 and not self._decoder

    for name in ("read1", "stream", "read_chunked"):
        if not hasattr(kind, name):  # callers ask, and then read in another way
            delattr(Tapped, name)
    return disguised(Tapped, kind)
