"""The tables and sentences that the terminal and the page have in common."""

from collections.abc import Callable

from otel_prefixcache.report import text
from otel_prefixcache.report.money import per_thousand
from otel_prefixcache.report.summary import Report, Totals

FINDINGS_TITLE = "Findings, the costliest first"
PLAN_WORDS = ("Step", "Fix", "Source")  # the columns of the plan that are not figures
_Columns = dict[str, Callable[[Totals], str]]
_SPEND: _Columns = {
    "Turns": lambda t: text.tokens(t.turns),
    "Hit ratio": lambda t: text.percent(t.hit_ratio),
    "p95 TTFT": lambda t: text.seconds(t.ttft_p95_s),
    "Cost": lambda t: text.dollars(t.cost_usd),
    "Saved": lambda t: text.dollars(t.saved_usd),
    "Wasted": lambda t: text.dollars(t.wasted_usd if t.coverage.misses else None),
}
_TASKS: _Columns = {
    "Succeeded": lambda t: text.tokens(t.tasks_succeeded),
    "Failed": lambda t: text.tokens(t.tasks_failed),
    "Cost per success": lambda t: text.dollars(t.cost_per_success_usd),
    "p95 latency": lambda t: text.seconds(t.latency_p95_s),
}


def overview(report: Report) -> str:
    totals = report.totals
    return text.joined(
        [
            report.sessions and text.count(len(report.sessions), "session"),
            text.count(totals.turns, "turn"),
            totals.batch_turns and f"{totals.batch_turns:,} from batches",
            totals.failed_turns and f"{totals.failed_turns:,} failed",
            totals.hit_ratio is not None
            and f"{text.percent(totals.hit_ratio)} of {text.tokens(totals.input_tokens)} "
            "input tokens read from the cache",
        ]
    )


def has_predictions(report: Report) -> bool:
    return any(fix.hit_ratio is not None for fix in report.fixes)


def plan_title(report: Report) -> str:
    predicted = [fix for fix in report.fixes if fix.hit_ratio is not None and fix.pays]
    if not predicted:
        outlook = "no saving" if has_predictions(report) else "no prediction"
        return f"Fix plan: {text.count(len(report.fixes), 'step')}, with {outlook}."
    totals, last = report.totals, predicted[-1]
    steps = text.count(len(predicted), "step")
    if len(predicted) < len(report.fixes):
        steps = f"the first {steps}" if len(predicted) > 1 else "the first step"
    if last.cost_usd is None:
        now, then = text.percent(totals.hit_ratio), text.percent(last.hit_ratio)
        return f"Fix plan: after {steps}, the hit ratio is {then} instead of {now}."
    now, then = text.dollars(totals.cost_usd), text.dollars(last.cost_usd)
    return f"Fix plan: after {steps}, this run costs {then} instead of {now}."


def plan(report: Report) -> list[list[str]]:
    """The header, the run as it was, and a row for each fix. Empty columns are left out."""
    totals, fixes = report.totals, report.fixes
    columns = {
        "Step": ["", *(str(step) for step in range(1, len(fixes) + 1))],
        "Fix": ["As it ran", *(text.printable(fix.cause) for fix in fixes)],
        "Source": ["", *(fix.location for fix in fixes)],
        "Hit ratio": [*map(text.percent, (totals.hit_ratio, *(fix.hit_ratio for fix in fixes)))],
        "Per 1,000 calls": [
            text.dollars(per_thousand(totals.cost_usd, totals.coverage.cost)),
            *(text.dollars(fix.cost_per_1000_calls_usd) for fix in fixes),
        ],
        "Wait saved": ["", *(text.seconds(fix.saved_s) for fix in fixes)],
    }
    known = [[name, *cells] for name, cells in columns.items() if set(cells) - {"", text.UNKNOWN}]
    return [list(row) for row in zip(*known, strict=True)]


def partial_totals(report: Report) -> str:
    """Says which totals leave out some of the turns. Empty if none does."""
    covered = report.totals.coverage
    figures = {
        "tokens": covered.tokens,
        "hit ratio": covered.hit_ratio,
        "cost": covered.cost,
        "waste": covered.misses,
        "TTFT": covered.ttft,
    }
    partial = text.joined(
        f"{name} ({n:,})" for name, n in figures.items() if 0 < n < covered.answered
    )
    answered = text.count(covered.answered, "answered turn")
    return partial and f"Some totals cover only part of the {answered}: {partial}."


def pattern_counts(report: Report) -> str:
    return text.joined(f"{number:,} {pattern}" for pattern, number in report.patterns.items())


def by_model(report: Report) -> list[tuple[str, list[list[str]]]]:
    """Titled tables, each with its header as the first row."""
    models = [totals for totals in report.models if totals.model or totals.input_tokens]
    with_tasks = [totals for totals in models if totals.tasks_succeeded or totals.tasks_failed]
    return [
        (title, [[title, *columns], *_rows(rows, report.totals, columns)])
        for title, columns, rows in (("Model", _SPEND, models), ("Tasks", _TASKS, with_tasks))
        if rows
    ]


def _rows(models: list[Totals], overall: Totals, columns: _Columns) -> list[list[str]]:
    named = [(text.printable(totals.model or "unknown"), totals) for totals in models]
    if len(named) > 1:
        named.append(("all", overall))
    return [[name, *(cell(totals) for cell in columns.values())] for name, totals in named]


def notes(report: Report) -> list[str]:
    return [text.printable(note.text) for note in report.notes] + [
        f"TTFT{f' of {text.printable(totals.model)}' if totals.model else ''} is about "
        f"{text.seconds(fit.queueing_s)} of queueing plus "
        f"{fit.prefill_s_per_token * 1e6:,.0f} ms of prefill per 1,000 uncached tokens."
        + (f" Misses cost {text.seconds(totals.lost_s)} of waiting." if totals.lost_s else "")
        for totals in (report.totals, *report.models)
        if (fit := totals.ttft_fit)
    ]
