"""The kinds of panel that the overview is made of."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import (
    barchart,
    common,
    prometheus,
    stat,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.generate import panels
from grafana.generate import promql as q
from grafana.generate.panels import Column, fixed_color, sort_by, transform
from otel_prefixcache.telemetry import names


def named(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def _queries(expressions: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(name)
        for letter, (name, expression) in zip(ascii_uppercase, expressions.items(), strict=False)
    ]


def instant(expressions: Mapping[str, str]) -> list[Any]:
    return [query.instant() for query in _queries(expressions)]


def _tabular(expressions: Mapping[str, str]) -> list[Any]:
    return [query.format(PromQueryFormat.TABLE) for query in instant(expressions)]


def ranged(expressions: Mapping[str, str]) -> list[Any]:
    # The SDK exports once a minute. This step makes $__rate_interval cover four exports,
    # whatever scrape interval the data source was given.
    return [query.range().interval("1m") for query in _queries(expressions)]


def _value_fields(count: int) -> list[str]:
    """Grafana's names for the value columns of tabular queries."""
    return ["Value"] if count == 1 else [f"Value #{letter}" for letter in ascii_uppercase[:count]]


def last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def with_colors(panel: Any, colors: Mapping[str, str]) -> Any:
    for name, color in colors.items():
        panel.override_by_name(name, panels.settings({"color": fixed_color(color).build()}))
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(40)


def total(title: str, description: str, unit: str, expression: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .targets(instant({title: expression}))
        .unit(unit)
        .reduce_options(last_value())
        .color_mode(style.BigValueColorMode.NONE)
        .graph_mode(style.BigValueGraphMode.NONE)
        .span(6)
        .height(4)
    )


def chart(
    title: str, description: str, unit: str, lines: Mapping[str, str], exemplars: bool = False
) -> timeseries.Panel:
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .targets([query.exemplar(exemplars) for query in ranged(lines)])
        .unit(unit)
        .axis_soft_min(0)
        .legend(panels.legend())
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
        .span(12)
        .height(8)
    )


def bars_by_turn(
    title: str, description: str, unit: str, bars: Mapping[str, str]
) -> barchart.Panel:
    starts = [int(bucket) for bucket in names.TURN_BUCKETS]
    ends = [f"-{end - 1}" if end > 2 else "" for end in starts[1:]] + ["+"]
    spans: dict[str, tuple[str, None]] = {
        bucket: (f"{int(bucket)}{end}", None)
        for bucket, end in zip(names.TURN_BUCKETS, ends, strict=True)
    }
    panel = (
        barchart.Panel()
        .title(title)
        .description(description)
        .targets(_tabular(bars))
        .transformations([transform("merge"), sort_by(q.TURN_BUCKET)])
        .x_field(q.TURN_BUCKET)
        .override_by_name(q.TURN_BUCKET, panels.settings({"mappings": panels.value_map(spans)}))
        .unit(unit)
        .min(0)
        .legend(panels.legend(shown=len(bars) > 1))
    )
    for field, name in zip(_value_fields(len(bars)), bars, strict=True):
        panel.override_by_name(field, panels.settings({"displayName": name}))
    return panel.span(8).height(8)


def merged_table(
    title: str,
    description: str,
    keys: list[Column],
    values: Mapping[tuple[str, str], str],
    *notes: Column,
) -> table.Panel:
    """One row for each set of keys, and a column for each query. The first sets the order."""
    fields = _value_fields(len(values))
    columns = [Column(field, *heading) for field, heading in zip(fields, values, strict=True)]
    steps = [transform("merge"), sort_by(fields[0], descending=True)]
    return panels.table_of(title, description, [*keys, *columns, *notes], steps).targets(
        _tabular({name: expression for (name, _), expression in values.items()})
    )
