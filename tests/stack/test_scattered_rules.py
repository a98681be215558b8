"""The shipped rules on services whose sessions no process sees whole, under promtool."""

from dataclasses import replace

import pytest

from grafana.generate import promql as q
from tests.stack.fleet import PATTERN_ALERTS
from tests.stack.promtool import after, firing, gives, has_fired
from tests.stack.traffic import LATE, MISS, SERVICE, process

ANY_PATTERN = "|".join(PATTERN_ALERTS.values())
ALL = replace(LATE, basis="request", pattern="undetermined")
NONE = replace(MISS, basis="request", pattern="undetermined", cause="unexplained")
HEAD = replace(NONE, read=4_000, written=0, missed=15_000)
MOST = replace(NONE, read=14_000, written=0, missed=5_000)
BROKEN = {
    "flat_zero": [NONE] * 10,
    "sawtooth": [NONE] * 3 + [ALL] * 7,
    "steady_decline": [HEAD] * 10,
}


def percent(call, times, rest=ALL):
    return [call] * times + [rest] * (100 - times)


SITUATIONS = {
    "no misses": ([ALL] * 10, "healthy"),
    "drops just under": (percent(NONE, 14), "healthy"),
    "drops just over": (percent(NONE, 16), "sawtooth"),
    "drops to the head": (percent(HEAD, 16), "sawtooth"),
    "shallow misses just under": (percent(MOST, 24), "healthy"),
    "shallow misses just over": (percent(MOST, 26), "sawtooth"),
    "almost stuck": (percent(NONE, 64), "sawtooth"),
    "stuck at nothing": (percent(NONE, 66), "flat_zero"),
    "stuck at the head": (percent(HEAD, 66), "steady_decline"),
    "stuck at a large head": ([MOST] * 10, "steady_decline"),
    "mostly stuck at nothing": (percent(NONE, 51, HEAD), "flat_zero"),
    "mostly stuck at the head": (percent(NONE, 49, HEAD), "steady_decline"),
    "stuck at a head that long sessions dwarf": (
        [replace(HEAD, turn=4)] + [replace(NONE, turn=32)] * 20,
        "steady_decline",
    ),
    "misses only on second turns": ([replace(NONE, turn=2)] * 10 + [ALL] * 2, "healthy"),
    "too few calls": ([NONE], None),
    "curves from a few of each session's turns": (
        [replace(ALL, pattern="sawtooth")] * 9,
        "healthy",
    ),
    "just scattered": (percent(NONE, 26, replace(MISS, pattern="sawtooth")), "flat_zero"),
    "not quite scattered": (percent(NONE, 24, replace(MISS, pattern="sawtooth")), "sawtooth"),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_the_verdict_and_its_alert(check, situation):
    calls, verdict = SITUATIONS[situation]
    expected = [(SERVICE | {q.PATTERN: verdict}, 1)] if verdict else []
    alerts = [PATTERN_ALERTS[verdict]] if verdict in PATTERN_ALERTS else []
    check(
        [process([calls] * 30)],
        [gives(f"{q.VERDICT} * 1", 30, *expected), has_fired(30, *alerts, among=ANY_PATTERN)],
    )


@pytest.mark.parametrize("pattern", BROKEN)
def test_a_break_and_its_fix_fire_one_pattern_alert_which_then_clears(check, pattern):
    """On the way to all misses and back, the window holds as many as a sawtooth's would."""
    alert, healthy = PATTERN_ALERTS[pattern], [[ALL] * 10] * 30
    check(
        [process(healthy + [BROKEN[pattern]] * 40 + healthy)],
        [
            firing(alert, 60, True),
            firing(alert, 85, False),
            has_fired(100, alert, among=ANY_PATTERN),
        ],
    )


def test_the_alert_says_that_it_is_an_estimate(check):
    alert = PATTERN_ALERTS["sawtooth"]
    message = {
        "exp_labels": SERVICE | {"severity": "warning"},
        "exp_annotations": {
            "summary": "agent on some-model: sessions keep losing the cache and regaining it",
            "description": "30% of continuing calls miss, as in sessions that keep losing the cache"
            " and regaining it. This is an estimate, since no process sees whole sessions."
            " Leading cause: unexplained.",
            "runbook_url": f"docs/alerts.md#{alert.lower()}",
        },
    }
    expected = {"alertname": alert, "eval_time": after(30), "exp_alerts": [message]}
    check([process([BROKEN["sawtooth"]] * 30)], [], [expected])


@pytest.mark.parametrize(
    "minutes",
    [
        [[ALL] * 10] * 30 + [[NONE] * 100] + [[ALL] * 10] * 30,
        [[NONE], [ALL, ALL], [ALL, ALL], [ALL]] * 15,
    ],
    ids=["one deploy that changes the prompt", "a few drops in thin traffic"],
)
def test_no_pattern_alert_fires_on(check, minutes):
    check([process(minutes)], [has_fired(len(minutes), among=ANY_PATTERN)])


def test_processes_that_each_make_one_call_are_one_service(check):
    calls = [process([[NONE]], start=n // 3, instance=n) for n in range(60)]
    check(calls, [has_fired(20, PATTERN_ALERTS["flat_zero"], among=ANY_PATTERN)])
