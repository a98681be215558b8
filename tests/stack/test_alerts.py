"""Real agents, through the real Collector and Prometheus, to the real Alertmanager."""

import pytest

from grafana.generate import promql as q
from grafana.generate.scattered import SCATTERED
from tests.stack.fleet import MUST_FIRE, PATTERN_ALERTS


@pytest.mark.parametrize("service", [service for service in MUST_FIRE if MUST_FIRE[service]])
def test_a_broken_agents_alerts_reach_alertmanager(fleet, service):
    assert {alert for job, alert in fleet.received if job == service} >= set(MUST_FIRE[service])


@pytest.mark.parametrize("service", PATTERN_ALERTS)
def test_a_broken_agent_fires_no_other_pattern_alert(fleet, service):
    assert fleet.ever_fired(service) & set(PATTERN_ALERTS.values()) == {PATTERN_ALERTS[service]}


def test_one_shot_calls_fire_no_pattern_alert(fleet):
    assert fleet.ever_fired("one_shot") == {
        "PrefixCacheMissedTokens",
        "PrefixCacheWritesNeverRead",
    }


def test_the_healthy_agent_fires_nothing(fleet):
    assert fleet.ever_fired("healthy") == set()


def test_calls_without_usage_are_not_taken_for_misses(fleet):
    assert fleet.ever_fired("unreported") == {"PrefixCacheUsageUnreported"}


def test_each_service_gets_its_verdict(fleet):
    assert fleet.verdicts() == [
        ("bad_deploy", "flat_zero"),
        *((name, name) for name in sorted(q.VERDICTS)),
    ]


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ("flat_zero", "system_changed"),
        ("sawtooth", "system_changed"),
        ("steady_decline", "history_not_cached"),
        ("one_shot", "system_changed"),
        ("bad_deploy", "system_changed"),
    ],
)
def test_an_alert_names_the_leading_cause(fleet, service, cause):
    for alert in MUST_FIRE[service]:
        description = fleet.received[service, alert]["annotations"]["description"]
        assert description.endswith(f" Leading cause: {cause}.")


def test_a_regression_names_the_version(fleet):
    alert = fleet.received["bad_deploy", "PrefixCacheHitRatioRegression"]
    assert " Version: 2.0." in alert["annotations"]["description"]


def test_no_service_in_one_process_is_taken_for_scattered(fleet):
    assert fleet.stack.by(q.JOB, f"max_over_time({SCATTERED}[1h])") == {}


def test_no_rule_failed(fleet):
    [group] = fleet.stack.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert "Evaluating rule failed" not in (fleet.stack.folder / "prometheus.log").read_text()
