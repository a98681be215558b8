"""Forked workers and short-lived processes, at the SDK's default export interval."""

import pytest

from grafana.generate import promql as q
from grafana.generate.queries import RANGE
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names
from tests.stack.agent import CALLS_BEFORE_THE_FORK, WORKERS
from tests.stack.fleet import is_stored, stored
from tests.stack.panels import interpolate
from tests.stack.services import ZERO_INGESTION, running_stack, wait_until

CALLS = 20
FORKED_CALLS = CALLS_BEFORE_THE_FORK + WORKERS * CALLS


def run_to_the_end(stack, service, *options, protocol="grpc"):
    endpoint = stack.grpc if protocol == "grpc" else stack.http
    agent = stack.start_agent(
        service,
        *("healthy", "--calls", str(CALLS), *options),
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{endpoint}",
    )
    agent.finish()
    wait_until(lambda: is_stored(stack, service), 15)
    return agent


def on_the_dashboard(stack, service):
    """Tokens by type, counted the way that every panel and rule counts."""
    tokens = f"{RANGE.by(q.TOKEN_TYPE).count(names.TOKENS)} > 0"
    variables = {"service": service, "model": ".*", "__range": "1h"}
    return stack.by(q.TOKEN_TYPE, interpolate(tokens, variables))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("processes"), Thresholds()) as stack:
        yield stack


@pytest.mark.parametrize(
    ("fork", "protocol"),
    [(None, "grpc"), (None, "http/protobuf"), ("os", "grpc"), ("multiprocessing", "grpc")],
)
def test_every_call_is_counted_once(stack, fork, protocol):
    service = f"{fork}-{protocol[:4]}"
    agent = run_to_the_end(stack, service, *(["--fork", fork] if fork else []), protocol=protocol)
    calls = FORKED_CALLS if fork else CALLS
    assert len(agent.provider.calls) == calls
    assert stored(stack, service, names.TOKENS, q.TOKEN_TYPE) == agent.told()
    assert on_the_dashboard(stack, service) == pytest.approx(agent.told())
    assert len(stored(stack, service, names.TURNS, "instance")) == (1 + WORKERS if fork else 1)
    for metric in (names.TURNS, names.TTFT_SECONDS, names.DURATION_SECONDS):
        assert stored(stack, service, metric) == {None: calls}, metric.name
    assert stored(stack, service, names.SPEND)


def test_without_zero_ingestion_a_short_process_is_stored_but_not_shown(tmp_path):
    with running_stack(tmp_path, Thresholds(), without=[ZERO_INGESTION]) as stack:
        agent = run_to_the_end(stack, "short")
        assert stored(stack, "short", names.TOKENS, q.TOKEN_TYPE) == agent.told()
        assert on_the_dashboard(stack, "short") == {}
