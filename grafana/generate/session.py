"""The session dashboard, on Tempo: the worst recent sessions, then one of them turn by turn."""

from collections.abc import Iterable, Mapping
from typing import Any

from grafana_foundation_sdk.builders import barchart, dashboard, table, tempo
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig
from grafana_foundation_sdk.models.tempo import SearchTableType

from grafana.generate import panels
from grafana.generate.panels import Column, sort_by, transform
from otel_prefixcache.telemetry import names

SEARCH_LIMIT = 1000  # Tempo's defaults are 20 traces, and 3 spans from each
SPANS_PER_TRACE = 1000
SERVICE_NAME = "service.name"
CHOSEN = (
    f"resource.{SERVICE_NAME} =~ `${{service:regex}}`"
    f" && span.{names.REQUEST_MODEL} =~ `${{model:regex}}`"
)
IN_SESSION = f"span.{names.SESSION_ID} = ${{session:doublequote}}"
PICK_ONE = "Choose a session above"
OUTCOME_COLORS = {"hit": "green", "miss": "red", "cold": "blue"}


def session() -> dashboard.Dashboard:
    def values_of(attribute: str) -> dict[str, Any]:
        return {"refId": "values", "type": 1, "label": attribute}  # 1 asks for a label's values

    return panels.assemble(
        "session",
        "One session's hit ratio, TTFT, layer hashes and misses, turn by turn.",
        "tempo",
        [
            panels.filter_variable("service", "tempo", values_of(SERVICE_NAME)),
            panels.filter_variable("model", "tempo", values_of(names.REQUEST_MODEL)),
            dashboard.TextBoxVariable("session")
            .label("Session")
            .description(names.SESSION_ID)
            .default_value(""),
        ],
        {
            "Which sessions miss most?": [_worst_sessions()],
            "Session $session": [_hit_ratio(), _ttft(), _turns()],
        },
    )


def _search(condition: str, attributes: Iterable[str], hint: str = "") -> tempo.Dataquery:
    selected = ", ".join(f"span.{attribute}" for attribute in attributes)
    return (
        tempo.Dataquery()
        .ref_id("A")
        .query_type("traceql")
        .query(f"{{ {condition} }} | select({selected}){hint}")
        .table_type(SearchTableType.SPANS)
        .limit(SEARCH_LIMIT)
        .spss(SPANS_PER_TRACE)
    )


def _as_numbers(*fields: str) -> DataTransformerConfig:
    """Some versions of Grafana give every attribute as text."""
    conversions = [{"targetField": field, "destinationType": "number"} for field in fields]
    return transform("convertFieldType", conversions=conversions)


def _group_by(key: str, reducers: Mapping[str, str]) -> DataTransformerConfig:
    """Each reduced field comes out as `field (reducer)`."""
    reduced = {
        field: {"operation": "aggregate", "aggregations": [reducer]}
        for field, reducer in reducers.items()
    }
    return transform(
        "groupBy", fields={key: {"operation": "groupby", "aggregations": []}} | reduced
    )


def _worst_sessions() -> table.Panel:
    # Rows come sorted by turn, so "last" is the session's latest miss.
    summaries = [
        ("sum", Column(names.TOKENS_MISSED, "Missed tokens", "short")),
        ("sum", Column(names.COST_WASTED, "Wasted", "currencyUSD")),
        ("count", Column(names.TURN, "Misses", "short")),
        ("last", Column(names.PATTERN, "Pattern", style=panels.colored(panels.PATTERN_COLORS))),
        ("last", Column(names.MISS_CAUSE, "Latest cause")),
        ("last", Column(names.MISS_PATH, "Where")),
        ("last", Column(names.REQUEST_MODEL, "Model")),
    ]
    reducers = {column.field: reducer for reducer, column in summaries}
    link = {
        "title": "Show this session",
        "url": f"/d/{panels.TAG}-session?var-session=${{__value.raw:percentencode}}"
        "&${tempo:queryparam}&${service:queryparam}&${model:queryparam}&${__url_time_range}",
    }
    columns = [
        Column(names.SESSION_ID, "Session", "string", style={"links": [link]}),
        *(column._replace(field=f"{column.field} ({reducer})") for reducer, column in summaries),
    ]
    return panels.table_of(
        "Worst recent sessions",
        f"Ranked by missed tokens, in the latest {SEARCH_LIMIT:,} traces that have a miss."
        " Click a session to see it below.",
        columns,
        [
            _as_numbers(names.TURN, names.TOKENS_MISSED, names.COST_WASTED),
            sort_by(names.TURN),
            _group_by(names.SESSION_ID, reducers),
            sort_by(columns[1].field, descending=True),
        ],
    ).with_target(
        _search(
            f'span.{names.OUTCOME} = "miss" && {CHOSEN}',
            [names.SESSION_ID, *reducers],
            " with (most_recent=true)",
        )
    )


