"""`report` on the spans of workers that each saw part of every session."""

import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.report.samples import Reporter


@pytest.fixture
def report(tmp_path, capsys):
    def read(turns):
        exports = (ExportTraceServiceRequest.FromString(turn["otlp"]) for turn in turns)
        lines = "\n".join(json.dumps(MessageToDict(export)) for export in exports)
        return Reporter(tmp_path, capsys).json(lines)

    return read


def test_named_sessions_are_joined_and_get_their_patterns(
    report, calls, in_one_process, on_16_workers
):
    names = {call.session for call in calls if call.named}
    expected, found = (
        {s["id"]: (s["turns"], s["pattern"]) for s in result["sessions"] if s["id"] in names}
        for result in (report(in_one_process), report(on_16_workers))
    )
    assert found.keys() == names
    differing = {
        name: (expected[name], found[name]) for name in names if found[name] != expected[name]
    }
    print(len(differing), "of", len(names), differing)
    assert len(differing) <= 0.1 * len(names)
    assert not [name for name in differing if name.startswith("healthy")]


def test_the_totals_are_close_to_one_processs(report, in_one_process, on_16_workers):
    expected, found = (report(turns)["totals"] for turns in (in_one_process, on_16_workers))
    assert found["cost_usd"] == pytest.approx(expected["cost_usd"])
    assert found["missed_tokens"] == pytest.approx(expected["missed_tokens"], rel=0.15)
