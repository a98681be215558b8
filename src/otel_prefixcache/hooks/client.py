"""Wraps an SDK's base client: `request` for a call's lifetime, `_build_request` for the bytes
sent, and `_process_response` for the reply.

The SDK's own call is never inside a `try` that guards ours.
"""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from functools import wraps
from importlib import import_module
from typing import Any, Final

from opentelemetry import context

from otel_prefixcache.hooks.lifetime import OpenCall
from otel_prefixcache.hooks.sdks import Sdk
from otel_prefixcache.hooks.taps import tap
from otel_prefixcache.prompt import Route
from otel_prefixcache.recorder import Recorder, Server
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.chat import is_usage_chunk
from otel_prefixcache.wire.dialect import text_of
from otel_prefixcache.wire.streams import BodyReader, StreamReader, UsageChunkFilter

_Method = Callable[..., Any]
_MOST_SERVERS: Final = 256


class _Request:
    """One run of `request`."""

    def __init__(self, open_call: OpenCall, client: Any, endpoint: str) -> None:
        self.open_call = open_call
        self.client = client
        self.endpoint = endpoint
        self.sent: Any = None
        self.hides_usage = False
        self.outer = _running.get()
        self.token = context.attach(open_call.call.context)
        _running.set(self)


_running: Final[ContextVar[_Request | None]] = ContextVar("prefixcache_request", default=None)


