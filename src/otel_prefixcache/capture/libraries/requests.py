"""requests. OpenTelemetry's instrumentor for it removes whatever else has wrapped `Session.send`,
so the hook is one layer down."""

from types import ModuleType
from typing import Any

from otel_prefixcache.capture.client import sdk_is_sending
from otel_prefixcache.capture.http_call import Adapter, Claim, HttpCall, bytes_of, is_model_url
from otel_prefixcache.capture.libraries.urllib3_tap import tap_raw
from otel_prefixcache.capture.peers import HTTP_PEERS


class Requests(Adapter):
    peers = HTTP_PEERS

    def install(self, adapters: ModuleType) -> None:
        self.patches.replace([(adapters.HTTPAdapter, "send", self.watching)])

    def begin(self, _adapter: Any, request: Any, *_: Any, **__: Any) -> Claim | None:
        if request.method != "POST" or not is_model_url(request.url):
            return None
        body = bytes_of(request.body)
        if sdk_is_sending(body):
            return None
        return self.claim(request.url, body, request.headers.items())

    def listen(self, call: HttpCall, response: Any) -> bool:
        if retries := getattr(response.raw, "retries", None):
            call.call.resends = len(retries.history)
        if not call.answered(response.status_code, response.headers.items()):
            return False
        if response._content is not False:  # a mock's, or a cache's
            call.feed(response._content or b"")
            return False
        return tap_raw(response.raw, call)
