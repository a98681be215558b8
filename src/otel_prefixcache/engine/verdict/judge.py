"""One call against the earlier one that it could reuse. Usage says whether; the diff, why."""

from math import gcd
from typing import Final

from msgspec import Struct

from otel_prefixcache.engine.verdict.expectation import (
    FLOOR_TOKENS,
    HIDDEN_TOKENS,
    Baseline,
    breakpoints_end,
    lifetime,
    seconds_between,
    tolerance,
    writes_at_markers,
)
from otel_prefixcache.engine.verdict.explanations import EXPLANATIONS, GUESSES, Loss, explain
from otel_prefixcache.engine.verdict.rules import UNKNOWN, Rules
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import Sent, SessionState
from otel_prefixcache.model.turn import Outcome

_HIGHEST_MINIMUM: Final = 4096  # tokens, of any model that needs markers
_WIDEST_BLOCK: Final = 2048  # some servers cache only whole blocks, of up to about this many tokens
_WIDEST_GRID: Final = 4096  # reads that are further apart than this only show how a session grew
_COARSE_GRID: Final = 512  # reads seldom fall on its multiples by chance


class Judgement(Struct, frozen=True, gc=False):
    outcome: Outcome
    miss: Break | None = None
    also: tuple[Break, ...] = ()
    missed: int | None = None
    gap: float | None = None
    lifetime: float | None = None


HIT: Final = Judgement("hit")
PROVIDER_MISS: Final = Break("provider_miss")


def judge(
    baseline: Baseline | None, state: SessionState, later: Sent, reply: Reply, rules: Rules
) -> Judgement:
    """`state` is the call's branch as it stood before the call."""
    # Sums over several passes can only overstate the read, so they never raise a false alarm.
    usage = later.usage or reply.usage
    if usage is None or usage.cache_read is None:
        breaks = _visible_breaks(baseline, rules) if baseline else ()
        return Judgement("unreported", breaks[0] if breaks else None, breaks[1:])
    read = usage.cache_read
    if baseline is None:
        return without_baseline(later, usage, rules)
    read_own_attempt = later.resent and not usage.cache_creation and read > baseline.reusable.count
    if read_own_attempt and (breaks := _visible_breaks(baseline, rules)):
        return Judgement("unreported", breaks[0], breaks[1:])  # the counts that tell were lost
    expected = baseline.reusable.at_most(min(usage.input, rules.maximum or usage.input))
    missed = expected.count - read
    cacheable = read or expected.count - expected.error >= (rules.minimum or 0)
    if not cacheable or missed <= tolerance(expected, rules):
        mostly_read = read and 2 * read >= expected.count > 0
        return HIT if mostly_read else without_baseline(later, usage, rules)
    if not read and _too_short_by_evidence(baseline, usage, rules):
        return without_baseline(later, usage, rules)

    breaks = baseline.comparison.breaks()
    loss = Loss(
        baseline=baseline,
        state=state,
        later=later,
        reply=reply,
        rules=rules,
        expected=expected,
        read=read,
        breaks=breaks,
    )
    miss = explain(loss, EXPLANATIONS)
    if rules.erratic and miss not in breaks:
        return HIT if 2 * read >= expected.count else Judgement("cold")
    if miss is None and _maybe_rounded(loss, missed):
        return HIT
    miss = miss or explain(loss, GUESSES) or PROVIDER_MISS
    also = tuple(each for each in loss.possible_breaks() if each is not miss)
    gap = seconds_between(baseline.earlier.started, later.started)
    lasts = lifetime(baseline.earlier, baseline.stable, rules)
    return Judgement("miss", miss, also, missed, gap, lasts)


def _visible_breaks(baseline: Baseline, rules: Rules) -> tuple[Break, ...]:
    """What the two requests show with no counts."""
    earlier, stable = baseline.earlier, baseline.stable
    breaks = baseline.comparison.breaks()
    grew_under_marker = baseline.partial and breakpoints_end(earlier.prompt, rules) > stable
    if grew_under_marker and writes_at_markers(earlier, rules):
        path = baseline.comparison.later.path(stable + baseline.comparison.shift)
        return *breaks, Break("breakpoint_on_volatile", "tail", None, path, at=stable)
    return breaks


def _maybe_rounded(loss: Loss, missed: int) -> bool:
    """Whether the read may only be waiting for the next step of a grid that no rule gives."""
    rules, read, known = loss.rules, loss.read, loss.state.habits.grid
    if rules is UNKNOWN and missed < min(read, _WIDEST_BLOCK):
        return True
    before = (loss.baseline.earlier.usage and loss.baseline.earlier.usage.cache_read) or 0
    if rules.markers not in (None, "none") or not read or read < before:
        return False
    grid = gcd(known, read - before) if before else known
    undocumented = bool(rules.step_varies or not rules.step)
    if grid:
        fits = grid == known or (undocumented and grid % _COARSE_GRID == 0)
        return fits and missed < min(grid, _WIDEST_GRID) + FLOOR_TOKENS
    # The reads have not moved yet, so the step may be any that a server is known to have.
    widest = min(read, max(_WIDEST_BLOCK, gcd(read, _WIDEST_GRID)))
    fits = read == before or (undocumented and read % _COARSE_GRID == 0)
    return fits and missed < widest + FLOOR_TOKENS


def without_baseline(later: Sent, usage: Usage, rules: Rules) -> Judgement:
    """A call that had nothing worth reading from the earlier one, if there was one."""
    read = usage.cache_read or 0
    if read and read >= min(FLOOR_TOKENS, usage.input // 2):
        return HIT
    return Judgement("too_short" if is_too_short(later, usage, rules) and not read else "cold")


def is_too_short(sent: Sent, usage: Usage, rules: Rules) -> bool:
    return usage.input < (rules.minimum or 0) or _declined(sent, usage, rules)


def _declined(sent: Sent, usage: Usage | None, rules: Rules) -> bool:
    """A marked prompt that was neither read nor written is under the minimum, if it can be."""
    prompt = sent.prompt
    if not (usage and usage.cache_read == usage.cache_creation == 0 and prompt.marked_end):
        return False
    marked = usage.input * prompt.size_of(0, prompt.marked_end) // max(1, prompt.size)
    return rules.markers == "required" and marked < _HIGHEST_MINIMUM + HIDDEN_TOKENS


def _too_short_by_evidence(baseline: Baseline, usage: Usage, rules: Rules) -> bool:
    """For a model whose minimum is unknown, or higher than the rules say."""
    earlier = baseline.earlier
    if earlier.prompt.marked_end >= baseline.stable:
        return _declined(earlier, earlier.usage, rules)
    return may_be_under_minimum(usage, rules)


def may_be_under_minimum(usage: Usage, rules: Rules) -> bool:
    return rules.minimum is None and rules.markers == "required" and usage.input < _HIGHEST_MINIMUM
