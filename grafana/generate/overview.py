"""The overview, on Prometheus alone: is it broken, since when, why, and what does it cost."""

from typing import Any

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    piechart,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models.piechart import PieChartLegendValues, PieChartType

from grafana.generate import panels
from grafana.generate import promql as q
from grafana.generate.panels import Column, fixed_color
from grafana.generate.prometheus_panels import (
    bars_by_turn,
    chart,
    instant,
    last_value,
    merged_table,
    named,
    ranged,
    stacked,
    total,
    with_colors,
)
from grafana.generate.queries import (
    CHOSEN_SERVICES,
    RANGE,
    STEP,
    SUCCEEDED,
    per_hour,
    per_minute,
    verdict_code,
)
from otel_prefixcache.telemetry import names

USD = "currencyUSD"
RATIO = "percentunit"
NO_PRICE = "No priced calls"
NO_TASKS = "No task has succeeded"
NO_STREAMS = "No streamed calls"
NO_VERDICT = "Too few recent calls, or the rules are not loaded"
TOKEN_COLORS = {"read": "green", "written": "orange", "uncached": "blue"}


def overview() -> dashboard.Dashboard:
    services = f"label_values({q.series(names.TURNS)}, {q.JOB})"
    models = f"label_values({q.series(names.TURNS, CHOSEN_SERVICES)}, {q.MODEL})"
    return panels.assemble(
        "overview",
        "Whether prompts are being read from the provider's cache, and what misses cost.",
        "prometheus",
        [
            panels.filter_variable("service", "prometheus", services),
            panels.filter_variable("model", "prometheus", models),
        ],
        {
            "Is it broken?": _state(),
            "Since when?": _history(),
            "Which deploy did it?": _deploys(),
            "Why?": _causes(),
            "What does it cost?": _money(),
            "What is not counted?": _blind_spots(),
        },
    )


def _state() -> list[Any]:
    verdict = (
        stat.Panel()
        .title("Verdict")
        .description(
            "The shape of recent sessions' hit-ratio curves. flat_zero: nothing is read."
            " sawtooth: reads keep dropping. steady_decline: reads stay put as the prompt grows."
            " Where no process sees whole sessions, it is estimated from how many calls miss."
        )
        .targets(instant({named(q.JOB, q.MODEL): verdict_code()}))
        .mappings(_verdict_names())
        .no_value(NO_VERDICT)
        .reduce_options(last_value())
        .text_mode(style.BigValueTextMode.VALUE_AND_NAME)
        .color_mode(style.BigValueColorMode.BACKGROUND)
        .color_scheme(fixed_color("transparent"))
        .graph_mode(style.BigValueGraphMode.NONE)
    )
    patterns = (
        piechart.Panel()
        .title("Share of each pattern")
        .description("Calls by their session's pattern. A session's first few are not judged.")
        .targets(instant({named(q.PATTERN): RANGE.pattern_share()}))
        .unit(RATIO)
        .no_value("No process has seen enough of a session")
        .reduce_options(last_value())
        .pie_type(PieChartType.DONUT)
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.SINGLE))
        .legend(
            piechart.PieChartLegendOptions()
            .show_legend(True)
            .display_mode(style.LegendDisplayMode.TABLE)
            .placement(style.LegendPlacement.RIGHT)
            .values([PieChartLegendValues.PERCENT])
        )
    )
    return [
        verdict.span(9).height(6),
        with_colors(patterns, panels.PATTERN_COLORS).span(6).height(6),
        total(
            "Hit ratio", "The share of input tokens read from the cache.", RATIO, RANGE.hit_ratio()
        )
        .span(3)
        .height(6),
        total(
            "Missed share",
            "The share of input tokens that could have been read from the cache and were not.",
            RATIO,
            RANGE.missed_share(),
        )
        .span(3)
        .height(6),
        total(
            "Estimated verdicts",
            "The share of calls judged from the request alone, because their process had not seen"
            " the earlier turn. A shared store makes them exact: see OTEL_PREFIXCACHE_STORE.",
            RATIO,
            RANGE.estimated_share(),
        )
        .span(3)
        .height(6),
    ]