def _against_turn(
    title: str,
    description: str,
    unit: str,
    attributes: list[str],
    *derived: DataTransformerConfig,
) -> barchart.Panel:
    """Plots the one attribute, or the field that is derived from several and named `title`.

    In bars, because a trend panel with no rows shows an error in place of its empty-state text.
    """
    field = title if derived else attributes[0]
    return (
        barchart.Panel()
        .title(f"{title} by turn")
        .description(description)
        .with_target(_search(IN_SESSION, [names.TURN, *attributes]))
        # A retry or a rewind repeats a turn.
        .transformations(
            [
                _as_numbers(names.TURN, *attributes),
                *derived,
                _group_by(names.TURN, {field: "mean"}),
                sort_by(names.TURN),
            ]
        )
        .x_field(names.TURN)
        .override_by_name(names.TURN, panels.settings({"decimals": 0}))
        .override_by_name(f"{field} (mean)", panels.settings({"displayName": title, "unit": unit}))
        .x_tick_label_spacing(100)
        .show_value(style.VisibilityMode.AUTO)
        .axis_soft_min(0)
        .legend(panels.legend(shown=False))
        .no_value(PICK_ONE)
        .span(12)
        .height(8)
    )


def _hit_ratio() -> barchart.Panel:
    # Grafana can drop a float attribute that is zero, which is the ratio that matters most.
    read, whole = names.TOKENS_CACHE_READ, names.TOKENS_INPUT
    ratio = transform(
        "calculateField",
        mode="binary",
        binary={"left": read, "operator": "/", "right": whole},
        alias="Hit ratio",
    )
    return _against_turn(
        "Hit ratio",
        "Healthy: climbs and stays high. Broken: flat near zero, a sawtooth or a steady decline.",
        "percentunit",
        [read, whole],
        ratio,
    ).axis_soft_max(1)


def _ttft() -> barchart.Panel:
    return _against_turn(
        "TTFT",
        "Time to the first generated token. Only streamed calls have one.",
        "s",
        [names.TTFT],
    )


def _turns() -> table.Panel:
    numbers = [
        Column(names.TOKENS_INPUT, "Input", "short"),
        Column(names.TOKENS_CACHE_READ, "Read", "short"),
        Column(names.TOKENS_MISSED, "Missed", "short"),
    ]
    attributes = [
        Column(names.TURN, "Turn"),
        Column(names.OUTCOME, "Outcome", style=panels.colored(OUTCOME_COLORS)),
        Column(names.BASIS, "Basis"),
        *numbers,
        Column(names.MISS_CAUSE, "Cause", style={"custom.minWidth": 190}),
        Column(names.MISS_LAYER, "Layer"),
        Column(names.MISS_CHANGE, "Change"),
        Column(names.MISS_PATH, "Path", style={"custom.minWidth": 220}),
        Column(names.MISS_OFFSET, "Offset"),
        *(Column(name, f"{layer} hash", "string") for layer, name in names.HASHES.items()),
    ]
    # The span's link to its trace reads the trace id from this column.
    trace = [
        Column("spanID", "Span"),
        Column("traceIdHidden", "Trace", "string"),
    ]
    return (
        panels.table_of(
            "Turns",
            "Layer names where the prompt broke. The history and tail hashes change on every"
            " healthy turn, and the others should not.",
            [*attributes, *trace],
            [_as_numbers(names.TURN, *(column.field for column in numbers)), sort_by(names.TURN)],
        )
        .with_target(_search(IN_SESSION, (column.field for column in attributes)))
        .min_width(90)
        .height(16)
    )
