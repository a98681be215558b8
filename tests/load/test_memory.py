"""Traced memory against MAX_MEMORY_MB, and the number of metric series, under heavy use."""

import gc
import json
import sys
import tracemalloc
from contextlib import contextmanager

import anthropic
import httpx2
import pytest

from benchmarks import load
from otel_prefixcache.telemetry import names
from otel_prefixcache.telemetry.metrics import MAX_MODELS
from tests.calls.apis import MESSAGE
from tests.support.providers import mock_sdk

MB = 2**20


@pytest.fixture(autouse=True)
def only_our_spans(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "false")


def test_many_sessions_on_threads_and_tasks():
    counts = load.run(calls=8000, sessions=1000, live=1000, tasks=200).counts
    assert counts["spans"] == counts["counted"] == 8000
    assert counts["abandoned"] > 1000
    assert counts["merged"] == counts["split"] == counts["false_alarms"] == counts["errors"] == 0
    assert counts["described"] == counts["caught"] == counts["timestamps"] > 500


def test_more_sessions_than_fit_are_forgotten_and_never_mixed_up():
    result = load.run(calls=3600, sessions=1200, live=1200, tasks=50, trace=True, max_memory_mb=6)
    counts = result.counts
    assert counts["spans"] == counts["counted"] == 3600
    assert counts["split"] > 0
    assert counts["merged"] == counts["false_alarms"] == counts["errors"] == 0
    assert max(result.traced_mb) < 6


class Wire:
    """Sends bodies that are already bytes, so that a long history costs the SDK nothing."""

    def __init__(self):
        self.reply = MESSAGE
        self.client = mock_sdk(anthropic.Anthropic, lambda _: httpx2.Response(200, json=self.reply))

    def send(self, messages, tokens=2000, read=0, model="claude-sonnet-4-6", **fields):
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read}
        self.reply = MESSAGE | {"model": model, "usage": usage | {"input_tokens": 0}}
        head = json.dumps({"model": model, "cache_control": {"type": "ephemeral"}} | fields)
        body = b'%b,"messages":[%b]}' % (head[:-1].encode(), messages)
        self.client.post("/v1/messages", cast_to=object, content=body)


def message(role, text):
    return json.dumps({"role": role, "content": text}).encode()


@pytest.fixture
def wire(telemetry):
    """Imports and the price list, which do not grow with traffic, are already loaded."""
    wire = Wire()
    wire.send(message("user", "Hello."))
    telemetry.total(names.SPEND.name)
    telemetry.exporter.clear()
    return wire


@contextmanager
def holding_at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] / MB < megabytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", ["one message", "many messages", "system", "setting"])
def test_a_request_of_50_mb(telemetry, wire, shape):
    telemetry.instrument(max_memory_mb=16)
    line, lines, fields = "Lorem ipsum. " * 80, 50_500, {}
    messages = message("user", line * lines if shape == "one message" else "Go on.")
    if shape == "many messages":
        messages = b",".join(message("user", f"{n} {line}") for n in range(lines))
    elif shape == "system":
        fields["system"] = line * lines
    elif shape == "setting":
        fields["output_config"] = {"format": {"schema": {"description": line * lines}}}
    with holding_at_most(16):
        wire.send(messages, 900_000, **fields)
        answered = b",".join([messages, message("assistant", "Done."), message("user", "More.")])
        wire.send(answered, 900_010, read=900_000, **fields)
        del answered
    first, second = telemetry.turns
    assert second["outcome"] == "hit"
    assert second["session.id"] == first["session.id"]


def test_a_session_of_5000_turns(telemetry, wire):
    telemetry.instrument(max_memory_mb=8)
    messages, ids = message("user", "Begin. " * 1000), set()
    with holding_at_most(8):
        for turn in range(1, 5001):
            wire.send(messages, 2000 + 50 * turn, read=(1950 + 50 * turn) * (turn > 1))
            [found] = telemetry.turns
            assert (found["turn"], found["outcome"]) == (turn, "hit" if turn > 1 else "cold")
            ids.add(found["session.id"])
            telemetry.exporter.clear()
            said = message("assistant", f"Step {turn}."), message("user", f"Result {turn}. " * 12)
            messages = b",".join([messages, *said])
    assert (len(ids), found["pattern"]) == (1, "healthy")
    wire.send(messages.replace(b"Step 4000.", b"Step four thousand."), 252_050)
    assert telemetry.turns[0]["miss.path"] == "messages[7999].content"


def test_10000_model_names(telemetry, wire):
    telemetry.instrument(max_memory_mb=4)
    before, blocks = telemetry.total(names.TURNS.name), []
    for half in range(2):
        for number in range(5000):
            wire.send(message("user", "Hello."), model=f"claude-sonnet-4-6-{half}-{number}")
            telemetry.exporter.clear()
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 2500  # less than one object for every other name
    assert telemetry.total(names.TURNS.name) - before == 10_000
    for metric in names.METRICS:
        points = telemetry.points(metric.name)
        assert len({p.attributes.get(names.REQUEST_MODEL) for p in points}) <= MAX_MODELS + 1
        assert len(points) <= 4 * (MAX_MODELS + 1)
