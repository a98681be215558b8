"""Every query of the overview, against the Prometheus that the agents fed."""

import math
import re

import pytest

from grafana.generate import promql as q
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.telemetry import names
from tests.stack.agent import TURNS_PER_SESSION
from tests.stack.fleet import MUST_FIRE, SPEED_UP, stored
from tests.stack.panels import (
    DASHBOARDS,
    interpolate,
    panels_of,
    prometheus_table,
    with_grafana_packages,
)
from tests.stack.services import wait_until

PANELS = panels_of("overview")
TABULAR = ("table", "barchart")
STEP = 60 // SPEED_UP
WITH_USAGE = [service for service in MUST_FIRE if service != "unreported"]
# Claude Sonnet 4.5, in dollars for a million tokens.
PRICES = {"uncached": 3, "cache_creation": 3.75, "cache_read": 0.3, "output": 15}


def expression(target, service=".*", model=".*"):
    variables = {
        "service": service,
        "model": model,
        "__range": "1h",
        "__rate_interval": f"{4 * STEP}s",
        "__rate_interval_ms": 4000 * STEP,
    }
    return interpolate(target["expr"], variables)


def results(fleet, title, **chosen):
    """What Prometheus answers to each of a panel's queries."""

    def answer(target):
        query = expression(target, **chosen)
        if target["instant"]:
            moment = fleet.busy if q.VERDICT in query else fleet.ended
            return fleet.stack.api("query", query=query, time=moment)
        start, end = fleet.stack.started, fleet.ended + 4 * STEP
        return fleet.stack.api("query_range", query=query, start=start, end=end, step=STEP)

    return [answer(target)["result"] for target in PANELS[title]["targets"]]


def values(series):
    return [float(value) for _, value in series.get("values") or [series["value"]]]


def figure(fleet, title, service):
    [[series]] = results(fleet, title, service=service)
    return values(series)[0]


def area(series, seconds):
    """The total under a chart of amounts per so many seconds."""
    return sum(values(series)) * STEP / seconds


def dollars(tokens):
    return sum(PRICES[kind] * amount for kind, amount in tokens.items()) / 1e6


@pytest.fixture(scope="module")
def tables(fleet, tmp_path_factory):
    """The columns that each table and bar chart is left with."""
    tabular = {title: panel for title, panel in PANELS.items() if panel["type"] in TABULAR}
    request = [
        {
            "transformations": panel["transformations"],
            "frames": [
                prometheus_table(result, target["refId"], alone=len(panel["targets"]) == 1)
                for target, result in zip(panel["targets"], results(fleet, title), strict=True)
            ],
        }
        for title, panel in tabular.items()
    ]
    answers = with_grafana_packages("transform", request, tmp_path_factory.mktemp("tables"))
    return {title: columns for title, [columns] in zip(tabular, answers, strict=True)}


@pytest.mark.parametrize("title", PANELS)
def test_every_query_gives_what_its_panel_needs(fleet, title):
    panel = PANELS[title]
    over_time = panel["type"] in ("timeseries", "state-timeline")
    for target, result in zip(panel["targets"], results(fleet, title), strict=True):
        assert result
        assert target["instant"] != over_time
        assert (target.get("format") == "table") == (panel["type"] in TABULAR)
        assert all(math.isfinite(value) for series in result for value in values(series))
        if over_time:
            assert max(len(values(series)) for series in result) > 10
        if panel["fieldConfig"]["defaults"].get("unit") == "percentunit":
            assert all(0 <= value <= 1.000001 for series in result for value in values(series))
        if target.get("format") != "table":
            # The legend names every label, so that no two series share a name.
            legend = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            assert {label for series in result for label in series["metric"]} == legend


@pytest.mark.parametrize("title", PANELS)
def test_every_panel_follows_the_service_and_model_variables(fleet, title):
    def shown(**chosen):
        found = results(fleet, title, **chosen)
        return [series for result in found for series in result if any(values(series))]

    assert not shown(service="no-such-service")
    if title != "Instrumentation errors":  # they have no model
        assert not shown(model="no-such-model")


