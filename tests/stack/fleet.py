"""What the run of agents in conftest.py is made of."""

from typing import NamedTuple

from grafana.generate import promql as q
from otel_prefixcache.telemetry import names
from tests.stack.services import Stack

SPEED_UP = 30  # a minute of the shipped rules takes two seconds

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


class Run(NamedTuple):
    stack: Stack
    received: dict  # what reached Alertmanager, by service and alert name
    busy: float  # the last moment at which every agent was at work
    ended: float


def stored(stack, service, metric, label=None, *matchers):
    """The sum of the latest samples, by a label. A histogram gives its count."""
    whole = ['le="+Inf"'] if metric.kind == "histogram" else []
    latest = f"last_over_time({q.series(metric, q.one_of(q.JOB, service), *whole, *matchers)}[1h])"
    return stack.by(label, f"{q.total(latest, *filter(None, [label]))} > 0")


def is_stored(stack, service):
    answered = len(stack.agents[service].provider.calls)
    return stored(stack, service, names.TURNS, None, q.ANSWERED) == {None: answered}
