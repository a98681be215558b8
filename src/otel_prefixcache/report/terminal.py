"""The report for a terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_prefixcache.report import tables, text
from otel_prefixcache.report.comparison import Comparison
from otel_prefixcache.report.findings import Finding, Place
from otel_prefixcache.report.fixes import Fix
from otel_prefixcache.report.summary import Report

_MAX_SESSIONS = 20
_MAX_FIXES = 12
_MAX_PLACES = 3
_SPARK_WIDTH = 12
_INDENT, _LABEL = 3, 9
_COLOURS = {
    "healthy": "green",
    "flat_zero": "red",
    "steady_decline": "yellow",
    "sawtooth": "yellow",
    "undetermined": "dim",
}


def show(report: Report, console: Console) -> None:
    verdict = report.verdict
    colour = {"broken": "red", "healthy": "green"}.get(verdict.status, "yellow")
    _paragraph(console, Text(verdict.headline, f"bold {colour}"))
    if report.fixes:
        _plan(report, console)
        console.print()
    for sentence in verdict.details:
        _paragraph(console, Text(sentence))
    if verdict.details or not report.fixes:
        console.print()
    _paragraph(console, Text(tables.overview(report), "bold"))
    if partial := tables.partial_totals(report):
        _paragraph(console, Text(partial, "dim"))
    if report.sessions:
        console.print()
        _sessions(report, console)
    if report.findings:
        _heading(console, tables.FINDINGS_TITLE)
        for finding in report.findings:
            _finding(console, finding)
    if notes := tables.notes(report):
        _heading(console, "Notes")
        _fields(console, [("*", Text(sentence)) for sentence in notes], 0, 2)
    for title, rows in tables.by_model(report):
        console.print()
        _columns(console, rows, left=[title])


def show_comparison(comparison: Comparison, console: Console) -> None:
    colour = {"regression": "red", "no_regression": "green"}.get(comparison.status, "yellow")
    _paragraph(console, Text(comparison.headline, f"bold {colour}"))
    console.print()
    _columns(console, comparison.table(), left=[""])
    for name, fixes in comparison.findings:
        _heading(console, name)
        for fix in fixes[:_MAX_FIXES]:
            _paragraph(console, Text.assemble((text.printable(fix.cause), "bold"), f": {fix.size}"))
            rows = _place(fix.place, console.width)
            _fields(console, rows[:1] if name == "Mended" else [*rows, ("fix", Text(fix.advice))])
        if more := len(fixes[_MAX_FIXES:]):
            console.print(f"and {more:,} more.")


def _plan(report: Report, console: Console) -> None:
    console.print()
    _paragraph(console, Text(tables.plan_title(report), "bold"))
    if tables.has_predictions(report):
        console.print()
        _columns(console, tables.plan(report)[: 2 + _MAX_FIXES], left=tables.PLAN_WORDS)
    for step, fix in enumerate(report.fixes[:_MAX_FIXES], 1):
        _fix(console, step, fix)
    if more := len(report.fixes[_MAX_FIXES:]):
        console.print(f"\nand {text.count(more, 'more step')}, which the page and the JSON list.")


def _fix(console: Console, step: int, fix: Fix) -> None:
    title = Text.assemble(f"\n{step}. ", (text.printable(fix.cause), "bold red"))
    console.print(title.append(f": {fix.size}"))
    rows = [*_place(fix.place, console.width), ("fix", Text(fix.advice))]
    if fix.policy:
        rows.append(("assumes", Text(text.printable(fix.policy))))
    _fields(console, rows)


def _columns(console: Console, rows: list[list[str]], left: Sequence[str]) -> None:
    """A table whose first row is its header. Text that is too wide folds, and figures never do."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in rows[0]:
        if header in left:
            table.add_column(header, overflow="fold", no_wrap=header == "Fix")
        else:
            table.add_column(header, justify="right", no_wrap=True)
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    console.print(table)


def _paragraph(console: Console, words: Text) -> None:
    _fields(console, [("", words)], 0, 0)


def _heading(console: Console, title: str) -> None:
    console.print(Text(f"\n{title}", "bold"))


