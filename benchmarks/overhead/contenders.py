"""Who is measured, and the settings that make each cheapest. Ours are the defaults."""

from importlib import import_module
from typing import NamedTuple

OURS, FLOOR = "ours", "floor"
PLAIN = "plain"  # ours again, on one healthy session, beside a cell with a fault or many sessions
SDKS = ("anthropic", "openai")


class Contender(NamedTuple):
    title: str
    packages: tuple[str, ...] = ()  # these get a virtualenv of their own
    instrumentors: tuple[tuple[str, str, dict], ...] = ()  # module, class and its arguments
    environment: tuple[tuple[str, str], ...] = ()
    apis: tuple[str, ...] = ("messages", "chat", "responses")
    anthropic_tracing: dict | bool = False
    output_tokens: str = "gen_ai.usage.output_tokens"  # the attribute that proves it worked

    def instrument(self):
        for module, name, arguments in self.instrumentors:
            getattr(import_module(module), name)(**arguments).instrument()


CONTENDERS = {
    OURS: Contender(
        "Ours",
        instrumentors=(("otel_prefixcache", "PrefixCacheInstrumentor", {}),),
    ),
    FLOOR: Contender(
        "Floor",
        instrumentors=(("benchmarks.overhead.floor", "WithoutRequests", {}),),
    ),
    "built-in": Contender(
        "Built-in",
        apis=("messages",),
        anthropic_tracing={"propagation": False},
    ),
    "official": Contender(
        "Official",
        (
            "opentelemetry-instrumentation-genai-anthropic",
            "opentelemetry-instrumentation-genai-openai",
        ),
        (
            ("opentelemetry.instrumentation.genai.anthropic", "AnthropicInstrumentor", {}),
            ("opentelemetry.instrumentation.genai.openai", "OpenAIInstrumentor", {}),
        ),
    ),
    "openllmetry": Contender(
        "OpenLLMetry",
        ("opentelemetry-instrumentation-anthropic", "opentelemetry-instrumentation-openai"),
        (
            ("opentelemetry.instrumentation.anthropic", "AnthropicInstrumentor", {}),
            (
                "opentelemetry.instrumentation.openai",
                "OpenAIInstrumentor",
                {"enable_trace_context_propagation": False},
            ),
        ),
        (("TRACELOOP_TRACE_CONTENT", "false"), ("TRACELOOP_METRICS_ENABLED", "false")),
    ),
    "openinference": Contender(
        "OpenInference",
        ("openinference-instrumentation-anthropic", "openinference-instrumentation-openai"),
        (
            ("openinference.instrumentation.anthropic", "AnthropicInstrumentor", {}),
            ("openinference.instrumentation.openai", "OpenAIInstrumentor", {}),
        ),
        tuple(
            (f"OPENINFERENCE_HIDE_{part}", "true")
            for part in ("INPUTS", "OUTPUTS", "LLM_TOOLS", "LLM_INVOCATION_PARAMETERS")
        ),
        output_tokens="llm.token_count.completion",
    ),
}
PEERS = tuple(name for name in CONTENDERS if name not in (OURS, FLOOR))
