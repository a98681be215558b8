"""The CPU that we add to awkward requests, beside the library's own for the same call.

The simulated provider's time is left out of both. The exit code is 1 if a shape adds over five
times the library's own CPU, or if ten times its size adds over twenty times as much.
"""

import argparse
import fnmatch
import gc
import logging
import sys
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from statistics import median
from threading import get_ident
from time import thread_time

from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.shapes.batches import TRANSFERS
from benchmarks.shapes.catalogue import SHAPES
from benchmarks.shapes.clients import ROUTES
from otel_prefixcache import PrefixCacheInstrumentor, session
from otel_prefixcache.testing import SimulatedProvider

MOST_TIMES_BARE = 5
MOST_GROWTH = 20  # twice what the size alone would give, since large requests outgrow CPU caches
_WARM_UP, _TIMED = 3, 7
_TRANSFERS = 3


class _TimedProvider(SimulatedProvider):
    """Answers at once, and draws a stream out as `prompt` asks."""

    def __init__(self):
        never = {"seconds_per_input_token": 0, "seconds_per_output_token": 0}
        super().__init__(keep_calls=1, base_ttft=0, **never)
        self.prompt, self.spent = None, Counter()  # seconds, by thread

    def _answer(self, request):
        start = thread_time()
        answer = super()._answer(request)
        assert answer.status == 200, answer.chunks
        if self.prompt.events:
            chunks, size = [chunk for _, chunk in answer.chunks], self.prompt.chunk
            middle = len(chunks) // 2
            chunks[middle : middle + 1] *= self.prompt.events
            if size:
                whole = b"".join(chunks)
                chunks = [whole[at : at + size] for at in range(0, len(whole), size)]
            answer = answer._replace(chunks=[(0, chunk) for chunk in chunks])
        self.spent[get_ident()] += thread_time() - start
        return answer


def _timed_calls(route, prompts):
    """Makes one call for each step, and yields its seconds."""
    connect, arguments_of = ROUTES[route]
    provider = _TimedProvider()
    with connect(provider) as send:
        for prompt, following in pairwise(prompts):
            arguments, provider.prompt = arguments_of(prompt), prompt
            held = [each for each in following.messages[-2:-1] if isinstance(each, str)]
            provider.script(*[prompt.reply] if prompt.reply else held)
            start = thread_time()
            send(arguments, bool(prompt.events))
            yield thread_time() - start - provider.spent.pop(get_ident(), 0)


def _pairs(route, prompts):
    """Each call is made recorded and then unrecorded, so that a busy machine slows both alike."""
    with closing(_timed_calls(route, prompts)) as unrecorded:
        for recorded in _timed_calls(route, prompts):
            with suppress_instrumentation():
                bare = next(unrecorded)
            yield bare, recorded - bare


@contextmanager
def _instrumented():
    """Gives the spans' exporter."""
    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = PrefixCacheInstrumentor()
    meter_provider = MeterProvider([InMemoryMetricReader()])
    instrumentor.instrument(
        tracer_provider=tracer_provider, meter_provider=meter_provider, strict=True
    )
    try:
        yield exporter
    finally:
        instrumentor.uninstrument()


def measure(route, shape, scale):
    """The library's own seconds, those that we add, and the last call's cause or outcome."""
    calls = SHAPES[shape](0, scale).crowd + _WARM_UP + _TIMED
    prompts = [SHAPES[shape](turn, scale) for turn in range(calls + 1)]
    named = prompts[-1].named and len(prompts[-1].messages) > 1
    with _instrumented() as exporter, session(shape) if named else nullcontext():
        pairs = list(_pairs(route, prompts))[-_TIMED:]
    spans = exporter.get_finished_spans()
    assert len(spans) == calls, "one call of each pair is to be recorded"
    bare, added = map(median, zip(*pairs, strict=True))
    last = spans[-1].attributes
    return bare, added, last.get("prefixcache.miss.cause") or last["prefixcache.outcome"]


def measure_transfer(name, scale):
    """The same for a file, with the number of results that were counted in it."""

    def seconds():
        each = []
        for number in range(_TRANSFERS):
            gc.collect()  # a response holds its file in a cycle
            start = thread_time()
            move(number)
            each.append(thread_time() - start)
        return median(each)

    with TRANSFERS[name](scale) as move:
        bare = seconds()
        with _instrumented() as exporter:
            added = seconds() - bare
    spans = exporter.get_finished_spans()
    counted = sum(span.attributes["prefixcache.batch.results"] for span in spans)
    return bare, added, f"{counted // _TRANSFERS:,} results"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("--only", default="*", metavar="PATTERN", help="as in 'boto3/*json*'")
    pattern = parser.parse_args().only
    logging.getLogger("otel_prefixcache").setLevel(logging.ERROR)
    gc.disable()  # the simulator's garbage is neither side's cost
    print("| Request | Verdict | Bare ms | Added | Ratio | At 10x: bare ms | Added | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    failed = False
    rows = {f"{r}/{s}": partial(measure, r, s) for r in ROUTES for s in SHAPES}
    rows |= {name: partial(measure_transfer, name) for name in TRANSFERS}
    for name in fnmatch.filter(rows, pattern):
        usual, large = map(rows[name], (1, 10))
        gc.collect()
        cells = (f"{b * 1e3:.1f} | {a * 1e3:.1f} | {a / b:.1f}x" for b, a, _ in (usual, large))
        over = any(added > MOST_TIMES_BARE * bare for bare, added, _ in (usual, large))
        # A difference of a tenth of the library's own time is noise.
        over |= large[1] > MOST_GROWTH * max(usual[1], usual[0] / 10) + large[0] / 10
        failed |= over
        print(f"| {name}{' **over**' * over} | {usual[2]} | {' | '.join(cells)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
