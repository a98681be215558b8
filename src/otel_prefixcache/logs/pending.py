"""Stand-ins for three functions that belong in the engine."""

from collections.abc import Iterable

from otel_prefixcache.engine.verdict.causes import first_break
from otel_prefixcache.engine.verdict.patterns import Curve
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.turn import Pattern, Turn


def every_break(earlier: Prompt, later: Prompt) -> tuple[Break, ...]:
    return tuple(filter(None, [first_break(earlier, later)]))


def pattern_of_counts(counts: Iterable[tuple[int, int]]) -> Pattern:
    curve = Curve()
    for total, read in counts:
        curve.add(total, read)
    return curve.pattern


def pattern_of(turns: Iterable[Turn], rules: RuleBook) -> Pattern:
    curve = Curve()
    for turn in turns:
        usage, verdict = turn.reply.first_pass or turn.reply.usage, turn.verdict
        if verdict and usage and usage.cache_read is not None:
            step = rules.rules(turn.model, turn.reply.model).step or 0
            known = verdict.turn > 1 and verdict.outcome in ("hit", "miss")
            missed = verdict.outcome == "miss" if known else None
            judged = verdict.outcome != "too_short"
            curve.add(usage.input, usage.cache_read, judged=judged, missed=missed, step=step)
    return curve.pattern
