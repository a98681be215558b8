"""The garbage collector may run while its thread holds a lock that ending a span needs."""

import gc

import openai
from opentelemetry.sdk.metrics import MeterProvider

from otel_prefixcache.capture import finalizers
from otel_prefixcache.telemetry.metrics import metrics_for
from tests.support.programs import wait_until
from tests.support.providers import mock_sdk
from tests.surfaces.replies import response, response_events, sse


def test_a_collection_waits_once_however_many_streams_it_ends(telemetry, monkeypatch):
    waits, run_aside = [], finalizers.run_aside

    def noting(finish, seconds):
        waits.append(seconds)
        return run_aside(finish, seconds)

    monkeypatch.setattr(finalizers, "run_aside", noting)
    client = mock_sdk(openai.OpenAI, lambda _: sse(response_events(response())))
    cycle = [client.responses.create(model="gpt-4o", input="Hi", stream=True) for _ in range(8)]
    cycle.append(cycle)
    with telemetry.exporter._lock:
        del cycle
        gc.collect()
    wait_until(lambda: len(telemetry.spans) >= 8, 10)
    assert (len(telemetry.spans), len(waits), sum(map(bool, waits))) == (8, 8, 1)


def test_a_meter_provider_may_be_collected_while_another_is_being_set_up():
    thresholds = gc.get_threshold()
    try:
        for allocations in range(30):
            gc.disable()
            for _ in range(20):
                dropped = MeterProvider(shutdown_on_exit=False)
                dropped.cycle = dropped
                metrics_for(dropped)
            provider, dropped = MeterProvider(shutdown_on_exit=False), None
            pairs = [(n, n) for n in range(3000)]  # a recycled tuple would start no collection
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            assert metrics_for(provider) is metrics_for(provider)
            del pairs
    finally:
        gc.set_threshold(*thresholds)
        gc.enable()
