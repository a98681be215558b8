"""Two runs side by side. They may differ in length, so every figure is per call or a share."""

from collections.abc import Callable, Iterator
from typing import Final, Literal

from msgspec import Struct

from otel_prefixcache.engine.verdict.patterns import BROKEN
from otel_prefixcache.report import text
from otel_prefixcache.report.fixes import Fix
from otel_prefixcache.report.money import per_thousand
from otel_prefixcache.report.summary import Report

_POINTS: Final = 0.05  # that a share may move by chance
_COST_RISE: Final = 0.2  # replies vary in length from run to run, and cost with them
_SAME_LENGTH: Final = 1.2  # sessions that differ more have other hit ratios, healthy or not


class Side(Struct, kw_only=True):
    calls: int
    judged: int
    hit_ratio: float | None
    missed_share: float | None  # of the tokens that could have been read
    cost_per_1000_calls_usd: float | None
    wasted_per_1000_calls_usd: float | None
    ttft_p50_s: float | None
    ttft_p95_s: float | None


_ROWS: Final[dict[str, Callable[[Side], str]]] = {
    "Calls": lambda side: text.tokens(side.calls),
    "Judged": lambda side: text.tokens(side.judged),
    "Hit ratio": lambda side: text.percent(side.hit_ratio),
    "Reusable tokens missed": lambda side: text.percent(side.missed_share),
    "Cost per 1,000 calls": lambda side: text.dollars(side.cost_per_1000_calls_usd),
    "Wasted per 1,000 calls": lambda side: text.dollars(side.wasted_per_1000_calls_usd),
    "p50 TTFT": lambda side: text.seconds(side.ttft_p50_s),
    "p95 TTFT": lambda side: text.seconds(side.ttft_p95_s),
}


class Comparison(Struct, kw_only=True):
    status: Literal["regression", "no_regression", "unknown"]
    reasons: list[str]  # why it is a regression, or cannot be told
    before: Side
    after: Side
    mended: list[Fix]
    left: list[Fix]
    new: list[Fix]

    @property
    def headline(self) -> str:
        if self.status == "no_regression":
            counts = (f"{len(fixes):,} {name.lower()}" for name, fixes in self.findings)
            return f"No regression. Findings: {text.joined(counts) or 'none in either run'}."
        title = "Regression" if self.status == "regression" else "Unknown"
        return f"{title}: {'; '.join(self.reasons)}."

    @property
    def findings(self) -> list[tuple[str, list[Fix]]]:
        groups = ("New", self.new), ("Left", self.left), ("Mended", self.mended)
        return [(name, fixes) for name, fixes in groups if fixes]

    def table(self) -> list[list[str]]:
        rows = [[name, cell(self.before), cell(self.after)] for name, cell in _ROWS.items()]
        return [["", "Before", "After"], *(row for row in rows if set(row[1:]) != {text.UNKNOWN})]


def compare(before: Report, after: Report) -> Comparison:
    old, new = _side(before), _side(after)
    blind = [
        f"no call of the {name} run could be judged"
        for name, report in (("earlier", before), ("later", after))
        if not _saw_anything(report)
    ]
    left = [fix for fix in after.fixes if _is_among(fix, before.fixes, after.fixes)]
    added = [fix for fix in after.fixes if fix not in left] if not blind else []
    gone = [fix for fix in before.fixes if not _is_among(fix, after.fixes, before.fixes)]
    worse = [] if blind else list(_regressions(before, after, added))
    if after.verdict.unseen or "did_not_arrive" in after.verdict.not_judged:
        blind.append("the later run's calls were not all seen")
    return Comparison(
        status="regression" if worse else "unknown" if blind else "no_regression",
        reasons=worse or blind,
        before=old,
        after=new,
        mended=[] if blind else gone,
        left=left,
        new=added,
    )


def _is_among(fix: Fix, others: list[Fix], own: list[Fix]) -> bool:
    """Where a run has several fixes at one place, their kinds of change tell them apart."""
    alike = list(filter(fix.is_same_as, others))
    several = any(sum(each.path == fix.path for each in run) > 1 for run in (alike, own))
    if several and fix.changes and all(each.changes for each in alike):
        return any(set(fix.changes) & set(each.changes) for each in alike)
    return bool(alike)


def _saw_anything(report: Report) -> bool:
    verdict = report.verdict
    return bool(verdict.judged or verdict.healthy_sessions or verdict.broken_sessions)


def _side(report: Report) -> Side:
    totals = report.totals
    missed = totals.missed_tokens if report.verdict.judged else None
    reusable = totals.cache_read_tokens + (missed or 0)
    return Side(
        calls=totals.turns,
        judged=report.verdict.judged,
        hit_ratio=totals.hit_ratio,
        missed_share=missed / reusable if missed is not None and reusable else None,
        cost_per_1000_calls_usd=per_thousand(totals.cost_usd, totals.coverage.cost),
        wasted_per_1000_calls_usd=(
            None if missed is None else per_thousand(totals.wasted_usd, totals.coverage.cost)
        ),
        ttft_p50_s=totals.ttft_p50_s,
        ttft_p95_s=totals.ttft_p95_s,
    )


def _regressions(before: Report, after: Report, added: list[Fix]) -> Iterator[str]:
    old, new = _side(before), _side(after)
    # A provider drops an entry now and then. Only a rise in the missed share makes that count.
    if own := [fix for fix in added if fix.cause != "provider_miss"]:
        yield text.count(len(own), "new finding")
    if old.missed_share is not None and new.missed_share is not None:
        if new.missed_share > old.missed_share + _POINTS:
            shares = text.percent(old.missed_share), text.percent(new.missed_share)
            yield "the share of reusable tokens missed rose from {} to {}".format(*shares)
    elif _broken_share(after) > _broken_share(before) + _POINTS:
        yield "more of the sessions have a broken pattern"
    shorter, longer = sorted(r.totals.turns / max(1, len(r.sessions)) for r in (before, after))
    if longer > _SAME_LENGTH * shorter:
        return
    ratios = old.hit_ratio, new.hit_ratio
    if ratios[0] is not None and ratios[1] is not None and ratios[1] < ratios[0] - _POINTS:
        yield "the hit ratio fell from {} to {}".format(*map(text.percent, ratios))
    cost, new_cost = old.cost_per_1000_calls_usd, new.cost_per_1000_calls_usd
    if cost and new_cost and new_cost > cost * (1 + _COST_RISE):
        yield f"the cost per call rose by {text.percent(new_cost / cost - 1)}"


def _broken_share(report: Report) -> float:
    return sum(report.patterns.get(each, 0) for each in BROKEN) / max(1, len(report.sessions))
