"""Joins turns from every file and worker into sessions."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise
from operator import attrgetter

from msgspec import Struct

from otel_prefixcache.engine.verdict.patterns import BROKEN, pattern_of, pattern_of_counts
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.logs.recording import Point, Recording, grouped, known_sum
from otel_prefixcache.model.turn import Pattern, Turn
from otel_prefixcache.report import text

MAX_DRAWN = 1000  # no report draws more sessions than this

Curves = dict[str, list[Point]]


class SessionSummary(Struct, gc=False):
    id: str
    pattern: Pattern
    turns: int
    hit_ratio: float | None  # of all input tokens, over the turns that reported their reads
    input_tokens: int
    cache_read_tokens: int
    missed_tokens: int | None = None  # None where no prompts were compared, as in a plain log
    cost_usd: float | None = None
    wasted_usd: float | None = None
    causes: tuple[str, ...] = ()  # the costliest first, then those hidden behind them
    lost_turns: int = 0

    @property
    def is_faulty(self) -> bool:
        return self.pattern in BROKEN or bool(self.causes)

    @property
    def state(self) -> str:
        """A pattern tells only of the latest turns, so one that looks fine is qualified."""
        recovered = self.lost_turns and self.pattern not in BROKEN
        return f"{self.pattern}, {self.lost_turns:,} lost" if recovered else self.pattern


def join(recording: Recording) -> tuple[Curves, list[str]]:
    """Each session's turns in order, and warnings about ids that were used twice.

    The logged turns are moved out of the recording, since a copy of a million is large.
    """
    curves, recording.logged = recording.logged, {}
    reused = []
    for name in [name for name, points in curves.items() if not _ascending(points)]:
        curves[name], *again = _runs(curves[name])
        _add_runs(curves, name, again)
        if again:
            reused.append(name)
    calls = sorted(recording.calls, key=lambda call: call.started or 0)
    for session_id, own in grouped(calls, lambda c: c.verdict and c.verdict.session_id).items():
        if isinstance(session_id, str):
            if session_id in curves:
                _add_runs(curves, session_id, [curves[session_id]])
                reused.append(session_id)
            curves[session_id] = list(map(Point.of, own))
    if not reused:
        return curves, []
    return curves, [
        f"turn numbers start again in {text.count(len(reused), 'session')} (first: {reused[0]}). "
        "Each run is shown as its own session"
    ]


def _add_runs(curves: Curves, name: str, runs: list[list[Point]]) -> None:
    unused = (label for number in count(2) if (label := f"{name} (run {number})") not in curves)
    for run in runs:
        curves[next(unused)] = run


def _runs(points: list[Point]) -> Iterator[list[Point]]:
    """Order by turn number. A second run under the same id must not be shuffled into the first."""
    first = min(point.number for point in points)
    # Reversed or shuffled lines have one first turn; a retry repeats it back to back.
    starts = [
        i
        for i, point in enumerate(points)
        if point.number == first and (i == 0 or points[i - 1].number != first)
    ]
    for start, end in pairwise([0, *starts[1:], len(points)]):
        yield sorted(points[start:end], key=attrgetter("number"))


def describe(curves: Curves, rules: RuleBook) -> list[SessionSummary]:
    """To save memory, it deletes from `curves` the plain-log sessions that no report will draw."""
    sessions, faultless = [], 0
    for name in list(curves):
        sessions.append(session := _describe(name, curves[name], rules))
        if not session.is_faulty:
            faultless += 1
            if faultless > MAX_DRAWN and not curves[name][0].call:
                del curves[name]
    return sessions


def _describe(name: str, points: list[Point], rules: RuleBook) -> SessionSummary:
    total = judged = read = 0
    for point in points:
        if point.input is not None:
            total += point.input
            if point.cache_read is not None:
                judged += point.input
                read += point.cache_read
    ratio = min(1.0, read / judged) if judged else None
    session = SessionSummary(name, _pattern(points, rules), len(points), ratio, total, read)
    if points[0].call:
        _add_verdicts(session, [point.call for point in points if point.call])
    return session


def _pattern(points: list[Point], rules: RuleBook) -> Pattern:
    if points[-1].call:
        return pattern_of((point.call for point in points if point.call), rules)
    return pattern_of_counts(
        [
            (p.input, p.cache_read)
            for p in points
            if p.input is not None and p.cache_read is not None
        ]
    )


def _ascending(points: list[Point]) -> bool:
    return len(points) == 1 or all(a.number < b.number for a, b in pairwise(points))


def _add_verdicts(session: SessionSummary, calls: list[Turn]) -> None:
    lost: defaultdict[str, int] = defaultdict(int)
    for call in calls:
        if call.verdict and call.verdict.miss:
            session.lost_turns += 1
            lost[call.verdict.miss.cause] += call.missed
            for hidden in (*call.verdict.also, *(each.found for each in call.remedies)):
                if hidden:
                    lost.setdefault(hidden.cause, 0)
    session.causes = tuple(sorted(lost, key=lost.__getitem__, reverse=True))
    if session.hit_ratio is not None:
        session.missed_tokens = sum(lost.values())
    session.cost_usd = known_sum(call.cost.usd for call in calls if call.cost)
    session.wasted_usd = known_sum(call.cost.wasted_usd for call in calls if call.cost)


def worst_first(sessions: list[SessionSummary]) -> list[SessionSummary]:
    def lost(session: SessionSummary) -> tuple[float, int]:
        if session.missed_tokens is None:
            return 0, session.input_tokens - session.cache_read_tokens
        return session.wasted_usd or 0, session.missed_tokens

    ordered = sorted((s for s in sessions if s.is_faulty), key=lost, reverse=True)
    ordered.extend(s for s in sessions if not s.is_faulty)
    return ordered