def _history() -> list[Any]:
    verdicts = (
        statetimeline.Panel()
        .title("Verdict over time")
        .description("Each service and model. A gap means too few calls to judge.")
        .targets(ranged({named(q.JOB, q.MODEL): verdict_code()}))
        # Prometheus's empty answer is a frame with no fields, which this panel calls an error.
        # The filter keeps every field, and drops such a frame.
        .transformations([panels.transform("filterFieldsByName", include={"pattern": ".*"})])
        .mappings(_verdict_names())
        .color_scheme(fixed_color("text"))
        .no_value(NO_VERDICT)
        .merge_values(True)
        .legend(panels.legend(shown=False))
    )
    hit_ratio = chart(
        "Hit ratio over time",
        "The share of input tokens read from the cache. A step down often marks a deploy.",
        RATIO,
        {named(q.JOB, q.MODEL): STEP.by(q.JOB, q.MODEL).hit_ratio()},
    )
    kinds = (q.READ, q.WRITTEN, q.one_of(q.TOKEN_TYPE, "uncached"))
    tokens = chart(
        "Input tokens per minute",
        "Read from the cache, written to it, or neither. A healthy agent mostly reads.",
        "short",
        {
            name: per_minute(STEP.input_tokens(kind))
            for name, kind in zip(TOKEN_COLORS, kinds, strict=True)
        },
    )
    patterns = chart(
        "Patterns over time",
        "The share of judged calls in each pattern.",
        RATIO,
        {named(q.PATTERN): STEP.pattern_share()},
    )
    ttft = chart(
        "TTFT of hits and misses",
        "Time to the first generated token. Each dot is a call: click it to open its trace.",
        "s",
        {
            f"{named(q.OUTCOME)} p{rank}": STEP.by(q.OUTCOME).quantile(
                rank / 100, names.TTFT_SECONDS, q.WARM
            )
            for rank in (50, 95)
        },
        exemplars=True,
    )
    return [
        verdicts.span(24).height(6),
        hit_ratio.min(0).max(1),
        with_colors(stacked(tokens), TOKEN_COLORS),
        with_colors(stacked(patterns), panels.PATTERN_COLORS).max(1),
        ttft.no_value(NO_STREAMS),
    ]


def _deploys() -> list[Any]:
    def or_not_set(expression: str) -> str:
        return f'label_replace({expression}, "{q.VERSION}", "not set", "{q.VERSION}", "")'

    deploy = (q.JOB, q.VERSION)
    in_range = RANGE.by(*deploy)
    calls = f"({in_range.count(names.TURNS)} > 0)"
    missed = RANGE.by(*deploy, q.CAUSE).count(names.MISSED_TOKENS)
    figures = {
        ("Calls", "short"): calls,
        ("Hit ratio", RATIO): in_range.hit_ratio(),
        ("Wasted", USD): f"{in_range.waste()} and {calls}",
        ("Wasted per 1,000 calls", USD): f"1000 * {in_range.waste()} / {calls}",
        ("Missed to leading cause", "short"): f"topk by ({', '.join(deploy)}) (1, {missed} > 0)",
    }
    versions = merged_table(
        "By version",
        "Set service.version in OTEL_RESOURCE_ATTRIBUTES to tell deploys apart.",
        [Column(q.JOB, "Service"), Column(q.VERSION, "Version", "string")],
        {heading: or_not_set(expression) for heading, expression in figures.items()},
        Column(q.CAUSE, "Leading cause"),
    )
    hit_ratio = chart(
        "Hit ratio by version",
        "A line that starts lower than the one before it marks the deploy that did it.",
        RATIO,
        {named(*deploy): or_not_set(STEP.by(*deploy).hit_ratio())},
    )
    return [versions.no_value("-").span(16), hit_ratio.min(0).max(1).span(8)]


def _causes() -> list[Any]:
    def with_advice(expression: str) -> str:
        return f'label_replace({expression}, "advice", "$1", "{q.CAUSE}", "(.*)")'

    by_cause = RANGE.by(q.CAUSE, q.LAYER)
    causes = merged_table(
        "Missed tokens by cause and layer",
        "Why reusable tokens were not read. The session dashboard shows the exact place.",
        [Column(q.CAUSE, "Cause"), Column(q.LAYER, "Layer")],
        {
            ("Missed tokens", "short"): with_advice(f"{by_cause.count(names.MISSED_TOKENS)} > 0"),
            ("Calls", "short"): with_advice(f"{by_cause.count(names.MISSES)} > 0"),
            ("Wasted", USD): with_advice(f"{by_cause.count(names.WASTE)} > 0"),
        },
        Column("advice", "Fix", style=panels.as_advice()),
    )
    missed = chart(
        "Missed tokens per minute",
        "By cause, and by the layer in which the prompt changed.",
        "short",
        {named(q.CAUSE, q.LAYER): per_minute(STEP.by(q.CAUSE, q.LAYER).count(names.MISSED_TOKENS))},
    )
    by_turn = RANGE.by(q.TURN_BUCKET)
    hit_ratio = bars_by_turn(
        "Hit ratio by turn number",
        "Healthy sessions climb and stay high.",
        RATIO,
        {"hit ratio": by_turn.hit_ratio()},
    )
    ttft = bars_by_turn(
        "TTFT by turn number",
        "It stays flat when the history is cached, and climbs when it is not.",
        "s",
        {f"p{rank}": by_turn.quantile(rank / 100, names.TTFT_SECONDS) for rank in (50, 95)},
    )
    return [
        causes.no_value("-"),
        stacked(missed).no_value("No misses").span(8),
        hit_ratio.max(1),
        ttft.no_value(NO_STREAMS),
    ]


