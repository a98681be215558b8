"""No call waits for the price table, and the first span has its cost."""

import json

import pytest

from tests.support.programs import child_env, pointed_at, run
from tests.support.providers import instant_provider
from tests.support.venvs import GREEN_THREADS, python_on

PROGRAM = """
import asyncio, json, sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from otel_prefixcache import PrefixCacheInstrumentor

spans, traces = InMemorySpanExporter(), TracerProvider()
traces.add_span_processor(SimpleSpanProcessor(spans))
PrefixCacheInstrumentor().instrument(tracer_provider=traces)
assert "genai_prices" not in sys.modules
import openai

before = set(sys.modules)
request = {"model": "gpt-4o", "input": "Hello"}
if sys.argv[1] == "asyncio":
    asyncio.run(openai.AsyncOpenAI().responses.create(**request))
else:
    openai.OpenAI().responses.create(**request)
late = [name for name in sys.modules.keys() - before if name.startswith("genai_prices")]
(span,) = spans.get_finished_spans()
print(json.dumps([late, span.attributes.get("prefixcache.cost.usd")]))
"""


@pytest.mark.parametrize("scheduler", ["asyncio", *GREEN_THREADS])
def test_the_first_call(scheduler):
    python, patching = python_on(scheduler)
    with instant_provider().serve() as url:
        done = run(python, "-c", patching + PROGRAM, scheduler, env=child_env(**pointed_at(url)))
    imported_in_the_call, cost = json.loads(done.stdout)
    assert imported_in_the_call == []
    assert cost > 0