class ClientHooks:
    def __init__(self, sdk: Sdk, recorder: Recorder) -> None:
        self._sdk = sdk
        self._recorder = recorder
        self._active = True
        self._replaced: list[tuple[type, str, _Method, _Method]] = []
        self._servers: dict[int, tuple[Any, type, Server, str]] = {}

    def install(self) -> None:
        """Replaces every method or, if one is missing, none."""
        base = import_module(f"{self._sdk.package}._base_client")
        planned = [
            (owner, name, vars(owner)[name], wrap)
            for owner, name, wrap in (
                (base.SyncAPIClient, "request", self._wrap_request),
                (base.AsyncAPIClient, "request", self._wrap_async_request),
                (base.BaseClient, "_build_request", self._wrap_build),
                (base.SyncAPIClient, "_process_response", self._wrap_process),
                (base.AsyncAPIClient, "_process_response", self._wrap_process),
            )
        ]
        for owner, name, original, wrap in planned:
            # Another instrumentor's wrapper may only work when bound as a method.
            wrapper = wraps(original)(wrap(original.__get__))
            setattr(owner, name, wrapper)
            self._replaced.append((owner, name, original, wrapper))

    def remove(self) -> None:
        """A wrapper that someone else has wrapped in turn stays, and does nothing."""
        self._active = False
        for owner, name, original, wrapper in self._replaced:
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)

    def _wrap_request(self, bind: _Method) -> _Method:
        def request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = self._begin(client, args, kwargs)
            if running is None:
                return bind(client, type(client))(*args, **kwargs)
            try:
                result = bind(client, type(client))(*args, **kwargs)
            except BaseException as error:
                self._end(running, error)
                raise
            self._end(running, None)
            return result

        return request

    def _wrap_async_request(self, bind: _Method) -> _Method:
        async def request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = self._begin(client, args, kwargs)
            if running is None:
                return await bind(client, type(client))(*args, **kwargs)
            try:
                result = await bind(client, type(client))(*args, **kwargs)
            except BaseException as error:
                self._end(running, error)
                raise
            self._end(running, None)
            return result

        return request

    def _wrap_build(self, bind: _Method) -> _Method:
        def build_request(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = _running.get()
            if running is None or running.client is not client or not self._active:
                return bind(client, type(client))(*args, **kwargs)
            if self._recorder.settings.request_usage and args:
                args = (self._guarded(_asking_for_usage, running, args[0]) or args[0], *args[1:])
            request = bind(client, type(client))(*args, **kwargs)
            running.open_call.call.resends += running.sent is not None
            running.sent = request
            return request

        return build_request

    def _wrap_process(self, bind: _Method) -> _Method:
        def process_response(client: Any, *args: Any, **kwargs: Any) -> Any:
            running = _running.get()
            if running is not None and running.client is client and self._active:
                self._guarded(self._listen, running, kwargs)
            return bind(client, type(client))(*args, **kwargs)

        return process_response

    def _guarded(self, step: _Method, *args: Any) -> Any:
        try:
            return step(*args)
        except Exception as error:
            self._recorder.faults.internal("hooks", error)
            return None

    def _begin(self, client: Any, args: Any, kwargs: dict[str, Any]) -> _Request | None:
        try:
            options = args[1] if len(args) > 1 else kwargs["options"]
            api = self._sdk.api_of(options) if self._active else None
            if api is None:
                return None
            data = options.json_data
            model = text_of(data.get("model")) if isinstance(data, dict) else None
            server, endpoint = self._server_of(client)
            name = getattr(client, "_open_telemetry", _NO_OPTIONS).get("conversation_id")
            call = self._recorder.start(api, server, model, self._sdk.is_alone(client), name)
            call.streamed = bool(kwargs.get("stream"))
            return _Request(OpenCall(self._recorder, call), client, endpoint)
        except Exception as error:
            self._recorder.faults.internal("hooks", error)
            return None

    def _server_of(self, client: Any) -> tuple[Server, str]:
        url = client.base_url
        known = self._servers.get(id(url))
        if known is None or known[1] is not type(client):
            if len(self._servers) >= _MOST_SERVERS:
                self._servers.clear()
            server = self._sdk.server_of(client)
            # Holding the URL keeps its id from being used again.
            known = url, type(client), server, f"{server.address}:{server.port}{url.path}"
            self._servers[id(url)] = known
        return known[2], known[3]

    def _listen(self, running: _Request, arguments: dict[str, Any]) -> None:
        response, open_call = arguments["response"], running.open_call
        if not response.is_success:
            return
        call, dialect = open_call.call, DIALECTS[open_call.call.api]
        call.answered = self._recorder.clock()
        self._note_request(running, response.headers.get(self._sdk.workspace_header))
        if call.streamed and "json" not in response.headers.get("content-type", ""):
            open_call.reader = StreamReader(dialect, self._recorder.clock)
            open_call.hidden_usage = (
                UsageChunkFilter(is_usage_chunk) if running.hides_usage else None
            )
        else:
            open_call.reader = BodyReader(dialect)
        if not hasattr(response, "_content"):
            tap(response, open_call)
            open_call.tapped = True
        elif open_call.hidden_usage:
            response._content = open_call.feed(response.content) + open_call.flush()
        else:
            open_call.reader.feed(response.content)

    def _note_request(self, running: _Request, workspace: str | None = None) -> None:
        call, request = running.open_call.call, running.sent
        if request is not None and call.body is None:
            call.body = getattr(request, "_content", None)
            betas = request.headers.get("anthropic-beta") if call.api == "messages" else None
            call.route = Route(call.model, running.endpoint, workspace, betas)

    def _end(self, running: _Request, error: BaseException | None) -> None:
        open_call = running.open_call
        # A coroutine that is dropped unfinished is closed outside the context it ran in.
        if _running.get() is running:
            context.detach(running.token)
            _running.set(running.outer)
        if not open_call.tapped:
            self._guarded(self._note_request, running)
        running.client = running.sent = None
        if error is not None or not open_call.tapped:
            open_call.end(error)


_NO_OPTIONS: Final[dict[str, Any]] = {}


def _asking_for_usage(running: _Request, options: Any) -> Any:
    """A copy of a chat stream's options that asks for usage, unless the caller has."""
    call = running.open_call.call
    if call.api != "chat" or not call.streamed or not isinstance(options.json_data, dict):
        return None
    extra = dict(options.extra_json or {})
    given = extra.get("stream_options") or options.json_data.get("stream_options") or {}
    if given.get("include_usage"):
        return None
    options = copy(options)
    options.extra_json = extra | {"stream_options": {**given, "include_usage": True}}
    running.hides_usage = True
    return options
