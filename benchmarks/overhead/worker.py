"""One contender's process. It answers each JSON line of its input with one of its own."""

import asyncio
import gc
import json
import logging
import os
import sys
import traceback
from collections import Counter
from contextlib import nullcontext
from importlib import import_module

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from benchmarks.overhead import checks
from benchmarks.overhead.caller import Caller, Provider
from benchmarks.overhead.cells import APIS, CELLS, Cell
from benchmarks.overhead.contenders import CONTENDERS, OURS
from benchmarks.overhead.conversations import turns_of
from benchmarks.overhead.replies import chunks_of
from benchmarks.overhead.requests import arguments_of
from benchmarks.overhead.switch import Switch


class _NullExporter(SpanExporter):
    """Sends nothing. It holds a call's spans until they have been checked."""

    def __init__(self):
        self._spans = []

    def export(self, spans):
        self._spans += spans
        return SpanExportResult.SUCCESS

    def take(self):
        spans, self._spans = self._spans, []
        return spans


class Bench:
    """This process, instrumented by one contender."""

    def __init__(self, library, name):
        self.contender, self.is_ours = CONTENDERS[library][name], name == OURS
        # Each failing conversation is warned of once. That is formatted, but not shown.
        logging.getLogger("otel_prefixcache").addHandler(logging.FileHandler(os.devnull))
        self.exporter, reader = _NullExporter(), InMemoryMetricReader()
        tracer_provider = TracerProvider()
        tracer_provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        trace.set_tracer_provider(tracer_provider)
        metrics.set_meter_provider(MeterProvider([reader]))
        self.library = import_module(f"{__package__}.libraries.{library}")
        self.provider = Provider(self.library.STEPS)
        apis = [api for api in APIS[library] if api not in self.contender.lacks]
        small = [Cell(api, "2KB", 0, streamed) for api in apis for streamed in (False, True)]
        for cell in small:  # loads what the library imports late, for the switch to find
            self.caller(cell, None, on=False).call(self.prepare(next(turns_of(cell, 0))))
        self.switch = Switch(self.contender.instrument)
        for cell in small:
            Run(self, cell, 0, None)
        reader.get_metrics_data()  # waits for what is loaded once, such as our prices
        gc.freeze()  # or a full collection would copy every page of a fork

    def caller(self, cell, runner, on):
        own_tracing = on and not self.contender.instrumentors
        create = self.library.connect(cell, self.provider, own_tracing)
        return Caller(cell, self.provider, runner, create)

    def prepare(self, turn):
        arguments = arguments_of(turn)
        self.provider.chunks = chunks_of(turn, arguments)
        return arguments


class Run:
    """One cell, warmed up and ready to be timed."""

    def __init__(self, bench, cell, calls, runner):
        self._bench, self._cell = bench, cell
        self._callers = []
        for on in (False, True):
            bench.switch.set(on)  # some instrumentors patch each client as it is made
            self._callers.append(bench.caller(cell, runner, on))
        warm_up = max(2, calls // 10)
        self._turns = turns_of(cell, calls + warm_up)
        self._session_ids = {}
        self._pairs = 0
        self.measure(warm_up)

    def measure(self, pairs, around_instrumented=None):
        samples, problems = [], Counter()
        for index in range(pairs):
            turn = self._next_timed_turn()
            arguments = self._bench.prepare(turn)
            if index == 0:
                self._call(False, arguments)  # another process has just had the CPU's caches
            self._pairs += 1
            bare_first = self._pairs % 2 == 0
            timings, spans = {}, {}
            for on in (not bare_first, bare_first):
                with (on and around_instrumented) or nullcontext():
                    timings[on], spans[on] = self._call(on, arguments)
            problems.update(self._problems(turn, spans[False], spans[True]))
            bare, instrumented = timings[False], timings[True]
            samples.append(
                {
                    "bare_first": bare_first,
                    "size": self._bench.provider.request_size,
                    "bare": bare.total,
                    "added": (instrumented.total - instrumented.converting)
                    - (bare.total - bare.converting),
                    "before_send": instrumented.before_send - bare.before_send,
                }
            )
        return {"samples": samples, "problems": problems}

    def _next_timed_turn(self):
        while not (turn := next(self._turns)).timed:
            if self._bench.is_ours:  # the others keep no sessions
                _, [span] = self._call(True, self._bench.prepare(turn))
                session_id = span.attributes["prefixcache.session.id"]
                self._session_ids.setdefault(turn.conversation, session_id)
        return turn

    def _call(self, on, arguments):
        self._bench.switch.set(on)
        return self._callers[on].call(arguments), self._bench.exporter.take()

    def _problems(self, turn, bare_spans, spans):
        if bare_spans:
            yield "the bare call was recorded"
        yield from checks.problems_of_any(spans, turn, self._bench.contender)
        if self._bench.is_ours and spans:
            session_id = self._session_ids.get(turn.conversation)
            yield from checks.problems_of_ours(spans[0], turn, session_id)


def _ask():
    return json.loads(sys.stdin.readline() or "null")


def _answer(message):
    print(json.dumps(message), flush=True)


def _serve_cell(bench, name, calls):
    with asyncio.Runner() as runner:
        run = Run(bench, CELLS[name], calls, runner)
        _answer("ready")
        while pairs := _ask():
            _answer(run.measure(pairs))


def main(library, name):
    bench = Bench(library, name)
    _answer("ready")
    while cell := _ask():
        # In a fork, no cell inherits another's sessions or heap.
        if os.fork() == 0:
            try:
                _serve_cell(bench, *cell)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(1)
        _answer("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
