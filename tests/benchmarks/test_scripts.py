"""The other benchmarks still run, at small sizes. No test here judges a time."""

import sys

from benchmarks.shapes.__main__ import measure, measure_transfer
from tests.support.programs import ROOT, run


def test_the_commands_benchmark_reaches_its_last_row():
    sizes = "--turns=100", "--spans=100", "--megabytes=1"
    done = run(sys.executable, ROOT / "benchmarks/report_speed.py", *sizes)
    assert done.stdout.splitlines()[-1].startswith("diff, two 4 MB requests")


def test_a_shape_gets_its_verdict():
    assert measure("anthropic", "shuffled_50_tools", 1)[2] == "tools_changed"


def test_a_batch_has_its_results_counted():
    assert measure_transfer("openai/batch_with_failures_downloaded", 1)[2] == "4,900 results"
