"""aiohttp. Its replies are pushed into a buffer as they arrive, so that is where they are read."""

from collections.abc import Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

from otel_prefixcache.capture.client import sdk_is_sending
from otel_prefixcache.capture.http_call import (
    Adapter,
    Claim,
    HttpCall,
    as_json,
    bytes_of,
    is_model_url,
)
from otel_prefixcache.capture.lifetime import Listener
from otel_prefixcache.capture.peers import HTTP_PEERS
from otel_prefixcache.capture.taps import disguised


class Aiohttp(Adapter):
    peers = HTTP_PEERS

    def install(self, package: ModuleType) -> None:
        self.patches.replace(
            [
                (package.ClientSession, "_request", self.watching_async),
                (package.ClientRequest, "send", self.telling(_note_attempt)),
            ]
        )

    def begin(self, session: Any, method: str, str_or_url: Any, **options: Any) -> Claim | None:
        if str(method).upper() != "POST":
            return None
        path = getattr(str_or_url, "raw_path", str_or_url)
        if not (isinstance(path, str) and is_model_url(f"/{path}")):  # it may be relative
            return None
        try:
            url = str(session._build_url(str_or_url))
        except (ValueError, AssertionError):  # aiohttp refuses it too
            return None
        value = options.get("json")
        body = _bytes_of(options.get("data")) if value is None else as_json(value)
        if sdk_is_sending(body):
            return None
        given = options.get("headers")
        headers = [*session.headers.items(), *(given.items() if isinstance(given, Mapping) else ())]
        call = self.open(url, body, headers)
        return Claim(self, call) if call else None

    def listen(self, call: HttpCall, response: Any) -> bool:
        return call.answered(response.status, response.headers.items()) and tap_response(
            response, call
        )


def _bytes_of(data: Any) -> bytes | None:
    return bytes_of(getattr(data, "_value", data))  # a Payload holds it


def _note_attempt(claim: Claim, request: Any, *_: Any, **__: Any) -> None:
    if claim.call and request.method == "POST":
        claim.call.sending(_bytes_of(request.body), request.headers.items())


def tap_response(response: Any, listener: Listener) -> bool:
    """Returns whether the body is still to come. What has arrived is fed at once."""
    content = response.content
    if response._body is not None:  # a middleware has read it
        listener.feed(response._body)
        return False
    if arrived := b"".join(getattr(content, "_buffer", ())):
        listener.feed(arrived)
    if error := content.exception():
        listener.end(error)
    if error or content.is_eof():
        return False
    # The buffer has no room for an attribute, so the tap is kept among its callbacks.
    content.on_eof(_Tap(listener))
    listener.end_with(response)
    content.__class__ = _tapped(content.__class__)
    return True


class _Tap:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        # What last broke off a wait for more. The caller may yet wait again.
        self.interruption: BaseException | None = None

    def __call__(self) -> None:
        self.listener.end()


@lru_cache(maxsize=64)
def _tapped(kind: Any) -> type:
    class Tapped(kind):  # type: ignore[misc]
        __slots__ = ()

        def _tap(self) -> _Tap | None:
            for callback in self._eof_callbacks:
                if type(callback) is _Tap:
                    return callback
            return None

        def feed_data(self, data: bytes, *args: Any) -> Any:
            if data and (tap := self._tap()):
                tap.interruption = None
                tap.listener.feed(bytes(data))
            return kind.feed_data(self, data, *args)

        def set_exception(self, error: BaseException, *args: Any, **kwargs: Any) -> None:
            tap = self._tap()
            kind.set_exception(self, error, *args, **kwargs)
            if tap:
                # This is how aiohttp marks a response that its caller has closed.
                closed = error.args == ("Connection closed",)
                tap.listener.end(tap.interruption if closed else error)

        async def _wait(self, *args: Any) -> None:
            try:
                await kind._wait(self, *args)
            except BaseException as error:
                if (tap := self._tap()) and not isinstance(error, GeneratorExit):
                    # A blank one, since its traceback would keep the response alive.
                    tap.interruption = type(error).__new__(type(error))
                raise

    return disguised(Tapped, kind)
