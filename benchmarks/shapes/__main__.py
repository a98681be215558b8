"""The CPU that we add to awkward requests, beside the library's own for the same call.

The simulated provider's time is left out of both. The exit code is 1 if a shape adds over five
times the library's own CPU, or if ten times its size adds over twenty times as much.
"""

import argparse
import gc
import logging
import sys
from contextlib import nullcontext
from fnmatch import fnmatchcase
from itertools import pairwise
from statistics import median
from time import process_time

from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.shapes.catalogue import SHAPES
from benchmarks.shapes.clients import ROUTES
from otel_prefixcache import PrefixCacheInstrumentor, session
from otel_prefixcache.testing import SimulatedProvider

MOST_TIMES_BARE = 5
MOST_GROWTH = 20  # twice what the size alone would give, since large requests outgrow CPU caches
_WARM_UP, _TIMED = 3, 7


class _TimedProvider(SimulatedProvider):
    spent = 0.0

    def _answer(self, request):
        start = process_time()
        answer = super()._answer(request)
        self.spent += process_time() - start
        return answer


def _timed_calls(route, prompts):
    """Makes one call for each step, and yields its seconds."""
    connect, method, arguments_of = ROUTES[route]
    provider = _TimedProvider(keep_calls=1)
    client = connect(provider)
    for prompt, following in pairwise(prompts):
        arguments, provider.spent = arguments_of(prompt), 0.0
        provider.script(*following.texts[-2:-1])  # the reply that the next turn holds
        start = process_time()
        method(client)(**arguments)
        yield process_time() - start - provider.spent


def _pairs(route, prompts):
    """Each call is made recorded and then unrecorded, so that a busy machine slows both alike."""
    unrecorded = _timed_calls(route, prompts)
    for recorded in _timed_calls(route, prompts):
        with suppress_instrumentation():
            bare = next(unrecorded)
        yield bare, recorded - bare


def measure(route, shape, scale):
    """The library's own seconds, those that we add, and the last call's cause or outcome."""
    prompts = [SHAPES[shape](turn, scale) for turn in range(_WARM_UP + _TIMED + 1)]
    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = PrefixCacheInstrumentor()
    meter_provider = MeterProvider([InMemoryMetricReader()])
    instrumentor.instrument(
        tracer_provider=tracer_provider, meter_provider=meter_provider, strict=True
    )
    try:
        # Without a name, a history in which every message changes would not be compared at all.
        with session(shape) if len(prompts[-1].texts) > 1 else nullcontext():
            pairs = list(_pairs(route, prompts))[_WARM_UP:]
    finally:
        instrumentor.uninstrument()
    spans = exporter.get_finished_spans()
    assert len(spans) == _WARM_UP + _TIMED, "one call of each pair is to be recorded"
    bare, added = map(median, zip(*pairs, strict=True))
    last = spans[-1].attributes
    return bare, added, last.get("prefixcache.miss.cause") or last["prefixcache.outcome"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("--only", default="*", metavar="PATTERN", help="as in 'boto3/*json*'")
    pattern = parser.parse_args().only
    logging.getLogger("otel_prefixcache").setLevel(logging.ERROR)
    gc.disable()  # the simulator's garbage is neither side's cost
    print("| Request | Verdict | Bare ms | Added | Ratio | At 10x: bare ms | Added | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    failed = False
    for route, shape in (
        (r, s) for r in ROUTES for s in SHAPES if fnmatchcase(f"{r}/{s}", pattern)
    ):
        usual, large = (measure(route, shape, scale) for scale in (1, 10))
        gc.collect()
        cells = (f"{b * 1e3:.1f} | {a * 1e3:.1f} | {a / b:.1f}x" for b, a, _ in (usual, large))
        over = any(added > MOST_TIMES_BARE * bare for bare, added, _ in (usual, large))
        # A difference of a tenth of the library's own time is noise.
        over |= large[1] > MOST_GROWTH * max(usual[1], 0) + large[0] / 10
        failed |= over
        print(f"| {route}/{shape}{' **over**' * over} | {usual[2]} | {' | '.join(cells)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
