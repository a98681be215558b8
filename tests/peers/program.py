"""An application with another instrumentor. Prints the spans of each of its calls as JSON.

Usage: program.py PEER ORDER, where ORDER is some of the steps in `main`, joined by commas.
"""

import asyncio
import json
import sys
from importlib import import_module
from operator import attrgetter

import anthropic
import openai
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_prefixcache import PrefixCacheInstrumentor

INSTRUMENTORS = {
    "official": [
        "opentelemetry.instrumentation.genai.anthropic:AnthropicInstrumentor",
        "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
    ],
    "openai_v2": ["opentelemetry.instrumentation.openai_v2:OpenAIInstrumentor"],
    "openllmetry": [
        "opentelemetry.instrumentation.anthropic:AnthropicInstrumentor",
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    ],
    "openinference": [
        "openinference.instrumentation.anthropic:AnthropicInstrumentor",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ],
}
QUESTION = [{"role": "user", "content": "Which city?"}]
REQUESTS = {
    "messages": {"model": "claude-sonnet-5-5", "max_tokens": 9, "messages": QUESTION},
    "chat": {"model": "gpt-5.6", "messages": QUESTION},
    "responses": {"model": "gpt-5.6", "input": QUESTION},
}
RESOURCES = {
    "messages": ["messages", "beta.messages"],
    "chat": ["chat.completions"],
    "responses": ["responses", "beta.responses"],
}


async def call_every_way(name, blocking, asynchronous, request, note):
    """Most instrumentors wrap some of these methods and not others."""
    for method in ("create", "parse", "compact"):
        if hasattr(blocking, method):
            style = "whole" if method == "create" else method
            getattr(blocking, method)(**request)
            note(f"{name} {style} sync")
            await getattr(asynchronous, method)(**request)
            note(f"{name} {style} async")
    list(blocking.create(**request, stream=True))
    note(f"{name} streamed sync")
    [event async for event in await asynchronous.create(**request, stream=True)]
    note(f"{name} streamed async")
    if hasattr(blocking, "stream"):
        with blocking.stream(**request) as events:
            list(events)
        note(f"{name} helper sync")
        async with asynchronous.stream(**request) as events:
            [event async for event in events]
        note(f"{name} helper async")


def set_up_providers(peer, processor):
    if peer.startswith("logfire"):
        import logfire

        logfire.configure(
            send_to_logfire=False, console=False, additional_span_processors=[processor]
        )
    else:
        provider = TracerProvider()
        provider.add_span_processor(processor)
        trace.set_tracer_provider(provider)
        metrics.set_meter_provider(MeterProvider())


def instrumentors(peer):
    paths = (path.split(":") for path in INSTRUMENTORS.get(peer, []))
    return [getattr(import_module(module), name)() for module, name in paths]


def start_peer(peer, clients):
    for instrumentor in instrumentors(peer):
        instrumentor.instrument()
    if peer == "logfire":
        import_module("logfire").instrument_anthropic()
        import_module("logfire").instrument_openai()
    elif peer == "logfire_per_client":
        for sdk, pair in clients.items():
            for client in pair:
                getattr(import_module("logfire"), f"instrument_{sdk}")(client)


async def main(peer, order):
    exporter = InMemorySpanExporter()
    set_up_providers(peer, SimpleSpanProcessor(exporter))
    clients = {
        "anthropic": (anthropic.Anthropic(), anthropic.AsyncAnthropic()),
        "openai": (openai.OpenAI(), openai.AsyncOpenAI()),
    }
    steps = {
        "nothing": lambda: None,
        "peer": lambda: start_peer(peer, clients),
        "no_peer": lambda: [each.uninstrument() for each in instrumentors(peer)],
        "ours": PrefixCacheInstrumentor().instrument,
        "no_ours": PrefixCacheInstrumentor().uninstrument,
    }
    for step in order.split(","):
        steps[step]()

    found = {}

    def note(name):
        found[name] = [
            {"scope": s.instrumentation_scope.name, "name": s.name, "kind": s.kind.name}
            | dict(s.attributes)
            for s in exporter.get_finished_spans()
        ]
        exporter.clear()

    for api, request in REQUESTS.items():
        pair = clients["anthropic" if api == "messages" else "openai"]
        for path in RESOURCES[api]:
            name = f"{api} beta" if path.startswith("beta") else api
            await call_every_way(name, *map(attrgetter(path), pair), request, note)
    print(json.dumps(found))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
