"""The session dashboard, against the spans that the Collector received.

Tempo does not run here. Its queries are parsed, and these tests pick the spans in its place.
"""

import pytest

from otel_prefixcache.telemetry import names
from tests.stack.agent import TURNS_PER_SESSION
from tests.stack.panels import DASHBOARDS, interpolate, panels_of, span_table, with_grafana_packages

PANELS = panels_of("session")
TURNS = list(range(1, TURNS_PER_SESSION + 1))
VARIABLES = {"service": r"(a\.b|c)", "model": ".*", "session": 'a "quoted" id'}


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    queries = [interpolate(panel["targets"][0]["query"], VARIABLES) for panel in PANELS.values()]
    answers = with_grafana_packages("parse", queries, tmp_path_factory.mktemp("traceql"))
    return dict(zip(PANELS, answers, strict=True))


@pytest.fixture(scope="module")
def spans(fleet):
    return fleet.stack.spans()


@pytest.fixture
def show(parsed, tmp_path):
    def show(title, spans):
        panel = PANELS[title]
        frames = [span_table(spans[::-1], parsed[title]["attributes"])]
        request = [{"transformations": panel["transformations"], "frames": frames}]
        [[columns]] = with_grafana_packages("transform", request, tmp_path)
        assert list(columns) == [
            rule["matcher"]["options"]
            for rule in panel["fieldConfig"]["overrides"]
            if rule["matcher"]["options"] in columns
        ]
        return columns

    return show


def first_session(fleet, spans, service):
    """Its spans, and the provider's record of the same calls."""
    agent = fleet.stack.agents[service]
    name = f"{service}-{agent.process.pid}-0"
    chosen = [span for span in spans if span.get(f"span.{names.SESSION_ID}") == name]
    return chosen, list(agent.provider.calls)[:TURNS_PER_SESSION]


@pytest.mark.parametrize("title", PANELS)
def test_every_query_parses(parsed, title):
    assert parsed[title]["errors"] == []


def test_every_query_parses_before_a_session_is_chosen(tmp_path):
    """Grafana starts a text box at its `query`, and without one puts nothing in its place."""
    [box] = (v for v in DASHBOARDS["session"]["templating"]["list"] if v["type"] == "textbox")
    at_first = VARIABLES | {box["name"]: box["query"]}
    queries = [interpolate(panel["targets"][0]["query"], at_first) for panel in PANELS.values()]
    assert not any(found["errors"] for found in with_grafana_packages("parse", queries, tmp_path))


def test_the_parser_refuses_a_bad_query(tmp_path):
    [answer] = with_grafana_packages("parse", ['{ span.a = "b" } | select(span.c'], tmp_path)
    assert answer["errors"]


@pytest.mark.parametrize("title", PANELS)
def test_every_attribute_in_a_query_was_received(parsed, spans, title):
    assert parsed[title]["attributes"]
    assert set(parsed[title]["attributes"]) <= {name for span in spans for name in span}


def test_the_variables_list_attributes_that_were_received(spans):
    variables = DASHBOARDS["session"]["templating"]["list"]
    listed = {variable["query"]["label"] for variable in variables if variable["type"] == "query"}
    assert listed == {"service.name", names.REQUEST_MODEL}
    assert listed <= {name.partition(".")[2] for span in spans for name in span}


def test_the_worst_sessions_come_first(spans, show):
    misses = [span for span in spans if span.get(f"span.{names.OUTCOME}") == "miss"]
    columns = show("Worst recent sessions", misses)
    missed = columns[f"{names.TOKENS_MISSED} (sum)"]
    assert len(columns) == len(PANELS["Worst recent sessions"]["fieldConfig"]["overrides"])
    assert missed == sorted(missed, reverse=True)
    assert sum(missed) == sum(span[f"span.{names.TOKENS_MISSED}"] for span in misses)
    assert columns[names.SESSION_ID][0].startswith(("flat_zero", "bad_deploy"))
    assert columns[f"{names.PATTERN} (last)"][0] == "flat_zero"


@pytest.mark.parametrize("service", ["healthy", "flat_zero", "sawtooth", "steady_decline"])
def test_the_hit_ratio_curve_is_the_providers(fleet, spans, show, service):
    session, calls = first_session(fleet, spans, service)
    assert show("Hit ratio by turn", session) == {
        names.TURN: TURNS,
        "Hit ratio (mean)": pytest.approx([call.cache_read / call.input_tokens for call in calls]),
    }


def test_a_repeated_turn_is_plotted_once(fleet, spans, show):
    session, calls = first_session(fleet, spans, "flat_zero")
    columns = show("TTFT by turn", session + session[:3])
    assert columns[names.TURN] == TURNS
    ttfts = zip(columns[f"{names.TTFT} (mean)"], calls, strict=True)
    assert all(measured >= call.ttft for measured, call in ttfts)


def test_the_table_shows_hashes_cause_and_path_by_turn(fleet, spans, show):
    columns = show("Turns", first_session(fleet, spans, "flat_zero")[0])
    assert columns[names.TURN] == TURNS
    assert len(set(columns[names.HASHES["tools"]])) == 1
    assert len(set(columns[names.HASHES["system"]])) == TURNS_PER_SESSION
    assert set(columns[names.MISS_CAUSE][1:]) == {"system_changed"}
    assert set(columns[names.MISS_PATH][1:]) == {"system[0].text"}
