"""Follow a plan from its first run to the comparison that shows it done."""

import json
import sys

import pytest

AGENT = """
import sys
from otel_prefixcache.testing import SimulatedProvider

client, mended = SimulatedProvider().anthropic(), sys.argv[1:] == ["mended"]
marker = {"cache_control": {"type": "ephemeral"}} if mended else {}

def talk(system):
    history = []
    for turn in range(4):
        history.append({"role": "user", "content": f"Question {turn}. " * 300})
        prompt = system(0 if mended else turn)
        client.messages.create(
            model="claude-sonnet-5-5", max_tokens=9, system=prompt, messages=history, **marker
        )
        history.append({"role": "assistant", "content": "Done."})

talk(lambda turn: f"The shop's clock says 09:1{turn} now. " + "Sell well. " * 900)
talk(lambda turn: f"Warehouse time is 10:2{turn} exactly. " + "Count the crates. " * 600)
"""


def test_from_the_plan_to_the_comparison(cli, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    command = "--", sys.executable, "agent.py"
    outputs = "--save", "before.json", "--json", "plan.json", "--markdown", "plan.md"
    done = cli("run", *outputs, *command)
    assert done.returncode == 0, done.stderr
    written = (tmp_path / "plan.json").read_text()
    fixes = json.loads(written)["fixes"]
    assert fixes == json.loads(cli("report", "--json", "before.json").stdout)["fixes"]
    # Two lines write to the same place, so each is a fix of its own.
    assert [fix["cause"] for fix in fixes] == ["system_changed"] * 2 + ["no_breakpoint"]
    lines = [AGENT.splitlines()[fix["place"]["source"]["line"] - 1] for fix in fixes]
    assert [("clock" in line, "Warehouse" in line) for line in lines[:2]] == [(1, 0), (0, 1)]
    assert "no_breakpoint: 6 turns, hidden behind another break" in done.stderr
    page = (tmp_path / "plan.md").read_text()
    assert "| 3 | `no_breakpoint` | `agent.py:" in page
    assert "Warehouse" not in written + page + (tmp_path / "before.json").read_text()

    cli("run", "--save", "after.json", *command, "mended")
    better = cli("compare", "--json", "--fail-on-regression", "before.json", "after.json")
    result = json.loads(better.stdout)
    assert (better.returncode, len(result["mended"]), result["left"]) == (0, 3, [])
    assert fixes[-1]["hit_ratio"] == pytest.approx(result["after"]["hit_ratio"], abs=0.01)
    worse = cli("compare", "--fail-on-regression", "after.json", "before.json")
    assert (worse.returncode, worse.stdout[:26]) == (1, "Regression: 3 new findings")
