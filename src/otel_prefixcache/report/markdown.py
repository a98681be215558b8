"""A short page for a pull request. Users' text goes in code spans, where nothing is markup."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

from otel_prefixcache.report import tables, text
from otel_prefixcache.report.comparison import Comparison
from otel_prefixcache.report.fixes import Fix
from otel_prefixcache.report.summary import Report

OPENING: Final = "### Prompt cache"
# These keep a page well under the 65,536 characters of a comment on GitHub.
_MAX_FIXES: Final = 12
_MAX_CODE: Final = 160
_MARKUP: Final = re.compile(r"[\\`*\[\]<>&|~$@]|\b_|_\b")


def of_report(report: Report) -> str:
    parts = [OPENING, f"**{_plain(report.verdict.headline)}**"]
    if report.fixes:
        parts.append(_plain(tables.plan_title(report)))
        header, as_run, *steps = tables.plan(report)
        if tables.has_predictions(report):
            users = [name in ("Fix", "Source") for name in header]
            rows = [
                [_code(cell) if own else _plain(cell) for cell, own in zip(row, users, strict=True)]
                for row in steps[:_MAX_FIXES]
            ]
            parts.append(_table(header, [list(map(_plain, as_run)), *rows], tables.PLAN_WORDS))
        parts.append(_list(report.fixes, numbered=True, advised=True))
    summary = [
        *report.verdict.details,
        f"{tables.overview(report)}.",
        tables.partial_totals(report),
    ]
    parts.append(" ".join(_plain(sentence) for sentence in summary if sentence))
    if not report.findings and report.sessions:
        parts.append(f"Patterns: {_plain(tables.pattern_counts(report))}.")
    for title, (header, *rows) in tables.by_model(report)[:1]:
        cells = [[_code(name), *map(_plain, rest)] for name, *rest in rows[:_MAX_FIXES]]
        parts.append(_table(header, cells, [title]))
    return "\n\n".join(parts) + "\n"


def of_comparison(comparison: Comparison) -> str:
    header, *rows = comparison.table()
    parts = [
        OPENING,
        f"**{_plain(comparison.headline)}**",
        _table(header, [list(map(_plain, row)) for row in rows], [""]),
    ]
    for name, fixes in comparison.findings:
        parts += [f"**{name}**", _list(fixes, numbered=False, advised=name != "Mended")]
    return "\n\n".join(parts) + "\n"


def _list(fixes: list[Fix], *, numbered: bool, advised: bool) -> str:
    lines = []
    for step, fix in enumerate(fixes[:_MAX_FIXES], 1):
        bullet = f"{step}. " if numbered else "- "
        where = f" at {_code(fix.place.where)}" if fix.place.where else ""
        lines.append(f"{bullet}{_code(fix.cause)}{where}: {fix.size}")
        lines += [f"{' ' * len(bullet)}- {line}" for line in _details(fix) if advised]
    if more := len(fixes[_MAX_FIXES:]):
        lines += ["", f"And {more:,} more."]
    return "\n".join(lines)


def _details(fix: Fix) -> Iterator[str]:
    if fix.place.excerpt:
        yield from (
            f"{label}: {_code(''.join(parts))}" for label, *parts in text.sides(fix.place.excerpt)
        )
    if blamed := fix.place.blamed:
        yield f"{_code(blamed[0])} {blamed[1]}".lstrip()
    yield fix.advice  # our own words, with their code in backticks
    if fix.policy and fix.hit_ratio is not None:
        yield f"Assumes: {_plain(fix.policy)}"


def _table(header: list[str], rows: list[list[str]], left: Sequence[str]) -> str:
    rule = ["---" if name in left else "---:" for name in header]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _plain(sentence: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.printable(sentence))


def _code(value: str) -> str:
    """A bar would end a table's cell even here, so it is spelled out, as a backtick is."""
    spelled = text.shorten(value, _MAX_CODE).replace("|", r"\x7c").replace("`", r"\x60")
    return f"`{spelled}`" if spelled.strip() else ""
