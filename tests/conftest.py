import gzip
import json
import os
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_prefixcache import PrefixCacheInstrumentor
from tests.support.programs import unavailable
from tests.support.selection import (  # noqa: F401
    pytest_addoption,
    pytest_cmdline_main,
    pytest_collection_finish,
    pytest_collection_modifyitems,
    pytest_ignore_collect,
)

os.environ["OTEL_PREFIXCACHE_STRICT"] = "true"


class Telemetry:
    """Real providers that keep what they are given in memory."""

    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.reader = InMemoryMetricReader()
        self.meter_provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def instrument(self, **keywords):
        """Instrument afresh, with these settings."""
        self.uninstrument()
        providers = {"tracer_provider": self.tracer_provider, "meter_provider": self.meter_provider}
        PrefixCacheInstrumentor().instrument(**providers | keywords)
        return self

    def uninstrument(self):
        if PrefixCacheInstrumentor().is_instrumented_by_opentelemetry:
            PrefixCacheInstrumentor().uninstrument()

    @property
    def spans(self):
        finished = self.exporter.get_finished_spans()
        return [span for span in finished if span.instrumentation_scope.name == "otel_prefixcache"]

    @property
    def turns(self):
        """Each call's attributes, with `prefixcache.` left off the names."""
        return [
            {name.removeprefix("prefixcache."): value for name, value in span.attributes.items()}
            for span in self.spans
            if span.name != "prefixcache.task"
        ]

    def points(self, name):
        data = self.reader.get_metrics_data()
        return [
            point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        ]

    def total(self, name, labels=None):
        """A counter's sum over the series that have these labels."""
        wanted = (labels or {}).items()
        return sum(p.value for p in self.points(name) if wanted <= dict(p.attributes).items())


@pytest.fixture
def telemetry():
    """Instrumented with the default settings."""
    telemetry = Telemetry().instrument()
    yield telemetry
    telemetry.uninstrument()


@pytest.fixture(scope="session")
def recorded():
    """Reads a file of recorded traffic as a list of its JSON lines."""
    folder = os.environ.get("PREFIXCACHE_TEST_DATA")
    if not folder:
        unavailable("set PREFIXCACHE_TEST_DATA to the folder of recorded traffic to run this test")

    def read(name):
        with gzip.open(Path(folder, name), "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read
