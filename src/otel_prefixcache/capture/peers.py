"""Getting along with other instrumentors: who else records a call, and who wraps our hooks."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import unwrap
from types import FrameType
from typing import Any, Final

from msgspec import Struct
from opentelemetry import context, trace

from otel_prefixcache.telemetry.names import OPERATION, SCOPE

_SUPPRESSION_KEYS: Final = (context._SUPPRESS_INSTRUMENTATION_KEY, "suppress_instrumentation")


class Peer(Struct, frozen=True):
    """Another instrumentor. Most record only some of the ways to reach a model."""

    module: str
    name: str
    # The calls that it records come through a module whose name starts so; by default, its own.
    through: str | None = None

    def records_this_call(self) -> bool:
        instance = getattr(getattr(sys.modules[self.module], self.name, None), "_instance", None)
        if instance is None or not instance.is_instrumented_by_opentelemetry:
            return False
        through = self.module if self.through is None else self.through
        frame: FrameType | None = sys._getframe(1)
        while frame and not str(frame.f_globals.get("__name__")).startswith(through):
            frame = frame.f_back
        return frame is not None


_INFERENCE_OPERATIONS: Final = ("chat", "text_completion", "generate_content")
# A framework may send a request from a task of its own, where the stack does not show it.
_ANYWHERE: Final = ""
# They record from callbacks, so their span is not the current one when the call starts.
_LANGCHAIN: Final = (
    Peer("opentelemetry.instrumentation.langchain", "LangchainInstrumentor", _ANYWHERE),
    Peer("openinference.instrumentation.langchain", "LangChainInstrumentor", _ANYWHERE),
)
_FRAMEWORKS: Final = (
    *_LANGCHAIN,
    Peer("openinference.instrumentation.smolagents", "SmolagentsInstrumentor", "smolagents"),
    Peer("openinference.instrumentation.google_adk", "GoogleADKInstrumentor", _ANYWHERE),
)
_ANTHROPIC: Final = (
    Peer("opentelemetry.instrumentation.genai.anthropic", "AnthropicInstrumentor"),
    Peer("opentelemetry.instrumentation.anthropic", "AnthropicInstrumentor"),
    Peer("openinference.instrumentation.anthropic", "AnthropicInstrumentor"),
)
_OPENAI: Final = (
    Peer("opentelemetry.instrumentation.genai.openai", "OpenAIInstrumentor"),
    Peer("opentelemetry.instrumentation.openai_v2", "OpenAIInstrumentor"),
    Peer("opentelemetry.instrumentation.openai", "OpenAIInstrumentor"),
    Peer("openinference.instrumentation.openai", "OpenAIInstrumentor", "openai._base_client"),
    Peer("openinference.instrumentation.openai_agents", "OpenAIAgentsInstrumentor", _ANYWHERE),
    Peer("openinference.instrumentation.litellm", "LiteLLMInstrumentor", _ANYWHERE),
)
# A stream's request is sent when it is first read, so their own wrapper has returned by then.
_GEMINI: Final = (
    Peer(
        "opentelemetry.instrumentation.google_genai", "GoogleGenAiSdkInstrumentor", "google.genai"
    ),
    Peer("openinference.instrumentation.google_genai", "GoogleGenAIInstrumentor", "google.genai"),
    Peer(
        "opentelemetry.instrumentation.google_generativeai",
        "GoogleGenerativeAiInstrumentor",
        "google.genai.models",
    ),
)
ANTHROPIC_PEERS: Final = (*_ANTHROPIC, *_FRAMEWORKS)
OPENAI_PEERS: Final = (*_OPENAI, *_FRAMEWORKS)
# An SDK's calls come this way when its own hooks are missing.
HTTP_PEERS: Final = (*_ANTHROPIC, *_OPENAI, *_GEMINI, *_FRAMEWORKS)
BEDROCK_PEERS: Final = (
    # Its counterpart for aiobotocore records no usage.
    Peer("opentelemetry.instrumentation.botocore", "BotocoreInstrumentor", "botocore.client"),
    Peer("opentelemetry.instrumentation.genai.bedrock", "BedrockInstrumentor"),
    Peer("opentelemetry.instrumentation.bedrock", "BedrockInstrumentor"),
    Peer("openinference.instrumentation.bedrock", "BedrockInstrumentor"),
    *_FRAMEWORKS,
)


def is_alone(peers: Iterable[Peer], current: context.Context) -> bool:
    """Whether no one else will put this call's usage on a span."""
    for peer in peers:
        if peer.module in sys.modules and peer.records_this_call():
            return False
    # A framework's own span for this very call.
    parent: Any = trace.get_current_span(current) if current else None
    described = getattr(parent, "attributes", None)
    if not described or described.get(OPERATION) not in _INFERENCE_OPERATIONS:
        return True
    return bool(parent.instrumentation_scope and parent.instrumentation_scope.name == SCOPE)


def descendants(base: type) -> Iterable[Any]:
    """The subclasses and clients that another instrumentor may have given a `request`."""
    owners: list[Any] = base.__subclasses__()
    for owner in owners:
        owners += owner.__subclasses__()
    if "logfire" in sys.modules:  # it also wraps single clients, and keeps no list of them
        owners += [each for each in gc.get_objects() if issubclass(type(each), base)]
    return dict.fromkeys(owners)


def bypassers(base: type, owners: Iterable[Any], is_ours: Callable[[Any], bool]) -> Iterator[Any]:
    """The owners whose `request` goes straight to the SDK's own, and so past our wrapper.

    An instrumentor that came before us leaves these, both while it is on and once it is off.
    """
    original = unwrap(vars(base)["request"])
    for owner in owners:
        if "request" in vars(owner):
            method = unwrap(vars(owner)["request"], stop=lambda m: is_ours(_function_of(m)))
            if _function_of(method) is original:
                yield owner


def _function_of(method: Any) -> Any:
    return getattr(method, "__func__", method)


def has_logfire(client: Any) -> bool:
    """Logfire suppresses all else inside its own span, which says nothing of the cache."""
    return bool(getattr(client, "_is_instrumented_by_logfire", False))


def is_suppressed(current: context.Context) -> bool:
    key, older_key = _SUPPRESSION_KEYS
    return bool(current and (current.get(key) or current.get(older_key)))


@contextmanager
def unsuppressed() -> Iterator[None]:
    kept = {k: v for k, v in context.get_current().items() if k not in _SUPPRESSION_KEYS}
    token = context.attach(context.Context(kept))
    try:
        yield
    finally:
        context.detach(token)
