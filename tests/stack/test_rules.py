"""The shipped rule file, with its shipped thresholds, under a current and an old promtool."""

from dataclasses import replace
from typing import NamedTuple

import pytest
import yaml

from grafana.generate import promql as q
from grafana.generate.rules import CALLS
from otel_prefixcache.telemetry import names
from tests.stack.promtool import RULES, after, firing, gives, has_fired
from tests.stack.traffic import (
    EARLY,
    FIRST,
    HEALTHY,
    LATE,
    MISS,
    OPENING,
    SERVICE,
    Call,
    process,
)
from tests.support.programs import run

ONE_SHOT_MISS = replace(MISS, pattern="undetermined", turn=1, cause="breakpoint_on_volatile")
UNREPORTED = Call(outcome="unreported", pattern="undetermined", read=0, written=0)


def mixed(call, times, out_of=100):
    return [call] * times + [LATE] * (out_of - times)


class Case(NamedTuple):
    """Each list is one minute's calls."""

    broken: list
    summary: str
    description: str
    # Minutes of broken traffic until the alert fires, and of healthy traffic until it clears.
    fires_after: int
    clears_after: int
    just_under: list
    just_over: list


def pattern_case(pattern, symptom, cause):
    call = replace(MISS, pattern=pattern, cause=cause)
    return Case(
        OPENING + [call] * 8,
        f"sessions {symptom}",
        f"100% of judged calls are in sessions that {symptom}. Leading cause: {cause}.",
        fires_after=4 + 5,
        clears_after=11,
        just_under=mixed(call, 24),
        just_over=mixed(call, 26),
    )


# A window's 15 samples span 14 minutes of calls. So a quarter of it is broken after 4 minutes,
# and less than a quarter after 11 good ones. To the first figure, add the alert's hold.
CASES = {
    "PrefixCacheFlatZero": pattern_case(
        "flat_zero", "read almost nothing from the cache", "system_changed"
    ),
    "PrefixCacheSawtooth": pattern_case(
        "sawtooth", "keep losing the cache and regaining it", "ttl_expired"
    ),
    "PrefixCacheSteadyDecline": pattern_case(
        "steady_decline", "read the same few tokens while the prompt grows", "history_trimmed"
    ),
    # 8 of 9 warm calls lose 95 points. An hour on, the baseline has taken in some of that.
    "PrefixCacheHitRatioRegression": Case(
        OPENING + [MISS] * 8,
        "the hit ratio has fallen",
        "64.07% of input has gone from cached to uncached, compared with the 6h before."
        " Leading cause: system_changed.",
        fires_after=3 + 20,
        clears_after=8,
        just_under=[replace(LATE, read=16_200)] * 10,
        just_over=[replace(LATE, read=15_000)] * 10,
    ),
    # The medians are the middles of the buckets 1.5-2 and 0.35-0.5.
    "PrefixCacheTTFTCreep": Case(
        OPENING + [replace(MISS, ttft=1.8)] * 8,
        "sessions slow down as they grow",
        "Late turns wait 4.1 times as long for the first token as early ones, and read little"
        " from the cache. Leading cause: system_changed.",
        fires_after=8 + 5,
        clears_after=7,
        just_under=OPENING + [replace(MISS, ttft=0.6)] * 8,
        just_over=OPENING + [replace(MISS, ttft=0.6)] * 7 + [replace(MISS, ttft=0.9)],
    ),
    "PrefixCacheMissedTokens": Case(
        [ONE_SHOT_MISS] * 8 + [replace(ONE_SHOT_MISS, cause="provider_miss")] * 2,
        "reusable tokens are not being read from the cache",
        "95% of input could have been read from the cache and was not."
        " Leading cause: breakpoint_on_volatile.",
        fires_after=4 + 20,
        clears_after=12,
        just_under=mixed(MISS, 20),
        just_over=mixed(MISS, 22),
    ),
    # No call is a miss, so there is no cause to name.
    "PrefixCacheWritesNeverRead": Case(
        [FIRST] * 10,
        "cache writes are paid for and not read",
        "Cache reads come to 0% of cache writes.",
        fires_after=13 + 20,
        clears_after=2,
        just_under=mixed(FIRST, 90),
        just_over=mixed(FIRST, 91),
    ),
    "PrefixCacheUsageUnreported": Case(
        [UNREPORTED] * 10,
        "replies carry no cache counts",
        "100% of calls have no cache counts, so no other alert can see them.",
        fires_after=4 + 5,
        clears_after=11,
        just_under=mixed(UNREPORTED, 24),
        just_over=mixed(UNREPORTED, 26),
    ),
}
BEFORE, BROKEN_FOR = 120, 60


def test_promtool_accepts_the_rules(promtool):
    run(promtool, "check", "rules", "--lint-fatal", RULES)


def test_every_alert_has_a_case():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    assert [rule["alert"] for rule in group["rules"] if "alert" in rule] == list(CASES)


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_waits_then_fires_then_clears(check, alert):
    case = CASES[alert]
    fixed = BEFORE + BROKEN_FOR
    fires, clears = BEFORE + case.fires_after, fixed + case.clears_after
    severity = "info" if alert == "PrefixCacheUsageUnreported" else "warning"
    message = {
        "exp_labels": SERVICE | {"severity": severity},
        "exp_annotations": {
            "summary": f"agent on some-model: {case.summary}",
            "description": case.description,
            "runbook_url": f"docs/alerts.md#{alert.lower()}",
        },
    }
    check(
        [process([HEALTHY] * BEFORE + [case.broken] * BROKEN_FOR + [HEALTHY] * 20)],
        [
            has_fired(BEFORE),
            has_fired(fires - 1, among=alert),
            firing(alert, fires, True),
            firing(alert, clears - 1, True),
            firing(alert, clears, False),
        ],
        [{"alertname": alert, "eval_time": after(fixed), "exp_alerts": [message]}],
    )


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_just_over_its_threshold_and_not_just_under(check, alert):
    for calls, fired in ((CASES[alert].just_under, []), (CASES[alert].just_over, [alert])):
        traffic = process([HEALTHY] * BEFORE + [calls] * 40)
        check([traffic], [has_fired(BEFORE + 40, *fired, among=alert)])


