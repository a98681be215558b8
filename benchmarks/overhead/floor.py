"""What is left of our cost when the request is never read: the span, the reply and the metrics."""

from otel_prefixcache import PrefixCacheInstrumentor
from otel_prefixcache.capture.client import ClientHooks


class WithoutRequests:
    def instrument(self):
        assert hasattr(ClientHooks, "_note_request")
        ClientHooks._note_request = lambda *_: None
        PrefixCacheInstrumentor().instrument()
