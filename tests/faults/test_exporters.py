"""The application gets the same results when telemetry has nowhere to go."""

import socket
import sys
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from otel_prefixcache.testing import SimulatedProvider
from tests.load import workers
from tests.support.agents import CLAUDE, Agent
from tests.support.programs import LAUNCHER, child_env, pointed_at, run
from tests.support.providers import instant_provider


class Stuck:
    """An exporter that does not return until it is released."""

    def __init__(self, release):
        super().__init__()
        self.release, self.entered, self.left = release, threading.Event(), False

    def export(self, *arguments, **options):
        self.entered.set()
        self.release.wait(120)
        self.left = True


class StuckSpans(Stuck, SpanExporter):
    pass


class StuckMetrics(Stuck, ConsoleMetricExporter):
    pass


def test_calls_go_on_while_both_exporters_hang(telemetry):
    release = threading.Event()
    exporters = spans, metrics = StuckSpans(release), StuckMetrics(release)
    tracer_provider = TracerProvider(shutdown_on_exit=False)
    tracer_provider.add_span_processor(BatchSpanProcessor(spans, 4, 1, 2))
    meter_provider = MeterProvider([PeriodicExportingMetricReader(metrics, 1)])
    telemetry.instrument(tracer_provider=tracer_provider, meter_provider=meter_provider)
    provider = SimulatedProvider()
    try:
        agent = Agent(provider, CLAUDE, stream=True, size=40).run(1)
        assert all(exporter.entered.wait(60) for exporter in exporters)
        agent.run(20)
        assert len(provider.calls) == 21
        assert not any(exporter.left for exporter in exporters)
    finally:
        release.set()
        tracer_provider.shutdown()
        meter_provider.shutdown()


@pytest.mark.parametrize(
    ("collector", "protocol"),
    [("down", "grpc"), ("down", "http/protobuf"), ("silent", "http/protobuf")],
)
def test_a_program_with_workers_ends_as_usual(collector, protocol):
    """The program checks its own results, and our flush in its workers must not hold it up."""
    provider = instant_provider()
    with provider.serve() as url, socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if collector == "silent":
            port.listen(64)
        env = child_env(
            **pointed_at(url),
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_TIMEOUT="1",
            OTEL_PREFIXCACHE_STRICT="false",
        )
        program = workers.__file__, "with_a_terminated_pool", "spawn"
        run(LAUNCHER, sys.executable, *program, env=env, timeout=120)
    assert len(provider.calls) == (workers.WORKERS + 2) * workers.TURNS
