"""Real agents, through the real Collector and Prometheus, to the real Alertmanager."""

import pytest

from grafana.generate import promql as q
from tests.stack.fleet import MUST_FIRE

PATTERN_ALERTS = {
    "flat_zero": "PrefixCacheFlatZero",
    "sawtooth": "PrefixCacheSawtooth",
    "steady_decline": "PrefixCacheSteadyDecline",
}


def ever_fired(fleet, service):
    alerts = f'max_over_time(ALERTS{{{q.JOB}="{service}", alertstate="firing"}}[1h])'
    return set(fleet.stack.by("alertname", alerts))


@pytest.mark.parametrize("service", [service for service in MUST_FIRE if MUST_FIRE[service]])
def test_a_broken_agents_alerts_reach_alertmanager(fleet, service):
    assert {alert for job, alert in fleet.received if job == service} >= set(MUST_FIRE[service])


@pytest.mark.parametrize("service", PATTERN_ALERTS)
def test_a_broken_agent_fires_no_other_pattern_alert(fleet, service):
    assert ever_fired(fleet, service) & set(PATTERN_ALERTS.values()) == {PATTERN_ALERTS[service]}


def test_one_shot_calls_fire_no_pattern_alert(fleet):
    assert ever_fired(fleet, "one_shot") == {
        "PrefixCacheMissedTokens",
        "PrefixCacheWritesNeverRead",
    }


def test_the_healthy_agent_fires_nothing(fleet):
    assert ever_fired(fleet, "healthy") == set()


def test_calls_without_usage_are_not_taken_for_misses(fleet):
    assert ever_fired(fleet, "unreported") == {"PrefixCacheUsageUnreported"}


def test_each_service_gets_its_verdict(fleet):
    found = fleet.stack.api("query", query=q.VERDICT, time=fleet.busy)["result"]
    verdicts = sorted((sample["metric"][q.JOB], sample["metric"][q.PATTERN]) for sample in found)
    assert verdicts == [("bad_deploy", "flat_zero"), *((name, name) for name in sorted(q.VERDICTS))]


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


def test_no_rule_failed(fleet):
    [group] = fleet.stack.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert "Evaluating rule failed" not in (fleet.stack.folder / "prometheus.log").read_text()
