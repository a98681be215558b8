"""What the two dashboards share: the frame, table columns, colours and transformations."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, table
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement

from otel_prefixcache.engine.verdict.causes import CAUSES

TAG = "prefixcache"
PATTERN_COLORS = {
    "healthy": "green",
    "sawtooth": "yellow",
    "steady_decline": "orange",
    "flat_zero": "red",
}


def data_source(kind: str) -> DataSourceRef:
    return DataSourceRef(type_val=kind, uid=f"${{{kind}}}")


def filter_variable(name: str, kind: str, query: Any) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(data_source(kind))
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def _link_between_dashboards() -> dashboard.DashboardLink:
    link = dashboard.DashboardLink("Prompt cache").type(model.DashboardLinkType.DASHBOARDS)
    # The SDK's only placement hides the link in a menu. With none, it shows above the panels.
    link.build().placement = None  # type: ignore[assignment]
    return link.tags([TAG]).keep_time(True)


def assemble(
    name: str,
    description: str,
    kind: str,
    variables: Iterable[Builder[model.VariableModel]],
    rows: Mapping[str, Iterable[Any]],
) -> dashboard.Dashboard:
    """A dashboard on one kind of data source, with the panels under each row's title."""
    board = (
        dashboard.Dashboard(f"Prompt cache: {name}")
        .uid(f"{TAG}-{name}")
        .description(description)
        .tags([TAG])
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(_link_between_dashboards())
        .with_variable(dashboard.DatasourceVariable(kind).label("Data source").type(kind))
    )
    for variable in variables:
        board.with_variable(variable)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel.datasource(data_source(kind)))
    for number, panel in enumerate(board.build().panels or [], 1):
        panel.id_val = number
    return board


def legend(shown: bool = True) -> common.VizLegendOptions:
    return (
        common.VizLegendOptions()
        .show_legend(shown)
        .display_mode(LegendDisplayMode.LIST)
        .placement(LegendPlacement.BOTTOM)
    )


def fixed_color(color: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(color)


def settings(values: Mapping[str, Any]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(key, value) for key, value in values.items()]


def value_map(results: Mapping[str, tuple[str, str | None]]) -> list[model.ValueMapping]:
    """Shows each value as a text in a colour."""
    options = {
        value: model.ValueMappingResult(text=text, color=color)
        for value, (text, color) in results.items()
    }
    return [model.ValueMap(options)]


def colored(colors: Mapping[str, str]) -> dict[str, Any]:
    return {
        "mappings": value_map({value: (value, color) for value, color in colors.items()}),
        "color": fixed_color("text").build(),
        "custom.cellOptions": {"type": "color-text"},
    }


def as_advice() -> dict[str, Any]:
    return {
        "mappings": value_map({name: (cause.advice, None) for name, cause in CAUSES.items()}),
        "custom.wrapText": True,
        "custom.minWidth": 400,
    }


def transform(name: str, **options: Any) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=options)


def sort_by(field: str, descending: bool = False) -> model.DataTransformerConfig:
    return transform("sortBy", sort=[{"field": field, "desc": descending}])


class Column(NamedTuple):
    field: str
    title: str
    unit: str | None = None
    style: Mapping[str, Any] = {}


def table_of(
    title: str,
    description: str,
    columns: list[Column],
    steps: list[model.DataTransformerConfig],
) -> table.Panel:
    """A table of just these columns, in this order, taken after the steps."""
    fields = [column.field for column in columns]
    arrange = transform(
        "organize",
        includeByName=dict.fromkeys(fields, True),
        indexByName={field: index for index, field in enumerate(fields)},
    )
    panel = table.Panel().title(title).description(description).span(24).height(8)
    for column in columns:
        unit = {"unit": column.unit} if column.unit else {}
        shown = {"displayName": column.title, **unit, **column.style}
        panel.override_by_name(column.field, settings(shown))
    return panel.transformations([*steps, arrange])
