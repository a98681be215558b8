"""Who is measured, and the settings that make each cheapest. Ours are the defaults."""

from importlib import import_module
from typing import NamedTuple

OURS = "ours"
PLAIN = "plain"  # ours again, on one healthy session, beside a cell with a fault or many sessions
SDKS = ("anthropic", "openai")
TITLES = {
    OURS: "Ours",
    "built-in": "Built-in",
    "official": "Official",
    "botocore": "Official botocore",
    "openllmetry": "OpenLLMetry",
    "openinference": "OpenInference",
}
PEERS = tuple(name for name in TITLES if name != OURS)


class Contender(NamedTuple):
    """One with no instrumentors is the library's own tracing, which the client turns on."""

    packages: tuple[str, ...] = ()
    instrumentors: tuple[tuple[str, str, dict], ...] = ()  # module, class and its arguments
    environment: tuple[tuple[str, str], ...] = ()
    lacks: tuple[str, ...] = ()  # those of the library's APIs that it does not trace
    output_tokens: str = "gen_ai.usage.output_tokens"  # the attribute that proves it worked

    def instrument(self):
        """Some refuse a library newer than they name. Their spans are checked instead."""
        for module, name, arguments in self.instrumentors:
            getattr(import_module(module), name)(**arguments).instrument(skip_dep_check=True)


def _published(prefix, instrumentors, **settings):
    """Each instrumentor is a module under `prefix`, a class and, if it takes any, its arguments."""
    found = tuple(
        (f"{prefix}.{module}", name, dict(*rest)) for module, name, *rest in instrumentors
    )
    packages = tuple(module.replace(".", "-").replace("_", "-") for module, _, _ in found)
    return Contender(packages, found, **settings)


def _official(*instrumentors):
    return _published("opentelemetry.instrumentation", instrumentors)


def _openllmetry(*instrumentors, metrics="false"):
    quiet = ("TRACELOOP_TRACE_CONTENT", "false"), ("TRACELOOP_METRICS_ENABLED", metrics)
    return _published("opentelemetry.instrumentation", instrumentors, environment=quiet)


def _openinference(*instrumentors):
    hidden = "INPUTS", "OUTPUTS", "LLM_TOOLS", "LLM_INVOCATION_PARAMETERS"
    return _published(
        "openinference.instrumentation",
        instrumentors,
        environment=tuple((f"OPENINFERENCE_HIDE_{part}", "true") for part in hidden),
        output_tokens="llm.token_count.completion",
    )


_OURS = Contender(instrumentors=(("otel_prefixcache", "PrefixCacheInstrumentor", {}),))
# By the module in libraries/ that makes the calls.
CONTENDERS = {
    "sdks": {
        OURS: _OURS,
        "built-in": Contender(lacks=("chat", "responses")),
        "official": _official(
            ("genai.anthropic", "AnthropicInstrumentor"), ("genai.openai", "OpenAIInstrumentor")
        ),
        "openllmetry": _openllmetry(
            ("anthropic", "AnthropicInstrumentor"),
            ("openai", "OpenAIInstrumentor", {"enable_trace_context_propagation": False}),
        ),
        "openinference": _openinference(
            ("anthropic", "AnthropicInstrumentor"), ("openai", "OpenAIInstrumentor")
        ),
    },
    "litellm": {
        OURS: _OURS,
        "built-in": Contender(),
        "openllmetry": _openllmetry(("litellm", "LiteLLMInstrumentor")),
        "openinference": _openinference(("litellm", "LiteLLMInstrumentor")),
    },
    "boto3": {
        OURS: _OURS,
        "official": _official(("genai.bedrock", "BedrockInstrumentor")),
        "botocore": _official(("botocore", "BotocoreInstrumentor")),
        # With its metrics off, it raises at the end of a stream.
        "openllmetry": _openllmetry(("bedrock", "BedrockInstrumentor"), metrics="true"),
        "openinference": _openinference(("bedrock", "BedrockInstrumentor")),
    },
    "genai": {
        OURS: _OURS,
        "official": _official(("google_genai", "GoogleGenAiSdkInstrumentor")),
        "openllmetry": _openllmetry(("google_generativeai", "GoogleGenerativeAiInstrumentor")),
        "openinference": _openinference(("google_genai", "GoogleGenAIInstrumentor")),
    },
}
