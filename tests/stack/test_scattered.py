"""Services whose sessions no process sees whole, in real processes and with no store."""

import pytest

from grafana.generate import promql as q
from grafana.generate.queries import RANGE
from otel_prefixcache.telemetry import names
from tests.stack.agent import BALANCED_WORKERS
from tests.stack.fleet import EXPORTS, PATTERN_ALERTS, quickened, run_until_alerts_fire, stored
from tests.stack.panels import interpolate
from tests.stack.services import running_stack

MUST_FIRE = {"healthy": []} | {habit: [alert] for habit, alert in PATTERN_ALERTS.items()}


@pytest.fixture(scope="module", params=["workers", "processes"])
def set_up(request):
    return request.param


@pytest.fixture(scope="module")
def scattered(set_up, tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp(set_up), quickened()) as stack:
        over_http = {
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{stack.http}",
            # Or each child would write to its parent's connection, at times in the same moment.
            "OTEL_EXPORTER_OTLP_HEADERS": "connection=close",
        }
        for habit in MUST_FIRE:
            stack.start_agent(habit, habit, "--scatter", set_up, **EXPORTS, **over_http)
        yield run_until_alerts_fire(stack, MUST_FIRE)


@pytest.mark.parametrize("service", MUST_FIRE)
def test_the_calls_were_spread_over_processes_and_all_counted(scattered, set_up, service):
    calls = len(scattered.stack.agents[service].provider.calls)
    by_process = stored(scattered.stack, service, names.TURNS, "instance")
    assert sum(by_process.values()) == calls
    if set_up == "processes":
        assert len(by_process) == calls
    else:
        assert len(by_process) > 0.75 * BALANCED_WORKERS


@pytest.mark.parametrize("service", PATTERN_ALERTS)
def test_a_broken_service_fires_its_own_pattern_alert_and_no_other(scattered, service):
    alert = PATTERN_ALERTS[service]
    assert scattered.ever_fired(service) & set(PATTERN_ALERTS.values()) == {alert}
    assert "This is an estimate" in scattered.received[service, alert]["annotations"]["description"]


def test_the_healthy_service_fires_nothing(scattered):
    assert scattered.ever_fired("healthy") == set()


def test_each_service_gets_its_verdict(scattered):
    assert scattered.verdicts() == [(name, name) for name in sorted(q.VERDICTS)]


def test_the_overview_says_that_most_verdicts_are_estimates(scattered):
    variables = {"service": ".*", "model": ".*", "__range": "1h"}
    shares = scattered.stack.by(q.JOB, interpolate(RANGE.by(q.JOB).estimated_share(), variables))
    assert shares.keys() == MUST_FIRE.keys()
    assert all(0.6 < share <= 1 for share in shares.values()), shares
