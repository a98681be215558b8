"""No call waits for the price table, and the first span has its cost."""

import json
import sys

import pytest

from otel_prefixcache.testing import SimulatedProvider
from tests.support.programs import child_env, run
from tests.support.venvs import cached_venv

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
PATCHING = {
    "asyncio": "",
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("scheduler", PATCHING)
def test_the_first_call(scheduler):
    python = sys.executable
    if PATCHING[scheduler]:
        python = cached_venv("green", "gevent", "eventlet", extras="openai") / "python"
    with SimulatedProvider(base_ttft=0).serve() as url:
        env = child_env(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="unused")
        done = run(python, "-c", PATCHING[scheduler] + PROGRAM, scheduler, env=env)
    imported_in_the_call, cost = json.loads(done.stdout)
    assert imported_in_the_call == []
    assert cost > 0
