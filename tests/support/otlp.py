"""A loopback OTLP/HTTP receiver that keeps what it is sent."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage


@dataclass(frozen=True)
class Span:
    scope: str
    name: str
    kind: str  # CLIENT, INTERNAL, ...
    attributes: dict
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start: float
    duration: float


def plain(value):
    field = value.WhichOneof("value")
    if field == "array_value":
        return [plain(item) for item in value.array_value.values]
    return field and getattr(value, field)


def attributes_of(message):
    return {pair.key: plain(pair.value) for pair in message.attributes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(
            (self.path, self.rfile.read(int(self.headers["content-length"])))
        )
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class OtlpReceiver:
    """`with OtlpReceiver() as otlp:` run a process with `otlp.env`, then read `otlp.spans()`."""

    def __enter__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.received = self.received = []
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        }
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()

    def spans(self, scope="otel_prefixcache"):
        """One scope's spans (every scope's for None), in the order they started."""
        found = [
            Span(
                scope=scoped.scope.name,
                name=span.name,
                kind=SpanMessage.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                attributes=attributes_of(span),
                trace_id=span.trace_id,
                span_id=span.span_id,
                parent_id=span.parent_span_id,
                start=span.start_time_unix_nano / 1e9,
                duration=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
            )
            for path, body in self.received
            if path == "/v1/traces"
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scoped in resource.scope_spans
            for span in scoped.spans
            if scope in (None, scoped.scope.name)
        ]
        return sorted(found, key=lambda span: span.start)

    def total(self, name, labels=None):
        """A counter's sum, or a histogram's count, over the series that carry these labels."""
        latest = {}
        for path, body in self.received:
            if path != "/v1/metrics":
                continue
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                process = str(attributes_of(resource.resource))
                metrics = (m for s in resource.scope_metrics for m in s.metrics if m.name == name)
                for metric in metrics:
                    for point in (*metric.sum.data_points, *metric.histogram.data_points):
                        series = attributes_of(point)
                        if (labels or {}).items() <= series.items():
                            latest[process, frozenset(series.items())] = point
        return sum(
            point.count if hasattr(point, "count") else point.as_int or point.as_double
            for point in latest.values()
        )
