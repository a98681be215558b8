"""Each plan against real reruns. PREFIXCACHE_TEST_SEEDS=100:140 tries other agents, and more."""

import os

import pytest

from tests.plan.runs import EVERY_API, Program, report_of, trial

pytestmark = pytest.mark.slow
SEEDS = range(*map(int, os.environ.get("PREFIXCACHE_TEST_SEEDS", "0:4").split(":")))


@pytest.mark.parametrize("flavour", EVERY_API, ids=str)
def test_one_run_lists_every_fault_and_predicts_each_rerun(telemetry, flavour):
    trials = {seed: trial(telemetry, Program.random(flavour, seed)) for seed in SEEDS}
    errors = [(seed, *error) for seed, each in trials.items() for error in each.errors]
    incomplete = [seed for seed, each in trials.items() if not each.listed_all]
    print(
        f"\n{flavour}: all listed in {len(trials) - len(incomplete)} of {len(trials)} runs; over "
        f"{len(errors)} steps, hit ratio within {max(abs(e[2]) for e in errors):.1%} and cost "
        f"within {max(abs(e[3]) for e in errors):.1%}"
    )
    assert len(incomplete) <= 0.05 * len(trials), incomplete
    assert {seed: each.extra for seed, each in trials.items() if each.extra} == {}
    assert [e for e in errors if abs(e[2]) > 0.05 or abs(e[3]) > 0.10] == []


@pytest.mark.parametrize("flavour", EVERY_API, ids=str)
def test_a_healthy_agent_gets_no_plan(telemetry, flavour):
    for seed in SEEDS:
        report = report_of(telemetry, Program.random(flavour, seed, count=0).run)
        assert (report.verdict.status, report.fixes) == ("healthy", [])
