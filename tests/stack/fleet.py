"""Runs agents against the real stack, on a quickened clock, until their alerts fire."""

import time
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from grafana.generate import promql as q
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names
from tests.stack.services import Stack, wait_until

SPEED_UP = 30  # a minute of the shipped rules takes two seconds
EXPORTS = {"OTEL_METRIC_EXPORT_INTERVAL": str(60_000 // SPEED_UP)}

# Each agent's service is named after its habit.
MUST_FIRE = {
    "healthy": [],
    "flat_zero": ["PrefixCacheFlatZero", "PrefixCacheTTFTCreep", "PrefixCacheWritesNeverRead"],
    "sawtooth": ["PrefixCacheSawtooth"],
    "steady_decline": ["PrefixCacheSteadyDecline"],
    "one_shot": ["PrefixCacheMissedTokens"],
    "bad_deploy": ["PrefixCacheHitRatioRegression"],
    "unreported": ["PrefixCacheUsageUnreported"],
}
PATTERN_ALERTS = {
    "flat_zero": "PrefixCacheFlatZero",
    "sawtooth": "PrefixCacheSawtooth",
    "steady_decline": "PrefixCacheSteadyDecline",
}


class Run(NamedTuple):
    stack: Stack
    received: dict  # what reached Alertmanager, by service and alert name
    busy: float  # the last moment at which every agent was at work
    ended: float

    def ever_fired(self, service):
        alerts = f'max_over_time(ALERTS{{{q.JOB}="{service}", alertstate="firing"}}[1h])'
        return set(self.stack.by("alertname", alerts))

    def verdicts(self):
        found = self.stack.api("query", query=q.VERDICT, time=self.busy)["result"]
        return sorted((sample["metric"][q.JOB], sample["metric"][q.PATTERN]) for sample in found)


def stored(stack, service, metric, label=None, *matchers):
    """The sum of the latest samples, by a label. A histogram gives its count."""
    whole = ['le="+Inf"'] if metric.kind == "histogram" else []
    latest = f"last_over_time({q.series(metric, q.one_of(q.JOB, service), *whole, *matchers)}[1h])"
    return stack.by(label, f"{q.total(latest, *filter(None, [label]))} > 0")


def is_stored(stack, service):
    answered = len(stack.agents[service].provider.calls)
    return stored(stack, service, names.TURNS, None, q.ANSWERED) == {None: answered}


def quickened():
    """The shipped thresholds, with every length of time shortened alike.

    The floor is halved, since a busy machine cannot speed up the agents as much as the clock.
    """
    limits = Thresholds()
    lengths = {name: value for name, value in vars(limits).items() if isinstance(value, timedelta)}
    shortened = {name: value / SPEED_UP for name, value in lengths.items()}
    return replace(limits, min_calls=limits.min_calls // 2, **shortened)


def run_until_alerts_fire(stack, must_fire):
    """Then stops the stack's agents, and waits for the last of their metrics."""
    agents = stack.agents.values()
    due = {(service, alert) for service, alerts in must_fire.items() for alert in alerts}
    received = {}

    def all_received_or_a_crash():
        for alert in stack.alerts():
            received[alert["labels"]["job"], alert["labels"]["alertname"]] = alert
        crashed = any(agent.process.poll() is not None for agent in agents)
        return due <= received.keys() or crashed

    wait_until(all_received_or_a_crash, 240)
    busy = time.time()
    for agent in agents:
        agent.process.stdin.close()
    for agent in agents:
        agent.finish()
    wait_until(lambda: all(is_stored(stack, service) for service in must_fire), 20)
    return Run(stack, received, busy, time.time())