def test_the_variables_list_the_services_and_models(fleet):
    found = {}
    for variable in DASHBOARDS["overview"]["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        matched = fleet.stack.api("series", **{"match[]": expression({"expr": selector})})
        found[variable["name"]] = {series[label] for series in matched}
    assert found == {"service": set(MUST_FIRE), "model": {"claude-sonnet-4-5", "gpt-5"}}


def test_the_verdict_panel_shows_each_verdict_by_name(fleet):
    [mapping] = PANELS["Verdict"]["fieldConfig"]["defaults"]["mappings"]
    [result] = results(fleet, "Verdict")
    shown = {s["metric"][q.JOB]: mapping["options"][s["value"][1]]["text"] for s in result}
    assert shown.items() >= {(name, name) for name in q.VERDICTS}


def test_every_styled_column_of_a_table_or_bar_chart_is_there(tables):
    assert len(tables) == 5
    for title, columns in tables.items():
        styled = [rule["matcher"]["options"] for rule in PANELS[title]["fieldConfig"]["overrides"]]
        assert [name for name in columns if name != "Time"] == styled


@pytest.mark.parametrize("title", ["Hit ratio by turn number", "TTFT by turn number"])
def test_turn_buckets_come_once_each_in_order(tables, title):
    reached = [bucket for bucket in names.TURN_BUCKETS if int(bucket) <= TURNS_PER_SESSION]
    assert tables[title][q.TURN_BUCKET] == reached


def test_the_table_of_causes_has_one_full_row_for_each(tables):
    columns = tables["Missed tokens by cause and layer"]
    rows = list(zip(columns[q.CAUSE], columns[q.LAYER], strict=True))
    assert len(rows) == len(set(rows))
    assert set(rows) >= {("history_not_cached", "history"), ("system_changed", "system")}
    assert set(columns["advice"]) <= CAUSES.keys()
    assert columns["Value #A"] == sorted(columns["Value #A"], reverse=True)
    assert all(all(columns[f"Value #{letter}"]) for letter in "ABC")


def test_the_table_of_models_has_one_full_row_for_each(tables):
    columns = tables["By model"]
    assert columns[q.MODEL][:2] == ["claude-sonnet-4-5", "gpt-5"]
    assert all(all(column[:2]) for column in columns.values())


def test_the_table_of_versions_has_a_row_for_each_service_with_a_version_or_without(fleet, tables):
    columns = tables["By version"]
    rows = {row[0]: row[1:] for row in zip(*columns.values(), strict=True)}
    assert sorted(columns[q.JOB]) == sorted(MUST_FIRE)
    version, *_, cause = rows["bad_deploy"]
    assert (version, cause) == ("2.0", "system_changed")
    version, calls, hit_ratio, wasted, *_, cause = rows["healthy"]
    assert (version, wasted, cause) == ("not set", 0, None)
    assert calls == pytest.approx(len(fleet.stack.agents["healthy"].provider.calls))
    assert hit_ratio == pytest.approx(figure(fleet, "Hit ratio", "healthy"))


def test_no_verdict_in_one_process_is_an_estimate(fleet):
    assert figure(fleet, "Estimated verdicts", ".*") == 0


@pytest.mark.parametrize("service", WITH_USAGE)
def test_the_stored_counters_equal_what_the_agent_was_told(fleet, service):
    told = fleet.stack.agents[service].told()
    assert stored(fleet.stack, service, names.TOKENS, q.TOKEN_TYPE) == told


@pytest.mark.parametrize("service", WITH_USAGE)
def test_token_panels_agree_with_what_the_agent_was_told(fleet, service):
    told = fleet.stack.agents[service].told()
    inputs = [told.get(kind, 0) for kind in ("cache_read", "cache_creation", "uncached")]
    charted = results(fleet, "Input tokens per minute", service=service)
    areas = [sum(area(series, 60) for series in result) for result in charted]
    # A line that is only the run's first write is too small to see, and is drawn a little low.
    assert areas == pytest.approx(inputs, rel=0.1, abs=sum(inputs) / 500)
    assert figure(fleet, "Hit ratio", service) == pytest.approx(inputs[0] / sum(inputs))


@pytest.mark.parametrize("service", ["healthy", "flat_zero", "steady_decline", "one_shot"])
def test_money_panels_agree_with_the_bill(fleet, service):
    agent = fleet.stack.agents[service]
    told, calls = agent.told(), agent.provider.calls
    spend = dollars(told)
    without_cache = {"uncached": sum(call.input_tokens for call in calls), "output": told["output"]}
    tasks = math.ceil(len(calls) / (1 if service == "one_shot" else TURNS_PER_SESSION))
    successes = math.ceil(tasks / 2)
    assert figure(fleet, "Spend", service) == pytest.approx(spend)
    assert figure(fleet, "Saved", service) == pytest.approx(dollars(without_cache) - spend)
    assert figure(fleet, "Cost per successful task", service) == pytest.approx(spend / successes)
    [[hourly]] = results(fleet, "Spend per hour", service=service)
    assert area(hourly, 3600) == pytest.approx(spend, rel=0.1)


def test_tasks_without_a_price_do_not_lower_the_cost_per_success(fleet):
    title = "Cost per successful task"
    assert results(fleet, title, service="unreported") == [[]]
    assert figure(fleet, title, "healthy|unreported") == figure(fleet, title, "healthy")


def test_waste_is_what_the_missed_tokens_cost_over_reading_them(fleet):
    calls = list(fleet.stack.agents["flat_zero"].provider.calls)
    # Each turn but a session's last could have been read by the next.
    missed = sum(c.input_tokens for n, c in enumerate(calls[:-1], 1) if n % TURNS_PER_SESSION)
    wasted = dollars({"cache_creation": missed}) - dollars({"cache_read": missed})
    whole = sum(call.input_tokens for call in calls)
    assert figure(fleet, "Missed share", "flat_zero") == pytest.approx(missed / whole, rel=0.1)
    assert figure(fleet, "Wasted", "flat_zero") == pytest.approx(wasted, rel=0.1)
    assert figure(fleet, "Wasted", "healthy") == 0


def test_calls_that_are_not_counted_are_shown(fleet):
    calls = len(fleet.stack.agents["unreported"].provider.calls)
    assert figure(fleet, "Calls without cache counts", ".*") == calls
    assert figure(fleet, "Failed calls", ".*") == 1
    assert figure(fleet, "Instrumentation errors", "unreported") == 1
    assert figure(fleet, "Instrumentation errors", "|".join(WITH_USAGE)) == 0


@pytest.fixture(scope="module")
def call_spans(fleet):
    """The span of every call, by its ids. Spans travel apart from metrics, and can come later."""
    answered = sum(len(agent.provider.calls) for agent in fleet.stack.agents.values())
    found = {}

    def all_came():
        for span in fleet.stack.spans():
            if span["scope"] == names.SCOPE and f"span.{names.PROVIDER}" in span:
                found[span["trace_id"], span["span_id"]] = span
        return len(found) == answered + 1  # the one that failed

    assert wait_until(all_came, 20)
    return found


@pytest.mark.parametrize("title", ["TTFT of hits and misses", "p95 latency by model"])
def test_exemplars_lead_to_turns_that_the_collector_passed_on(fleet, call_spans, title):
    # The failed call has a duration too, so it is an exemplar whenever the SDK's draw picks it.
    assert sum(f"span.{names.ERROR_TYPE}" in span for span in call_spans.values()) == 1
    for target in PANELS[title]["targets"]:
        assert target["exemplar"]
        found = fleet.stack.api("query_exemplars", query=expression(target))
        exemplars = [exemplar["labels"] for series in found for exemplar in series["exemplars"]]
        assert exemplars
        assert {(each["trace_id"], each["span_id"]) for each in exemplars} <= call_spans.keys()
