"""What the adapters in libraries/ share: telling a model call from other requests, and its life.

A call may pass through several hooked layers, as LiteLLM's do through httpx and then aiohttp. The
outermost takes it, and holds a claim that makes the others let it by.
"""

import gzip
import io
import json
import zlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Final
from urllib.parse import parse_qs

import msgspec
from opentelemetry import context

from otel_prefixcache.capture.credentials import WANTED_HEADERS, secret_of
from otel_prefixcache.capture.lifetime import OpenCall
from otel_prefixcache.capture.live_call import LiveCall
from otel_prefixcache.capture.patches import Method, Patches, Wrap
from otel_prefixcache.capture.peers import Peer, is_alone, is_suppressed
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.wire import reply_reader, urls
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES
from otel_prefixcache.wire.headers import (
    RESPONSE_HEADERS,
    Headers,
    picked,
    route_with,
)

_PEEK_BYTES: Final = 64
_GZIP_MAGIC: Final = b"\x1f\x8b"
_OWN_HOSTS: Final = ("api.anthropic.com", "api.openai.com")
_OF_ANTHROPIC: Final = frozenset((b"anthropic-version",))
_OF_RESPONSE: Final = RESPONSE_HEADERS | {b"content-type"}


class HttpCall(OpenCall):
    """One model call, as an HTTP library makes it."""

    no_usage = (  # REQUEST_USAGE acts only on the OpenAI SDK
        "A chat stream carried no usage, so its cache reads are unknown. Send "
        '"stream_options": {"include_usage": true} in the request.'
    )

    def __init__(self, recorder: Recorder, call: LiveCall, url: str) -> None:
        super().__init__(recorder, call)
        self._headers: dict[bytes, bytes] = {}
        self._attempts = 0
        # Gemini also takes its key in the query.
        keys = parse_qs(url.partition("?")[2]).get("key") if "key=" in url else None
        self._url_secret = keys and secret_of({b"x-goog-api-key": keys[0].encode(errors="replace")})

    def sending(self, body: bytes | None, headers: Headers) -> None:
        """An attempt is about to be sent."""
        self.call.resends, self._attempts = self._attempts, self._attempts + 1
        self.describe_request(body, headers)
        if self.recorder.shares:
            self.recorder.sending(self.call)

    def describe_request(self, body: bytes | None, headers: Headers) -> None:
        call = self.call
        self._headers = picked(headers, WANTED_HEADERS)
        call.body = _unpacked(body) or call.body
        call.secret = secret_of(self._headers) or self._url_secret or None
        call.route = route_with(call.api, call.route, self._headers, {})

    def answered(self, status: int, headers: Headers) -> bool:
        """Returns whether it succeeded. If so, the reply's decompressed bytes are to be fed."""
        call, clock = self.call, self.recorder.clock
        if not 200 <= status < 300:
            call.error = str(status)
            return False
        call.answered, found = clock(), picked(headers, _OF_RESPONSE)
        call.route = route_with(call.api, call.route, self._headers, found)
        self.reader = reply_reader(call.api, found.get(b"content-type", b""), call.streamed, clock)
        return True

    def finish(self, error: BaseException | None) -> None:
        if self.reader is not None and self.reader.first_token is not None:
            self.call.streamed = True  # a request that could not be read did not say so
        super().finish(error)


class Claim:
    """Tasks that are started while a call is being sent inherit this, so it has to be given up."""

    __slots__ = ("by", "call", "held")

    def __init__(self, by: object = None, call: HttpCall | None = None, held: bool = True) -> None:
        self.by = by
        self.call = call
        self.held = held


_claim: Final[ContextVar[Claim | None]] = ContextVar("prefixcache_claim", default=None)