def _money() -> list[Any]:
    saved = "What the same calls would have cost with no cache, less the spend."
    saved += " It is negative when writes are not read."
    wasted = "What missed tokens were billed, less what reading them would have cost."
    per_success = "The spend of all finished tasks, failed ones too, over those that succeeded."
    per_success += " Call succeeded() or failed() on a session to record one."
    in_range, at_step, model = RANGE.by(q.MODEL), STEP.by(q.MODEL), named(q.MODEL)
    by_model = merged_table(
        "By model",
        "To judge a routing change, compare the models here, or the time before with the time"
        " after. A task counts under the model that took most of its input.",
        [Column(q.MODEL, "Model")],
        {
            ("Calls", "short"): in_range.count(names.TURNS),
            ("Hit ratio", RATIO): in_range.hit_ratio(),
            ("Spend", USD): in_range.count(names.SPEND),
            ("Saved", USD): in_range.saving(),
            ("Wasted", USD): in_range.waste(),
            ("Successful tasks", "short"): in_range.count(names.TASKS, SUCCEEDED),
            ("Cost per success", USD): in_range.cost_per_success(),
            ("p95 latency", "s"): in_range.quantile(0.95, names.DURATION_SECONDS),
        },
    )

    def hourly(title: str, description: str, name: str, count: str) -> timeseries.Panel:
        panel = chart(f"{title} per hour", description, USD, {name: per_hour(count)})
        return stacked(panel).no_value(NO_PRICE).span(8)

    return [
        total("Spend", "At list price.", USD, RANGE.count(names.SPEND)).no_value(NO_PRICE),
        total("Saved", saved, USD, RANGE.saving()).no_value(NO_PRICE),
        total("Wasted", wasted, USD, RANGE.waste()).no_value(NO_PRICE),
        total("Cost per successful task", per_success, USD, RANGE.cost_per_success()).no_value(
            NO_TASKS
        ),
        by_model.no_value("-").height(6),
        chart(
            "Cost per successful task by model",
            per_success,
            USD,
            {model: at_step.cost_per_success()},
        ).no_value(NO_TASKS),
        chart(
            "p95 latency by model",
            "From a call's start to the end of its reply. Click a dot to open its trace.",
            "s",
            {model: at_step.quantile(0.95, names.DURATION_SECONDS)},
            exemplars=True,
        ),
        hourly("Spend", "At list price, by model.", model, at_step.count(names.SPEND)),
        hourly("Saved", saved, model, at_step.saving()),
        hourly(
            "Wasted", wasted, named(q.CAUSE, q.MODEL), STEP.by(q.CAUSE, q.MODEL).count(names.WASTE)
        ).no_value("No priced misses"),
    ]


def _blind_spots() -> list[Any]:
    counts = {
        "Calls without cache counts": (
            "These are left out of the hit ratio. Chat streams report counts only when asked.",
            RANGE.count(names.TURNS, q.UNREPORTED),
        ),
        "Failed calls": (
            "These have no outcome, and do not advance their session.",
            RANGE.count(names.TURNS, q.one_of(q.OUTCOME, "")),
        ),
        "Instrumentation errors": (
            f"{names.ERRORS.description} The model filter does not apply.",
            RANGE.count(names.ERRORS),
        ),
    }
    return [
        total(title, description, "short", f"round({count}) or vector(0)").span(8)
        for title, (description, count) in counts.items()
    ]


def _verdict_names() -> list[Any]:
    return panels.value_map(
        {str(code): (name, panels.PATTERN_COLORS[name]) for code, name in enumerate(q.VERDICTS)}
    )
