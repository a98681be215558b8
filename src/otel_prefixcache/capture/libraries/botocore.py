"""botocore, and so boto3, and aiobotocore. The hooked method spans a request's retries."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType, SimpleNamespace
from typing import Any, Final

from otel_prefixcache.capture.http_call import Adapter, Claim, HttpCall, bytes_of, is_model_url
from otel_prefixcache.capture.libraries.aiohttp import tap_response
from otel_prefixcache.capture.libraries.urllib3_tap import tap_raw
from otel_prefixcache.capture.patches import Method
from otel_prefixcache.capture.peers import BEDROCK_PEERS
from otel_prefixcache.capture.taps import headers_of, tap

_ERROR_EVENTS: Final = ("error", "exception")


class Botocore(Adapter):
    peers = BEDROCK_PEERS

    def install(self, endpoint: ModuleType) -> None:
        self._hook(endpoint.Endpoint, self.watching)

    def install_async(self, endpoint: ModuleType) -> None:
        self._hook(endpoint.AioEndpoint, self.watching_async)

    def _hook(self, owner: type, watching: Any) -> None:
        self.patches.replace(
            [
                (owner, "_send_request", watching),
                (owner, "_get_response", self.telling(_note_attempt)),
            ]
        )

    def begin(self, _endpoint: Any, request_dict: Any, operation_model: Any) -> Claim | None:
        if request_dict["method"] != "POST" or not is_model_url(request_dict["url"]):
            return None
        return self.claim(request_dict["url"], bytes_of(request_dict["body"]))

    def listen(self, call: HttpCall, result: Any) -> bool:
        response, parsed = result
        if not call.answered(response.status_code, response.headers.items()):
            # The code is the name of the exception that the caller gets.
            call.call.error = parsed.get("Error", {}).get("Code") or call.call.error
            return False
        if response._content is not None:
            call.feed(response._content)
            return False
        for stream in parsed.values():
            if frames := getattr(stream, "_event_generator", None):
                watched = _async_frames if hasattr(frames, "__aiter__") else _frames
                stream._event_generator = watched(frames, call)
                parse = stream._parser.parse
                parsing = _parse_async_event if iscoroutinefunction(parse) else _parse_event
                stream._parser = SimpleNamespace(parse=partial(parsing, parse, call))
        raw = response.raw
        if hasattr(raw, "aiter_raw"):  # aiobotocore can be set to use httpx
            return tap(raw, headers_of(raw), call)
        return (tap_response if hasattr(raw, "raw_headers") else tap_raw)(raw, call)


def _frames(frames: Iterator[Any], call: HttpCall) -> Iterator[Any]:
    """botocore raises on a corrupt frame and on an error event, and leaves the stream open."""
    try:
        for frame in frames:
            if frame.headers.get(":message-type") in _ERROR_EVENTS:
                call.end()  # the reply has the error's name
            yield frame
    except Exception as error:
        call.end(error)
        raise


async def _async_frames(frames: AsyncIterator[Any], call: HttpCall) -> AsyncIterator[Any]:
    try:
        async for frame in frames:
            if frame.headers.get(":message-type") in _ERROR_EVENTS:
                call.end()
            yield frame
    except Exception as error:
        call.end(error)
        raise


def _parse_event(parse: Method, call: HttpCall, *args: Any) -> Any:
    """The same holds for a whole frame whose content is not what the API describes."""
    try:
        return parse(*args)
    except Exception as error:
        call.end(error)
        raise


async def _parse_async_event(parse: Method, call: HttpCall, *args: Any) -> Any:
    try:
        return await parse(*args)
    except Exception as error:
        call.end(error)
        raise


def _note_attempt(claim: Claim, _endpoint: Any, request: Any, *_: Any, **__: Any) -> None:
    # Signing may fetch credentials, in a request of its own.
    if claim.call and is_model_url(request.url):
        claim.call.sending(bytes_of(request.body), request.headers.items())
