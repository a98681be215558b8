"""A plan for three faults against a true prefix cache, checked by a rerun for each step."""

import pytest

from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from tests.llama.auditor import CALLS, RULES, report
from tests.plan.runs import record
from tests.support.llama import LlamaServer

pytestmark = pytest.mark.slow
TURNS, WINDOW = 10, 3
FAULTS = ["system_changed", "history_rewritten", "history_trimmed"]


def converse(api, url, mended):
    """It tells the time, keeps only its latest two results whole, and slides a window."""
    results = []
    for turn in range(TURNS):
        minute = 0 if "system_changed" in mended else turn
        if "history_rewritten" not in mended:
            results[:-2] = [(step, text[:60]) for step, text in results[:-2]]
        if len(results) > WINDOW * (2 if "history_trimmed" in mended else 1):
            del results[:-WINDOW]
        CALLS[api](url, f"Current time: 2027-03-14 09:{minute:02}:00\n{RULES}", results)
        results.append((turn, report(turn)))


@pytest.mark.parametrize("api", CALLS)
def test_each_step_predicts_the_hit_ratio_of_its_rerun(telemetry, tmp_path, api):
    def run(mended):
        with LlamaServer(tmp_path) as server:
            recording = record(lambda: converse(api, server.url, mended))
            counts = server.counts()
        ratio = sum(call.cache_read for call in counts) / sum(call.input for call in counts)
        return summarise(recording, Settings.load()).fixes, ratio

    fixes, as_run = run([])
    assert [fix.cause for fix in fixes] == FAULTS
    predicted = [fix.hit_ratio for fix in fixes]
    real = [run(FAULTS[:step])[1] for step in (1, 2, 3)]
    print(
        f"\n{api}: {as_run:.1%} as run;",
        *(f"{a:.1%} for {b:.1%};" for a, b in zip(predicted, real, strict=True)),
    )
    assert predicted == pytest.approx(real, abs=0.05)
    assert real[-1] > real[0] + 0.05 > as_run + 0.5
