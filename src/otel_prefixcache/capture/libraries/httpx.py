"""httpx and httpx2. The hooked method spans a request's redirects and authentication."""

from types import ModuleType
from typing import Any, Final

from otel_prefixcache.capture.client import sdk_is_sending
from otel_prefixcache.capture.http_call import Adapter, Claim, HttpCall, bytes_of
from otel_prefixcache.capture.peers import HTTP_PEERS
from otel_prefixcache.capture.taps import header_pairs, headers_of, tap
from otel_prefixcache.wire.urls import may_be_model_call

# These call an application in this process, whose own model calls are other calls.
_APPLICATION_TRANSPORTS: Final = ("ASGITransport", "WSGITransport", "_TestClientTransport")


class Httpx(Adapter):
    peers = HTTP_PEERS

    def install(self, package: ModuleType) -> None:
        # Not `send`: the OpenAI SDK takes a slower path for a client that replaces it.
        self.patches.replace(
            [
                (package.Client, "_send_handling_auth", self.watching),
                (package.AsyncClient, "_send_handling_auth", self.watching_async),
            ]
        )

    def begin(self, client: Any, request: Any, *_: Any, **__: Any) -> Claim | None:
        if request.method != "POST" or not may_be_model_call(request.url._uri_reference.path):
            return None
        body = getattr(request, "_content", None)  # absent for a generator or a file
        if sdk_is_sending(body, client):
            claim: Claim | None = Claim()
        else:
            body = body or bytes_of(getattr(request.stream, "_stream", None))
            claim = self.claim(str(request.url), body, header_pairs(request))
        if claim and type(client._transport).__name__ in _APPLICATION_TRANSPORTS:
            claim.held = False
        return claim

    def listen(self, call: HttpCall, response: Any) -> bool:
        request = response.request  # as authentication left it
        call.describe_request(getattr(request, "_content", None), header_pairs(request))
        headers = headers_of(response)
        return call.answered(response.status_code, headers.items()) and tap(response, headers, call)
