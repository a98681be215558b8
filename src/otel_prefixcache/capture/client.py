"""Wraps an SDK's base client: `request` for a call's lifetime, `_build_request` for the bytes
sent, and `_process_response` for the reply.

The SDK's own call is never inside a `try` that guards ours.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Final

from msgspec import Struct
from opentelemetry import context, trace

from otel_prefixcache.capture.credentials import WANTED_HEADERS, secret_of
from otel_prefixcache.capture.lifetime import Listener, OpenCall
from otel_prefixcache.capture.patches import Method, Patches, Wrap, around
from otel_prefixcache.capture.peers import (
    bypassers,
    descendants,
    has_logfire,
    is_suppressed,
    unsuppressed,
)
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.capture.results import BACKGROUND_URL, BATCH_URL, BatchResults, Retrieval
from otel_prefixcache.capture.sdks import Sdk
from otel_prefixcache.capture.taps import header_pairs, headers_of, tap
from otel_prefixcache.model.exchange import Api, Route, Server
from otel_prefixcache.wire import DIALECTS, reply_reader
from otel_prefixcache.wire.headers import picked, route_with
from otel_prefixcache.wire.streams import BodyReader, StreamReader, UsageChunkFilter
from otel_prefixcache.wire.values import model_of

_MOST_SERVERS: Final = 256


class _Request(Struct, kw_only=True):
    """One run of `request`."""

    open_call: OpenCall
    client: Any
    endpoint: str
    outer: "_Request | None"
    token: Any  # of the context that holds the call's span
    sent: Any = None
    hides_usage: bool = False

    __repr__ = object.__repr__  # as for a LiveCall


_running: Final[ContextVar[_Request | None]] = ContextVar("prefixcache_request", default=None)


def sdk_is_sending(body: bytes | None, http_client: object = None) -> bool:
    """Whether an HTTP library's request is the one of an SDK's call, which is recorded here."""
    running = _running.get()
    if running is None or running.sent is None:
        return False
    if http_client is not None and http_client is getattr(running.client, "_client", None):
        return True
    return body is None or body == getattr(running.sent, "_content", None)


@contextmanager
def _unrecorded() -> Iterator[None]:
    """Keeps a request made inside a model call, as by middleware, from passing for that call."""
    if outer := _running.get():
        _running.set(None)
    try:
        yield
    finally:
        if outer and _running.get() is None:
            _running.set(outer)


class ClientHooks:
    def __init__(self, sdk: Sdk, recorder: Recorder, patches: Patches) -> None:
        self._sdk = sdk
        self._recorder = recorder
        self._patches = patches
        self._guarded = partial(recorder.errors.guarded, "hooks")
        self._servers: dict[int, tuple[Any, type, Server, str]] = {}

    def install(self, package: ModuleType) -> None:
        base = import_module(f"{package.__name__}._base_client")
        methods: list[tuple[Any, str, Wrap]] = [
            (base.SyncAPIClient, "request", self._wrap_request),
            (base.AsyncAPIClient, "request", self._wrap_async_request),
            (base.BaseClient, "_build_request", self._wrap_build),
            (base.SyncAPIClient, "_process_response", self._wrap_process),
            (base.AsyncAPIClient, "_process_response", self._wrap_process),
        ]
        if self._sdk.package == "anthropic" and hasattr(base.SyncAPIClient, "_attempt_request"):
            methods += [
                (base.SyncAPIClient, "_attempt_request", self._wrap_attempt),
                (base.AsyncAPIClient, "_attempt_request", self._wrap_attempt),
            ]
        self._bases = methods[:2]
        self._patches.replace(methods)
        for owner, _, _ in self._bases:
            self._hook_bypassers(owner, descendants(owner))

    def _hook_bypassers(self, kind: type, owners: Iterable[Any]) -> None:
        base, name, wrap = next(each for each in self._bases if issubclass(kind, each[0]))
        found = bypassers(base, owners, self._patches.is_ours)
        self._patches.replace((owner, name, wrap) for owner in found)

    def _wrap_request(self, bind: Method) -> Method:
        def request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = self._begin(client, args, kwargs)
            if running is None:
                with _unrecorded():
                    return bind(client, type(client))(*args, **kwargs)
            try:
                result = bind(client, type(client))(*args, **kwargs)
            except BaseException as error:
                self._end(running, error)
                raise
            self._end(running, None)
            return result

        return request

    def _wrap_async_request(self, bind: Method) -> Method:
        async def request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = self._begin(client, args, kwargs)
            if running is None:
                with _unrecorded():
                    return await bind(client, type(client))(*args, **kwargs)
            try:
                result = await bind(client, type(client))(*args, **kwargs)
            except BaseException as error:
                self._end(running, error)
                raise
            self._end(running, None)
            return result

        return request

    def _wrap_build(self, bind: Method) -> Method:
        def build_request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = _running.get()
            if running is None or running.client is not client or not self._patches.active:
                if self._patches.active:
                    # An instrumentor that is turned off puts back the `request` that it found.
                    self._guarded(self._hook_bypassers, type(client), (client, *type(client).mro()))
                return bind(client, type(client))(*args, **kwargs)
            if self._recorder.settings.request_usage and args:
                args = (self._guarded(_asking_for_usage, running, args[0]) or args[0], *args[1:])
            request = bind(client, type(client))(*args, **kwargs)
            running.open_call.call.resends += running.sent is not None
            running.sent = request
            if self._recorder.shares:
                self._guarded(self._share, running)
            return request

        return build_request

    def _wrap_process(self, bind: Method) -> Method:
        def process_response(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = _running.get()
            if running is not None and running.client is client and self._patches.active:
                self._guarded(self._listen, running, kwargs.get("response"))
            elif self._patches.active:
                self._guarded(self._listen_for_results, client, kwargs)
            return bind(client, type(client))(*args, **kwargs)

        return process_response

    def _wrap_attempt(self, bind: Method) -> Method:
        """Middleware may send further billed requests, even after `request` has returned."""

        def attempt_request(client: Any, *args: Any, **kwargs: Any) -> Any:
            attempt = bind(client, type(client))
            if not getattr(client, "_middleware", None):
                return attempt(*args, **kwargs)

            def before(options: Any) -> _Request | None:
                first = _running.get()
                if first is not None and first.client is client:
                    if first.open_call.call.answered is None:
                        return None
                    if not first.open_call.tapped:
                        first.open_call.end()
                return self._begin(client, (None, options), kwargs)

            return around(attempt, before, self._end_further_request, self._guarded)(
                *args, **kwargs
            )

        return attempt_request

    def _end_further_request(
        self, running: _Request | None, result: Any, error: BaseException | None
    ) -> None:
        if running is None:
            return
        if error is None:
            response = result[0]
            running.open_call.call.error = (
                None if response.is_success else f"{response.status_code}"
            )
            self._guarded(self._listen, running, response)
        self._end(running, error)

    def _begin(self, client: Any, args: Any, kwargs: dict[str, Any]) -> _Request | None:
        recorder = self._recorder
        try:
            options = args[1] if len(args) > 1 else kwargs["options"]
            api = self._sdk.api_of(options) if self._patches.active else None
            if api is None:
                return None
            parent = context.get_current()
            suppressed = is_suppressed(parent)
            if suppressed and not has_logfire(client):
                return None
            data, extra = options.json_data, options.extra_json
            data = extra if extra and "model" in extra else data
            model = model_of(data.get("model")) if isinstance(data, dict) else None
            server, endpoint = self._server_of(client)
            name = getattr(client, "_open_telemetry", _NO_OPTIONS).get("conversation_id")
            if suppressed:
                with unsuppressed():
                    parent = context.get_current()
                    call = recorder.start(api, server, model, parent, alone=False, name=name)
                call.span.context = trace.set_span_in_context(call.span.span)
            else:
                alone = self._sdk.is_alone(client, parent)
                call = recorder.start(api, server, model, parent, alone=alone, name=name)
            call.streamed = bool(kwargs.get("stream"))
            running = _Request(
                open_call=OpenCall(recorder, call),
                client=client,
                endpoint=endpoint,
                outer=_running.get(),
                token=context.attach(call.span.context),
            )
            _running.set(running)
        except Exception as error:
            recorder.errors.internal("hooks", error)
            return None
        return running

    def _server_of(self, client: Any) -> tuple[Server, str]:
        url = client.base_url
        known = self._servers.get(id(url))
        if known is None or known[1] is not type(client):
            if len(self._servers) >= _MOST_SERVERS:
                self._servers.clear()
            # Holding the URL keeps its id from being used again.
            known = url, type(client), *self._sdk.server_of(client)
            self._servers[id(url)] = known
        return known[2], known[3]

    def _listen(self, running: _Request, response: Any) -> None:
        open_call = running.open_call
        call = open_call.call
        if call.answered is not None or not response.is_success:
            return
        call.answered = self._recorder.clock()
        headers = headers_of(response)
        self._note_request(running, headers)
        open_call.reader = self._reader(call.api, headers, call.streamed)
        asked = DIALECTS[call.api].usage_request
        if asked and running.hides_usage and isinstance(open_call.reader, StreamReader):
            open_call.hidden_usage = UsageChunkFilter(asked.is_answer)
        open_call.tapped = tap(response, headers, open_call)

    def _listen_for_results(self, client: Any, arguments: dict[str, Any]) -> None:
        url, response = arguments["options"].url, arguments["response"]
        hidden = is_suppressed(context.get_current()) and not has_logfire(client)
        if hidden or not response.is_success:
            return
        listener: Listener
        if BATCH_URL.search(url):
            listener = BatchResults(self._recorder, self._server_of(client)[0], url)
        elif BACKGROUND_URL.match(url):
            # Some instrumentors count what is retrieved.
            alone = self._sdk.is_alone(client, context.get_current())
            listener = Retrieval(self._recorder, self._server_of(client)[0], alone)
            listener.reader = self._reader("responses", headers_of(response), arguments["stream"])
        else:
            return
        if not tap(response, headers_of(response), listener):
            listener.end()

    def _reader(
        self, api: Api, headers: dict[bytes, bytes], streamed: bool
    ) -> StreamReader | BodyReader:
        return reply_reader(api, headers.get(b"content-type", b""), streamed, self._recorder.clock)

    def _share(self, running: _Request) -> None:
        self._note_request(running, {})
        self._recorder.sending(running.open_call.call)

    def _note_request(self, running: _Request, response_headers: dict[bytes, bytes]) -> None:
        call, request = running.open_call.call, running.sent
        if request is not None:
            headers = picked(header_pairs(request), WANTED_HEADERS)
            call.body, call.secret = getattr(request, "_content", None), secret_of(headers)
            route = Route(call.route.model, running.endpoint)
            call.route = route_with(call.api, route, headers, response_headers)

    def _end(self, running: _Request, error: BaseException | None) -> None:
        open_call = running.open_call
        # A coroutine that is dropped unfinished is closed outside the context it ran in.
        if _running.get() is running:
            context.detach(running.token)
            _running.set(running.outer)
        if open_call.call.answered is None:
            self._guarded(self._note_request, running, {})
        running.client = running.sent = None
        if error is not None or not open_call.tapped:
            open_call.end(error)


_NO_OPTIONS: Final[dict[str, Any]] = {}


def _asking_for_usage(running: _Request, options: Any) -> Any:
    """A copy of a chat stream's options that asks for usage, unless the caller has."""
    call = running.open_call.call
    ask = DIALECTS[call.api].usage_request
    if not (ask and call.streamed and isinstance(options.json_data, dict)):
        return None
    extra = dict(options.extra_json or {})
    added = ask.fields(options.json_data | {name: each for name, each in extra.items() if each})
    if added is None:
        return None
    options = copy(options)
    options.extra_json = extra | added
    running.hides_usage = True
    return options
