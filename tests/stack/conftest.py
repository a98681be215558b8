"""One run of every agent against the real stack, which the alert and panel tests then examine."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest

from grafana.generate.thresholds import Thresholds
from tests.stack.fleet import MUST_FIRE, SPEED_UP, Run, is_stored
from tests.stack.services import running_stack, wait_until


def quickened():
    """The shipped thresholds, with every length of time shortened alike.

    The floor is halved, since a busy machine cannot speed up the agents as much as the clock.
    """
    limits = Thresholds()
    lengths = {name: value for name, value in vars(limits).items() if isinstance(value, timedelta)}
    shortened = {name: value / SPEED_UP for name, value in lengths.items()}
    return replace(limits, min_calls=limits.min_calls // 2, **shortened)


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("fleet"), quickened()) as stack:
        agents = [
            stack.start_agent(
                habit,
                habit,
                seconds_per_token=0.00007 if habit == "flat_zero" else 0.0,
                OTEL_METRIC_EXPORT_INTERVAL=str(60_000 // SPEED_UP),
            )
            for habit in MUST_FIRE
        ]
        due = {(habit, alert) for habit, alerts in MUST_FIRE.items() for alert in alerts}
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
        wait_until(lambda: all(is_stored(stack, habit) for habit in MUST_FIRE), 20)
        yield Run(stack, received, busy, time.time())
