"""What differs between the SDKs: which requests are model calls, and who else records them."""

import sys
from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context

from otel_prefixcache.capture.peers import Peer
from otel_prefixcache.model.exchange import Api, Server
from otel_prefixcache.telemetry.metrics import is_placeholder
from otel_prefixcache.telemetry.names import OPERATION, SCOPE

_HOST_PROVIDERS: Final = {
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    ".openai.azure.com": "azure.ai.openai",
}
_CLIENT_PROVIDERS: Final = {
    "Bedrock": "aws.bedrock",
    "Vertex": "gcp.vertex_ai",
    "AzureOpenAI": "azure.ai.openai",
}
_INFERENCE_OPERATIONS: Final = ("chat", "text_completion", "generate_content")
# A framework may send a request from a task of its own, where the stack does not show it.
_ANYWHERE: Final = ""
# They record from callbacks, so their span is not the current one when the call starts.
_LANGCHAIN_PEERS: Final = (
    Peer("opentelemetry.instrumentation.langchain", "LangchainInstrumentor", _ANYWHERE),
    Peer("openinference.instrumentation.langchain", "LangChainInstrumentor", _ANYWHERE),
)


class Sdk(Struct, frozen=True):
    package: str
    paths: dict[str, Api]
    workspace_header: bytes
    peers: tuple[Peer, ...]
    traces_itself: Callable[[Any], bool] | None = None

    def api_of(self, options: Any) -> Api | None:
        api = self.paths.get(options.url.partition("?")[0])
        return api if api and options.method.lower() == "post" else None

    def server_of(self, client: Any) -> tuple[Server, str]:
        """The server that a client talks to, and the endpoint on it."""
        url = client.base_url
        provider = next(
            (p for host, p in _HOST_PROVIDERS.items() if url.host.endswith(host)), self.package
        )
        for kind in type(client).__mro__:
            provider = next(
                (p for k, p in _CLIENT_PROVIDERS.items() if k in kind.__name__), provider
            )
        port = url.port or (443 if url.scheme == "https" else 80)
        return Server(provider, url.host, port), f"{url.host}:{port}{url.path}"

    def is_alone(self, client: Any, current: Context) -> bool:
        """Whether no one else will put this call's usage on a span."""
        if self.traces_itself and self.traces_itself(client):
            return False
        if getattr(client, "_is_instrumented_by_logfire", False):
            return False
        for peer in self.peers:
            if peer.module in sys.modules and peer.records_this_call():
                return False
        # A framework's own span for this very call.
        parent: Any = trace.get_current_span(current) if current else None
        described = getattr(parent, "attributes", None)
        if not described or described.get(OPERATION) not in _INFERENCE_OPERATIONS:
            return True
        return bool(parent.instrumentation_scope and parent.instrumentation_scope.name == SCOPE)


def _anthropic_traces(client: Any) -> bool:
    tracer = getattr(client, "_tracer", None)
    if tracer is None or isinstance(tracer, trace.NoOpTracer):
        return False
    return not (is_placeholder(tracer) and is_placeholder(trace.get_tracer_provider()))


ANTHROPIC: Final = Sdk(
    "anthropic",
    {"/v1/messages": "messages"},
    b"anthropic-workspace-id",
    (
        Peer("opentelemetry.instrumentation.genai.anthropic", "AnthropicInstrumentor"),
        Peer("opentelemetry.instrumentation.anthropic", "AnthropicInstrumentor"),
        Peer("openinference.instrumentation.anthropic", "AnthropicInstrumentor"),
        *_LANGCHAIN_PEERS,
    ),
    _anthropic_traces,
)
OPENAI: Final = Sdk(
    "openai",
    {"/chat/completions": "chat", "/responses": "responses", "/responses/compact": "responses"},
    b"openai-organization",
    (
        Peer("opentelemetry.instrumentation.genai.openai", "OpenAIInstrumentor"),
        Peer("opentelemetry.instrumentation.openai_v2", "OpenAIInstrumentor"),
        Peer("opentelemetry.instrumentation.openai", "OpenAIInstrumentor"),
        Peer("openinference.instrumentation.openai", "OpenAIInstrumentor", "openai._base_client"),
        Peer(
            "openinference.instrumentation.openai_agents",
            "OpenAIAgentsInstrumentor",
            _ANYWHERE,
        ),
        Peer("openinference.instrumentation.litellm", "LiteLLMInstrumentor", _ANYWHERE),
        *_LANGCHAIN_PEERS,
    ),
)
SDKS: Final = (ANTHROPIC, OPENAI)
