"""`saved/` holds what a release's `run --save` wrote, and its `report --json` of that."""

import json
from pathlib import Path

import pytest

SAVED = Path(__file__).with_name("saved")


def figures(value, path=""):
    """Every leaf by its path. Sentences may be reworded, so they are left out."""
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf: figure
        for key, item in items
        if key not in ("advice", "text")
        for leaf, figure in figures(item, f"{path}/{key}").items()
    }


def test_a_run_saved_by_0_1_0_opens_with_the_same_figures(report, monkeypatch):
    monkeypatch.delenv("OTEL_PREFIXCACHE_PRICES")
    then = figures(json.loads((SAVED / "0.1.0.report.json").read_text()))
    result = report.json((SAVED / "0.1.0.jsonl").read_bytes())
    now = figures(result)
    for path, figure in then.items():
        assert now[path] == (pytest.approx(figure) if type(figure) is float else figure), path
    assert (len(result["sessions"]), len(result["findings"])) == (4, 2)
    assert result["verdict"]["not_judged"] == {"failed": 1, "nothing_earlier": 4}
