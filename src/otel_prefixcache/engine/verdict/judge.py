"""One call against the earlier one that it could reuse. Usage says whether; the diff, why."""

from msgspec import Struct

from otel_prefixcache.engine.diff.comparison import Comparison
from otel_prefixcache.engine.diff.options import hinted_change
from otel_prefixcache.engine.verdict.expectation import (
    ESTIMATE_ERROR,
    FLOOR_TOKENS,
    Sent,
    Tokens,
    lifetime,
    marker_fault,
    server_compaction,
    stripped_thinking,
    timing_fault,
    tokens_before,
    tolerance,
    writes_at_markers,
    written_end,
)
from otel_prefixcache.engine.verdict.rules import UNKNOWN, Rules
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import Outcome


class Baseline(Struct, frozen=True, gc=False):
    """What an earlier call left for this one to read."""

    earlier: Sent
    comparison: Comparison
    stable: int  # how many of the earlier call's blocks were reusable
    reusable: Tokens


class Judgement(Struct, frozen=True, gc=False):
    outcome: Outcome
    miss: Break | None = None
    missed: int | None = None
    gap: float | None = None
    lifetime: float | None = None


_HIT = Judgement("hit")
_SERVER_EDITS: dict[str | None, Break] = {
    "cleared": Break("history_rewritten", "history", "removed", "context_management"),
    "compaction": Break("compaction", "history", "removed"),
}
_HIGHEST_MINIMUM = 4096  # tokens, of any model that needs markers
_WIDEST_BLOCK = 2048  # some servers cache only whole blocks, of up to about this many tokens


def next_turn(earlier: Sent, later: Sent, comparison: Comparison, rules: Rules) -> Baseline:
    """The earlier turn's input, less its volatile tail."""
    prompt, stable = earlier.prompt, comparison.stable
    if prompt.marked_end not in (0, stable) and writes_at_markers(earlier, rules):
        written = written_end(prompt, stable, rules)
        # The newest message may wait behind the marker for a turn: that is the tail too.
        if written > prompt.opening and written >= prompt.open_end:
            stable = written
        elif not prompt.has_history and later.prompt.marked_end > later.prompt.first_reply:
            stable = min(stable, prompt.tail) if prompt.marked_end < prompt.end else stable
    reusable = tokens_before(earlier, stable, later)
    if reusable.error and (comparison.shared < stable or not comparison.same_head):
        reusable = _narrowed(reusable, comparison, stable, rules)
    return Baseline(earlier, comparison, stable, reusable)


def _narrowed(reusable: Tokens, comparison: Comparison, stable: int, rules: Rules) -> Tokens:
    """Doubt about the size of a large tail must not excuse a loss that the diff shows."""
    prompt = comparison.earlier
    broken = comparison.shared if comparison.same_head else prompt.opening
    lost = reusable.count * prompt.size_of(broken, stable) // max(1, prompt.size_of(0, stable))
    error = int(lost * ESTIMATE_ERROR)
    certain = lost - error > tolerance(Tokens(reusable.count), rules)
    return Tokens(reusable.count, min(error, reusable.error)) if certain else reusable


def judge(baseline: Baseline | None, later: Sent, reply: Reply, rules: Rules) -> Judgement:
    # Sums over several passes can only overstate the read, so they never raise a false alarm.
    usage = later.usage or reply.usage
    if usage is None or usage.cache_read is None:
        return Judgement("unreported", baseline.comparison.explain() if baseline else None)
    read = usage.cache_read
    if baseline:
        if read >= baseline.reusable.count > 0:
            return _HIT
        expected = baseline.reusable.at_most(usage.input)
        cacheable = read or expected.count - expected.error >= (rules.minimum or 0)
        if not cacheable or expected.count - read <= tolerance(expected, rules):
            if read and 2 * read >= expected.count > 0:
                return _HIT
        elif read or not _too_short_by_evidence(baseline, usage, rules):
            miss = _explain(baseline, later, reply, expected, rules)
            missed, earlier = expected.count - read, baseline.earlier
            maybe_rounded = rules is UNKNOWN and missed < min(read, _WIDEST_BLOCK)
            if maybe_rounded and miss.cause == "provider_miss":
                return _HIT
            lasts = lifetime(earlier.prompt, baseline.stable, rules)
            return Judgement("miss", miss, missed, later.started - earlier.started, lasts)
    return _without_baseline(later, usage, read, rules)


def _without_baseline(later: Sent, usage: Usage, read: int, rules: Rules) -> Judgement:
    """A call that had nothing worth reading from the earlier one, if there was one."""
    if read and read >= min(FLOOR_TOKENS, usage.input // 2):
        return _HIT
    too_short = usage.input < (rules.minimum or 0) or _declined(later, usage, rules)
    return Judgement("too_short" if too_short and not read else "cold")


def _declined(sent: Sent, usage: Usage | None, rules: Rules) -> bool:
    """A marked prompt that was neither read nor written is under the model's minimum."""
    nothing = usage is not None and usage.cache_read == usage.cache_creation == 0
    return nothing and rules.markers == "required" and sent.prompt.marked_end > 0


def _too_short_by_evidence(baseline: Baseline, usage: Usage, rules: Rules) -> bool:
    """For a model whose minimum is unknown, or higher than the rules say."""
    earlier = baseline.earlier
    if earlier.prompt.marked_end >= baseline.stable:
        return _declined(earlier, earlier.usage, rules)
    return rules.minimum is None and rules.markers == "required" and usage.input < _HIGHEST_MINIMUM


def _explain(
    baseline: Baseline, later: Sent, reply: Reply, expected: Tokens, rules: Rules
) -> Break:
    earlier, comparison, stable = baseline.earlier, baseline.comparison, baseline.stable
    appended = 0 if later.prompt.server_side else comparison.shared + comparison.shift
    return (
        comparison.explain()
        or server_compaction(later.prompt, appended)
        or _SERVER_EDITS.get(reply.server_edit)
        or stripped_thinking(later.prompt, appended, rules)
        or marker_fault(earlier, later, stable, expected, rules)
        or timing_fault(earlier, later, stable, rules)
        or hinted_change(comparison.earlier, comparison.later)
        or Break("provider_miss")
    )