def _sessions(report: Report, console: Console) -> None:
    levels = "_.-=+*%#" if console.options.ascii_only else "▁▂▃▄▅▆▇█"
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    shown = report.sessions[:_MAX_SESSIONS]
    priced = any(session.wasted_usd for session in shown)
    for header in (
        "Session",
        "Pattern",
        "Turns",
        "Hit ratio",
        "",
        "TTFT",
        "last",
        *["Wasted"] * priced,
    ):
        right = header in ("Turns", "", "last", "Wasted")
        table.add_column(header, overflow="fold", justify="right" if right else "left")
    curves = [report.curves[session.id] for session in shown]
    waits = [_squeeze([point.ttft for point in points]) for points in curves]
    # One scale for every row, or a healthy session's jitter would look like a climb.
    slowest = max([1.0, *(wait for row in waits for wait in row if wait)])
    rows = [
        [
            Text(session.state, _COLOURS[session.pattern]),
            Text(text.tokens(session.turns)),
            Text(
                _spark(_squeeze([p.hit_ratio for p in points]), 1, levels),
                _COLOURS[session.pattern],
            ),
            Text(text.percent(session.hit_ratio)),
            Text(_spark(wait, slowest, levels), "cyan"),
            Text(text.seconds(points[-1].ttft)),
            *[Text(text.dollars(session.wasted_usd))] * priced,
        ]
        for session, points, wait in zip(shown, curves, waits, strict=True)
    ]
    taken = sum(
        1 + max(len(str(column.header)), *map(len, cells))
        for column, cells in zip(table.columns[1:], zip(*rows, strict=True), strict=True)
    )
    for session, row in zip(shown, rows, strict=True):
        table.add_row(Text(text.shorten(session.id, console.width - taken)), *row)
    console.print(table)
    if hidden := len(report.sessions) - len(shown):
        console.print(f"and {hidden:,} more. In all: {tables.pattern_counts(report)}.")


def _squeeze(values: Sequence[float | None]) -> list[float | None]:
    cells = min(len(values), _SPARK_WIDTH)
    edges = (cell * len(values) // cells for cell in range(cells + 1))
    known = ([v for v in values[start:end] if v is not None] for start, end in pairwise(edges))
    return [fmean(cell) if cell else None for cell in known]


def _spark(values: list[float | None], top: float, levels: str) -> str:
    return "".join(" " if v is None else levels[round(v / top * (len(levels) - 1))] for v in values)


def _finding(console: Console, finding: Finding) -> None:
    """The plan has shown each excerpt and the advice, so this only counts."""
    title = Text.assemble((text.printable(finding.cause), "bold red"), f": {finding.size}")
    _paragraph(console, title)
    rows: list[tuple[str, Text]] = []
    if finding.place_count > 1:
        for place in finding.places[:_MAX_PLACES]:
            where = text.joined([place.where, place.blamed and place.blamed[0]]) or "no path"
            rows.append(("where", Text(f"{where} ({text.count(place.misses, 'turn')})")))
    if elsewhere := finding.elsewhere(_MAX_PLACES):
        rows.append(("also", Text(elsewhere)))
    if finding.also:
        rows.append(("hides", Text(finding.hides)))
    if finding.provider_says:
        rows.append(("provider", Text(finding.provider_says)))
    _fields(console, rows)


def show_break(console: Console, cause: str, place: Place) -> None:
    """One break on its own, for `diff` and for a failing test."""
    rows = [
        ("cause", Text(cause, "bold red")),
        *_place(place, console.width),
        ("fix", Text(place.advice(cause))),
    ]
    _fields(console, rows)


def _place(place: Place, width: int) -> list[tuple[str, Text]]:
    rows = []
    if place.where:
        rows.append(("where", Text(place.where)))
    if place.excerpt:
        room = max(20, width - _INDENT - _LABEL)
        sides = text.sides(place.excerpt)
        start = sides[0][1]
        lead_room = max(room // 2, room - 1 - max(cell_len(side[2] + side[3]) for side in sides))
        while cell_len(start) > lead_room:
            start = "..." + start[4:]
        lead = Text(start, "dim")
        for (label, _, changed, end), colour in zip(sides, ("red", "green"), strict=True):
            line = Text.assemble(lead, (changed, f"bold {colour}"), (end, "dim"))
            if line.cell_len > room:
                line.truncate(room - 3)
                line.append("...", "dim")
            rows.append((label, line))
        # Colour is lost in pipes and logs, so the spot is marked as well.
        rows.append(("", Text(" " * lead.cell_len + "^")))
    if place.source and place.blamed:
        location, role = place.blamed
        rows.append(
            ("source", Text.assemble((location, "bold cyan"), f" {role}" if location else role))
        )
        if place.source.code:
            rows.append(("", Text(text.printable(place.source.code[:160]), "dim")))
    return rows


def _fields(
    console: Console, rows: Sequence[tuple[str, Text]], indent: int = _INDENT, width: int = _LABEL
) -> None:
    """Labelled values with a hanging indent. A table would pad every line with spaces."""
    for label, value in rows:
        for line in value.wrap(console, max(20, console.width - indent - width)):
            whole = Text.assemble(" " * indent, (label.ljust(width), "dim"), line)
            whole.rstrip()
            console.print(whole, soft_wrap=True)
            label = ""
