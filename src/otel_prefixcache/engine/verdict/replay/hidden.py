"""Faults of markers and timing that a miss would have shown, had nothing else broken first."""

from collections.abc import Iterator
from typing import Final

from otel_prefixcache.engine.verdict.expectation import (
    breakpoints_end,
    layer_of,
    lifetime,
    seconds_between,
    tokens_before,
    tolerance,
    writes_at_markers,
    written_end,
)
from otel_prefixcache.engine.verdict.explanations import out_of_reach
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.state import Sent, Tokens

# Where a request cannot choose a lifetime, the rules give the least. This is the usual one.
_USUAL_LIFETIME: Final = 1800.0


def likely_lifetime(least: float | None, *, at_markers: bool) -> float | None:
    return least if least is None or at_markers else max(least, _USUAL_LIFETIME)


def hidden_breaks(
    earlier: Sent, later: Sent, stable: int, kept: int, reusable: int, rules: Rules
) -> Iterator[Break]:
    """The first `stable` blocks of the earlier call, of `reusable` tokens, now end at `kept`."""
    at_markers = writes_at_markers(earlier, rules)
    if at_markers and (found := _marker_fault(earlier, later, stable, kept, reusable, rules)):
        yield found
    if (seconds_between(later.started, earlier.answered) or 0) > 0:
        yield Break("concurrent_start")
    lasts = likely_lifetime(lifetime(earlier, stable, rules), at_markers=at_markers)
    if lasts and (seconds_between(earlier.started, later.started) or 0) > lasts:
        yield Break("ttl_expired")


def _marker_fault(
    earlier: Sent, later: Sent, stable: int, kept: int, reusable: int, rules: Rules
) -> Break | None:
    old, new = earlier.prompt, later.prompt
    end = breakpoints_end(old, rules)
    if not (end and breakpoints_end(new, rules)):
        return Break("no_breakpoint", layer_of(new, 0))
    written = written_end(old, stable, rules)
    covered = tokens_before(earlier, written, later)
    if written >= stable or reusable - covered.count <= tolerance(Tokens(reusable), rules):
        return out_of_reach(new, kept - (stable - written), rules)
    if end > stable:
        path = new.path(breakpoints_end(new, rules) - 1)
        return Break("breakpoint_on_volatile", "tail", None, path, at=written)
    return Break(
        "history_not_cached", "history", None, new.path(min(written, new.end - 1)), at=written
    )
