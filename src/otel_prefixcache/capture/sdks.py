"""What differs between the SDKs: which requests are model calls, and who else records them."""

from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from otel_prefixcache.capture.peers import (
    ANTHROPIC_PEERS,
    OPENAI_PEERS,
    Peer,
    has_logfire,
    is_alone,
)
from otel_prefixcache.model.exchange import Api, Server
from otel_prefixcache.telemetry.metrics import is_placeholder
from otel_prefixcache.wire import urls

_CLIENT_PROVIDERS: Final = {
    "Bedrock": "aws.bedrock",
    "Vertex": "gcp.vertex_ai",
    "AzureOpenAI": "azure.ai.openai",
}


class Sdk(Struct, frozen=True):
    package: str
    paths: dict[str, Api]
    peers: tuple[Peer, ...]
    traces_itself: Callable[[Any], bool] | None = None

    def api_of(self, options: Any) -> Api | None:
        api = self.paths.get(options.url.partition("?")[0])
        return api if api and options.method.lower() == "post" else None

    def server_of(self, client: Any) -> tuple[Server, str]:
        """The server that a client talks to, and the endpoint on it."""
        url = client.base_url
        provider = urls.provider_of(url.host) or self.package
        for kind in type(client).__mro__:
            provider = next(
                (p for k, p in _CLIENT_PROVIDERS.items() if k in kind.__name__), provider
            )
        # Both are named as for a call that reaches them through any other library.
        base = urls.without_query(str(url)).rstrip("/")
        target = urls.recognise(f"{base}/chat/completions")
        if target is None:
            return Server(provider), url.host
        return replace(target.server, provider=provider), target.route.endpoint or url.host

    def is_alone(self, client: Any, current: Context) -> bool:
        """Whether no one else will put this call's usage on a span."""
        if self.traces_itself and self.traces_itself(client):
            return False
        if has_logfire(client):
            return False
        return is_alone(self.peers, current)


def _anthropic_traces(client: Any) -> bool:
    tracer = getattr(client, "_tracer", None)
    if tracer is None or isinstance(tracer, trace.NoOpTracer):
        return False
    return not (is_placeholder(tracer) and is_placeholder(trace.get_tracer_provider()))


ANTHROPIC: Final = Sdk(
    "anthropic",
    {"/v1/messages": "messages"},
    ANTHROPIC_PEERS,
    _anthropic_traces,
)
OPENAI: Final = Sdk(
    "openai",
    {"/chat/completions": "chat", "/responses": "responses", "/responses/compact": "responses"},
    OPENAI_PEERS,
)
SDKS: Final = (ANTHROPIC, OPENAI)
