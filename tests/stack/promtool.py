"""Runs the shipped rule file over made-up series, under a current and an old promtool."""

import pytest
import yaml

from tests.stack.traffic import input_series, selector
from tests.support.programs import ROOT, require_program, run

RULES = ROOT / "grafana" / "alerts" / "prefixcache.yaml"


@pytest.fixture(params=["promtool", "promtool-debian"])
def promtool(request):
    return require_program(request.param)


@pytest.fixture
def check(promtool, tmp_path):
    """Evaluates the rules each minute over some processes' samples, and checks expectations."""

    def check(processes, expressions, alerts=()):
        case = {
            "interval": "30s",
            "input_series": input_series(*processes),
            "promql_expr_test": list(expressions),
            "alert_rule_test": list(alerts),
        }
        path = tmp_path / "test.yaml"
        suite = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [case]}
        path.write_text(yaml.safe_dump(suite))
        run(promtool, "test", "rules", path)

    return check


def after(minutes):
    """When the samples first hold this many minutes of calls."""
    return f"{minutes + 1}m"


def gives(expression, minutes, *samples):
    found = [{"labels": selector("", labels) or "{}", "value": value} for labels, value in samples]
    return {"expr": expression, "eval_time": after(minutes), "exp_samples": found}


def firing(alert, minutes, expected):
    count = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    return gives(count, minutes, ({}, int(expected)))


def has_fired(minutes, *alerts, among=".*"):
    ever = f'max_over_time(ALERTS{{alertname=~"{among}", alertstate="firing"}}[1d])'
    found = (({"alertname": alert}, 1) for alert in alerts)
    return gives(f"group by (alertname) ({ever})", minutes, *found)
