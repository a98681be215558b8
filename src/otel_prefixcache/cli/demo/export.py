"""`demo --otlp`: the same agents, with their spans and metrics sent to a collector."""

import logging
import os
import time
from importlib import import_module
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_prefixcache.cli.demo.play import instrumented, play
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.logs.files import BadInput

SERVICE = "prefixcache-demo"
_ROUNDS = 3  # a rate needs several samples of a growing counter
_TIMEOUT_SECONDS = 3


def play_and_export() -> list[Event]:
    """Returns the first round's events."""
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", SERVICE)})
    spans, metrics = InMemorySpanExporter(), InMemoryMetricReader()
    tracer_provider = TracerProvider(resource=resource)
    tracer_provider.add_span_processor(SimpleSpanProcessor(spans))
    meter_provider = MeterProvider([metrics], resource)
    span_exporter = _exporter("trace_exporter", "OTLPSpanExporter")
    metric_exporter = _exporter("metric_exporter", "OTLPMetricExporter")
    logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)

    rounds: list[list[Event]] = []
    with instrumented(tracer_provider=tracer_provider, meter_provider=meter_provider) as provider:
        for number in range(1, _ROUNDS + 1):
            if rounds:
                time.sleep(1)
                provider.clock.advance(24 * 3600)
            rounds.append(play(provider, f"-{number}" if rounds else ""))
            _send(span_exporter, spans.get_finished_spans())
            _send(metric_exporter, metrics.get_metrics_data())
            spans.clear()
    return rounds[0]


def _exporter(module: str, name: str) -> Any:
    protocol = "grpc" if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc" else "http"
    exporters = import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}")
    return getattr(exporters, name)(timeout=_TIMEOUT_SECONDS)


def _send(exporter: Any, data: Any) -> None:
    try:
        sent = not data or exporter.export(data).name == "SUCCESS"
    except OSError:
        sent = False
    if not sent:
        endpoint = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost")
        raise BadInput(
            f"no collector took the data at {endpoint}. Start one with `docker compose up`, or set "
            "OTEL_EXPORTER_OTLP_ENDPOINT to its OTLP/HTTP address"
        )
