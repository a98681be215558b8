"""OpenAI Responses over WebSocket.

The SDK's session helper writes to the socket itself, so the socket is what is watched.
"""

from collections import deque
from functools import partial
from types import ModuleType
from typing import Any, Final

from msgspec import Struct
from msgspec.json import Decoder
from opentelemetry import context

from otel_prefixcache.capture.credentials import secret_of
from otel_prefixcache.capture.lifetime import OpenCall
from otel_prefixcache.capture.patches import Method, Patches, around
from otel_prefixcache.capture.peers import is_suppressed
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.capture.sdks import OPENAI
from otel_prefixcache.model.exchange import Route
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.dialect import MALFORMED
from otel_prefixcache.wire.framing import as_event
from otel_prefixcache.wire.streams import StreamReader
from otel_prefixcache.wire.values import text_of

MODULES: Final = (
    "openai.resources.responses.responses",
    "openai.resources.beta.responses.responses",
)
_LAST_EVENTS: Final = ("response.completed", "response.incomplete", "response.failed")
_MOST_OPEN: Final = 1024


class _Event(Struct, gc=False):
    type: Any = None
    stream_id: str | None = None
    model: Any = None


_decode: Final = Decoder(_Event).decode


class _Hidden:
    """Keeps a suppressed call's place in its lane, so that its events are not another's."""

    answered = ended = False

    def end(self, _error: BaseException | None) -> None:
        self.ended = True


def _is_answered(call: OpenCall | _Hidden) -> bool:
    return call.answered if isinstance(call, _Hidden) else call.call.answered is not None


class _Socket:
    """The calls on one connection. Each lane answers its own in order."""

    def __init__(self, recorder: Recorder, client: Any, patches: Patches) -> None:
        self._recorder = recorder
        self._patches = patches
        self._server, self._endpoint = OPENAI.server_of(client)
        key = str(getattr(client, "api_key", "")).encode(errors="replace")
        self._secret = secret_of({b"authorization": key})
        self._lanes: dict[str | None, deque[OpenCall | _Hidden]] = {}

    def sending(self, message: Any) -> OpenCall | _Hidden | None:
        data, event = _read(message)
        if event.type != "response.create" or not self._patches.active:
            return None
        if sum(map(len, self._lanes.values())) >= _MOST_OPEN:
            self._end_first(next(iter(self._lanes)))
        open_call = self._open(event)
        if isinstance(open_call, _Hidden):
            return open_call
        open_call.call.body = data
        if self._recorder.shares:
            self._recorder.sending(open_call.call)
        return open_call

    def received(self, message: Any) -> None:
        data, event = _read(message)
        lane = self._lanes.get(event.stream_id)
        while lane and lane[0].ended:
            lane.popleft()
        if event.type == "response.created":
            if lane and _is_answered(lane[0]):
                self._end_first(event.stream_id)
            if not lane and self._patches.active:
                self._open(event)  # the server began it, as after steering
                lane = self._lanes[event.stream_id]
        if not lane:
            return
        open_call = lane[0]
        refused = event.type == "error" and not _is_answered(open_call)
        begins = not _is_answered(open_call) and str(event.type).startswith("response.")
        if isinstance(open_call, _Hidden):
            open_call.answered |= begins
        else:
            if begins:
                open_call.call.answered = self._recorder.clock()
            open_call.feed(as_event(data))
        if refused or event.type in _LAST_EVENTS:
            self._end_first(event.stream_id)

    def closed(self, error: BaseException | None = None) -> None:
        while self._lanes:
            self._end_first(next(iter(self._lanes)), error)

    def _open(self, event: _Event) -> OpenCall | _Hidden:
        parent = context.get_current()
        open_call = _Hidden() if is_suppressed(parent) else self._start(event, parent)
        self._lanes.setdefault(event.stream_id, deque()).append(open_call)
        return open_call

    def _start(self, event: _Event, parent: context.Context) -> OpenCall:
        alone = OPENAI.is_alone(None, parent)  # a framework may record these, but no client does
        call = self._recorder.start(
            "responses", self._server, text_of(event.model), parent, alone=alone
        )
        call.streamed, call.secret = True, self._secret
        call.route = Route(model=call.route.model, endpoint=self._endpoint)
        open_call = OpenCall(self._recorder, call)
        open_call.reader = StreamReader(DIALECTS["responses"].reply, self._recorder.clock)
        open_call.end_with(self)
        return open_call

    def _end_first(self, stream_id: str | None, error: BaseException | None = None) -> None:
        lane = self._lanes.get(stream_id)
        open_call = lane.popleft() if lane else None
        if not lane:
            self._lanes.pop(stream_id, None)
        if open_call:
            open_call.end(error)

    def watch(self, socket: Any) -> None:
        guarded = partial(self._recorder.errors.guarded, "hooks")

        def after_send(
            open_call: OpenCall | _Hidden | None, _: Any, error: BaseException | None
        ) -> None:
            if open_call and error:
                open_call.end(error)

        def after_recv(_: None, message: Any, error: BaseException | None) -> None:
            if error is None:
                self.received(message)
            elif type(error).__name__.startswith("ConnectionClosed"):
                self.closed(error)  # a time-out or cancellation leaves the calls going

        socket.send = around(socket.send, self.sending, after_send, guarded)
        socket.recv = around(socket.recv, None, after_recv, guarded)
        socket.close = around(socket.close, None, lambda *_: self.closed(), guarded)


def _read(message: Any) -> tuple[bytes, _Event]:
    try:
        data = message.encode() if isinstance(message, str) else message
        return data, _decode(data)
    except MALFORMED:
        return b"", _Event()


def install(recorder: Recorder, patches: Patches, module: ModuleType) -> None:
    guarded = partial(recorder.errors.guarded, "hooks")

    def watch(manager: Any, socket: Any) -> None:
        client = next(value for name, value in vars(manager).items() if name.endswith("__client"))
        _Socket(recorder, client, patches).watch(socket)

    def wrap(bind: Method) -> Method:
        def connect(manager: Any, *args: Any, **kwargs: Any) -> Any:
            def after(_: None, socket: Any, error: BaseException | None) -> None:
                if error is None and patches.active:
                    watch(manager, socket)

            return around(bind(manager, type(manager)), None, after, guarded)(*args, **kwargs)

        return connect

    names = ("ResponsesConnectionManager", "AsyncResponsesConnectionManager")
    managers = [getattr(module, name) for name in names if hasattr(module, name)]
    patches.replace((manager, "_connect_ws", wrap) for manager in managers)