class Adapter:
    """Hooks one library. A subclass says which methods, and how to read their arguments."""

    peers: tuple[Peer, ...] = ()
    # Gets the arguments of every request, so it must be quick to return None.
    begin: Callable[..., Claim | None]

    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self.recorder = recorder
        self.patches = patches
        self.guarded = partial(recorder.errors.guarded, "hooks")

    def listen(self, call: HttpCall, result: Any) -> bool:
        """Gets what the library returned. Returns whether the reply is still to come."""
        raise NotImplementedError

    def claim(self, url: str, body: bytes | None, headers: Headers | None = None) -> Claim | None:
        """Without `headers`, the adapter says later when the request is being sent."""
        call = self.open(url, body, headers or ())
        if call and headers is not None:
            self.guarded(call.sending, body, headers)
        return Claim(self, call) if call else None

    def open(self, url: str, body: bytes | None, headers: Headers = ()) -> HttpCall | None:
        """Starts a call, unless this POST is none. `body` is None if it cannot be read."""
        parent, target = context.get_current(), urls.recognise(url)
        if target is None or is_suppressed(parent):
            return None
        body = _unpacked(body)
        vouched = body is None and _is_for_a_provider(target, headers)
        settled = target.for_body(body or b"", self.recorder.engine.abridged)
        target = settled or (target if vouched else None)
        if target is None:
            return None
        alone = is_alone(self.peers, parent)
        call = self.recorder.start(
            target.api, target.server, target.route.model, parent, alone=alone
        )
        call.route, call.streamed, call.body = target.route, bool(target.streamed), body
        return HttpCall(self.recorder, call, url)

    def watching(self, bind: Method) -> Method:
        """Wraps the method that sends a request. Its call is never inside a `try` of our faults."""

        def send(owner: Any, *args: Any, **kwargs: Any) -> Any:
            entered = self._enter(owner, args, kwargs)
            if entered is None:
                return bind(owner, type(owner))(*args, **kwargs)
            try:
                result = bind(owner, type(owner))(*args, **kwargs)
            except BaseException as error:
                self._leave(*entered, None, error)
                raise
            self._leave(*entered, result, None)
            return result

        return send

    def watching_async(self, bind: Method) -> Method:
        async def send(owner: Any, *args: Any, **kwargs: Any) -> Any:
            entered = self._enter(owner, args, kwargs)
            if entered is None:
                return await bind(owner, type(owner))(*args, **kwargs)
            try:
                result = await bind(owner, type(owner))(*args, **kwargs)
            except BaseException as error:
                self._leave(*entered, None, error)
                raise
            self._leave(*entered, result, None)
            return result

        return send

    def telling(self, note: Callable[..., None]) -> Wrap:
        """Wraps a step within a send. `note` first gets the claim and the step's arguments."""

        def wrap(bind: Method) -> Method:
            def step(owner: Any, *args: Any, **kwargs: Any) -> Any:
                claim = _claim.get()
                if claim is not None and claim.by is self:
                    self.guarded(partial(note, claim, owner, *args, **kwargs))
                return bind(owner, type(owner))(*args, **kwargs)

            return step

        return wrap

    def _enter(self, owner: Any, args: Any, kwargs: Any) -> tuple[Claim, Claim | None, Any] | None:
        outer = _claim.get()
        if not self.patches.active or (outer is not None and outer.held):
            return None
        try:
            claim = self.begin(owner, *args, **kwargs)
        except Exception as error:
            self.recorder.errors.internal("hooks", error)
            return None
        if claim is None:
            return None
        _claim.set(claim)
        # So that an HTTP instrumentor's span is a child of the call's.
        return claim, outer, claim.call and context.attach(claim.call.call.span.context)

    def _leave(
        self,
        claim: Claim,
        outer: Claim | None,
        token: Any,
        result: Any,
        error: BaseException | None,
    ) -> None:
        call, claim.call, claim.by, claim.held = claim.call, None, None, False
        # A coroutine that is dropped unfinished is closed outside the context it ran in.
        if _claim.get() is claim:
            _claim.set(outer)
            if token:
                context.detach(token)
        if call is None:
            return
        if error is not None or not self.guarded(self.listen, call, result):
            call.end(error)


def is_model_url(url: str) -> bool:
    return urls.may_be_model_call(url.partition("?")[0])


def _is_for_a_provider(target: urls.Target, headers: Headers) -> bool:
    """For a path that other applications use too, when there is no body to tell by."""
    if len(target.candidates) > 1:  # only the body says which API it is for
        return False
    host = target.server.address or ""
    return bool(host in _OWN_HOSTS or urls.provider_of(host) or picked(headers, _OF_ANTHROPIC))


def _unpacked(body: bytes | None) -> bytes | None:
    if body is None or not body.startswith(_GZIP_MAGIC):
        return body
    try:
        return bytes_of(gzip.GzipFile(fileobj=io.BytesIO(body)))
    except (OSError, EOFError, zlib.error):
        return None


def bytes_of(body: object) -> bytes | None:
    """A request's body, if reading it takes nothing from the library."""
    if isinstance(body, str):
        return body.encode(errors="replace")
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if isinstance(body, list | tuple) and all(isinstance(part, bytes) for part in body):
        return b"".join(body)
    file: Any = body
    if hasattr(file, "__aiter__") or not (hasattr(file, "seekable") and file.seekable()):
        return None
    position = file.tell()
    try:
        # An upload to a path that only looks like a model's is not taken into memory.
        if not (bytes_of(file.read(_PEEK_BYTES)) or b"").lstrip().startswith(b"{"):
            return None
        file.seek(position)
        return bytes_of(file.read(MAX_EVENT_BYTES))
    finally:
        file.seek(position)


def as_json(value: object) -> bytes:
    """Stands in for a body that its library has yet to serialise."""
    try:
        return msgspec.json.encode(value, enc_hook=lambda _: None)
    except (TypeError, UnicodeError):  # an odd key, or half of a surrogate pair
        return json.dumps(value, default=lambda _: None, skipkeys=True).encode()
