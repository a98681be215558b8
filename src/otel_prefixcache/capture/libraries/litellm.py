"""LiteLLM's routes that are written in Rust, and so pass no Python HTTP library.

Rust tells Python of each request and reply through a module of callbacks, and hands over a
stream's chunks through a Python iterator.
"""

from types import ModuleType
from typing import Any, Final

from otel_prefixcache.capture.http_call import Adapter, Claim, HttpCall, as_json
from otel_prefixcache.capture.patches import Method
from otel_prefixcache.capture.peers import HTTP_PEERS

EXECUTION: Final = "litellm.rust_bridge.execution"
CALLBACKS: Final = "litellm.rust_bridge.host.callbacks_legacy_python"


class LiteLlm(Adapter):
    peers = HTTP_PEERS

    def install(self, execution: ModuleType) -> None:
        streams = execution.AsyncStream, execution.SyncStream
        self.patches.replace(
            [
                (execution, "drive", self.watching_async),
                (execution, "run", self.watching),
                *((kind, "__init__", self.telling(_note_stream)) for kind in streams),
                (streams[0], "__anext__", _reading_async),
                (streams[1], "__next__", _reading),
                (streams[0], "aclose", _closing),
                (streams[1], "close", _closing),
            ]
        )

    def install_callbacks(self, callbacks: ModuleType) -> None:
        self.patches.replace(
            [
                (callbacks, "pre_call", self.telling(self._note_request)),
                (callbacks, "record_response", self.telling(_note_response)),
            ]
        )

    def begin(self, *_: Any, **__: Any) -> Claim:
        # The request is not known yet. Until it is, LiteLLM's hooks may make calls of their own.
        return Claim(self, held=False)

    def listen(self, call: HttpCall, result: Any) -> bool:
        return call.tapped

    def _note_request(
        self, claim: Claim, _module: Any, _logger: Any, _input: Any, _key: Any, request: Any
    ) -> None:
        if claim.call:
            claim.call.end()
        body = as_json(request.get("complete_input_dict"))
        claim.call = self.open(str(request.get("api_base")), body)
        claim.held = claim.call is not None  # a client of the caller's own sends through httpx
        if claim.call:
            claim.call.sending(body, (request.get("headers") or {}).items())


def _note_response(
    claim: Claim,
    _module: Any,
    _logger: Any,
    status: int,
    headers: Any,
    body: str,
    streamed: bool,
    sent: Any,
) -> None:
    call, claim.held = claim.call, False
    if call is None or call.ended:
        return
    if sent:
        call.describe_request(sent[2], sent[1].items())
    call.call.streamed = streamed
    # Even Bedrock's binary stream is handed over as server-sent events.
    headers = [(name, value) for name, value in headers if name.lower() != "content-type"]
    if call.answered(status, headers) and not streamed:
        call.feed(body.encode(errors="replace"))
        call.end()


def _note_stream(claim: Claim, stream: Any, *_: Any) -> None:
    if call := claim.call:
        stream._prefixcache_call, call.tapped = call, True
        call.end_with(stream)


def _reading(bind: Method) -> Method:
    def read(stream: Any) -> Any:
        call = vars(stream).get("_prefixcache_call")
        if call is None:
            return bind(stream, type(stream))()
        try:
            chunk = bind(stream, type(stream))()
        except BaseException as error:
            call.end(None if isinstance(error, StopIteration) else error)
            raise
        return call.feed(chunk) if isinstance(chunk, bytes) else chunk

    return read


def _reading_async(bind: Method) -> Method:
    async def read(stream: Any) -> Any:
        # The method may call itself, and the chunk must be fed only once.
        call = vars(stream).pop("_prefixcache_call", None)
        if call is None:
            return await bind(stream, type(stream))()
        try:
            chunk = await bind(stream, type(stream))()
        except BaseException as error:
            call.end(None if isinstance(error, StopAsyncIteration | GeneratorExit) else error)
            raise
        stream._prefixcache_call = call
        return call.feed(chunk) if isinstance(chunk, bytes) else chunk

    return read


def _closing(bind: Method) -> Method:
    def close(stream: Any) -> Any:
        if call := vars(stream).get("_prefixcache_call"):
            call.end()
        return bind(stream, type(stream))()

    return close