def thinned(calls):
    """One call a minute, which is under the floor."""
    return [[calls[minute % len(calls)]] for minute in range(90)]


RESTART = [[FIRST] * 10 + [MISS] * 30] + [HEALTHY] * 29
FAN_OUT = [replace(ONE_SHOT_MISS, cause="concurrent_start")] * 2000
QUIET = {
    "no series": [],
    "an idle process": [process([HEALTHY] * 30 + [[]] * 120)],
    "a process that has exited": [process([HEALTHY] * 30)],
    **{f"low traffic: {alert}": [process(thinned(case.broken))] for alert, case in CASES.items()},
    "low traffic after a good morning": [process([HEALTHY] * 30 + [[]] * 15 + thinned([MISS]))],
    "restarts with new instance ids": [
        process(RESTART, start=31 * run, instance=f"run-{run}") for run in range(5)
    ],
    "restarts with one instance id": [process(RESTART, start=31 * run) for run in range(5)],
    "a burst of new sessions": [
        process([HEALTHY] * 60 + [[FIRST] * 2000, [EARLY] * 2000] + [HEALTHY] * 60)
    ],
    "a burst of new sessions that start together": [
        process([HEALTHY] * 60 + [FAN_OUT] + [HEALTHY] * 60)
    ],
    "a lasting shift to short sessions": [process([HEALTHY] * 60 + [OPENING * 100 + HEALTHY] * 60)],
    "a few compactions of huge prompts": [
        process([HEALTHY] * 9 + [[replace(MISS, missed=2_000_000)]] + [HEALTHY] * 9, start, start)
        for start in range(0, 100, 10)
    ],
    "slow late turns that hit": [process([OPENING + [replace(LATE, ttft=4)] * 8] * 60)],
    "a provider that is slow on every turn": [
        process([HEALTHY] * 60 + [[replace(call, ttft=4) for call in HEALTHY]] * 60)
    ],
    "batch results": [process([HEALTHY + [replace(FIRST, batch=True)] * 1000] * 60)],
}


@pytest.mark.parametrize("situation", QUIET)
def test_nothing_fires_on(check, situation):
    check(QUIET[situation], [has_fired(160)])


def test_creep_is_seen_in_one_long_session_whose_early_turns_have_left_the_window(check):
    alert = "PrefixCacheTTFTCreep"
    session = [[FIRST, EARLY, EARLY]] + [[MISS] * 3] * 30 + [[replace(MISS, ttft=2.5)] * 3] * 30
    check([process(session)], [firing(alert, 30, False), firing(alert, 60, True)])


def in_patterns(**calls):
    return [replace(LATE, pattern=name) for name, times in calls.items() for _ in range(times)]


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [
        (in_patterns(healthy=10), "healthy"),
        (in_patterns(healthy=8, sawtooth=2), "healthy"),
        (in_patterns(healthy=7, sawtooth=3, undetermined=50), "sawtooth"),
        (in_patterns(flat_zero=10), "flat_zero"),
        (in_patterns(healthy=15, flat_zero=2, sawtooth=2, steady_decline=3), "steady_decline"),
        (in_patterns(flat_zero=1, undetermined=50), None),
    ],
)
def test_the_verdict_is_the_commonest_broken_pattern(check, calls, verdict):
    expected = [(SERVICE | {q.PATTERN: verdict}, 1)] if verdict else []
    check([process([calls] * 20)], [gives(f"{q.VERDICT} * 1", 20, *expected)])


def test_a_process_that_exports_once_is_counted_once(check):
    """increase() alone makes it half as much again."""
    check(
        [process([[LATE] * 20], start=5)],
        [
            gives(f"sum({CALLS})", 10, ({}, 20)),
            gives(f"sum(increase({q.series(names.TURNS)}[15m]))", 10, ({}, 30)),
        ],
    )


def test_the_tokens_of_failed_calls_are_left_out(check):
    """A stream that breaks has reported its input, but has no outcome."""
    failed = replace(FIRST, outcome="", pattern="")
    check([process([[LATE] * 2 + [failed] * 30] * 40)], [has_fired(40)])


def test_a_regression_names_the_version_that_lost_the_reads(check):
    """The old version still serves most calls, and misses now and then."""
    old = [replace(call, version="1.9") for call in HEALTHY * 3 + [MISS]]
    new = [replace(call, version="1.10") for call in OPENING + [MISS] * 18]
    alert = "PrefixCacheHitRatioRegression"
    message = {
        "exp_labels": SERVICE | {"severity": "warning"},
        "exp_annotations": {
            "summary": "agent on some-model: the hit ratio has fallen",
            "description": "27.76% of input has gone from cached to uncached, compared with the 6h"
            " before. Version: 1.10. Leading cause: system_changed.",
            "runbook_url": f"docs/alerts.md#{alert.lower()}",
        },
    }
    check(
        [process([old] * 160), process([new] * 40, start=120, instance="canary")],
        [],
        [{"alertname": alert, "eval_time": after(160), "exp_alerts": [message]}],
    )
