"""One call against the earlier one that it could reuse. Usage says whether; the diff, why."""

from typing import NamedTuple

from otel_prefixcache.analysis.comparison import Comparison
from otel_prefixcache.analysis.expectation import (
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
from otel_prefixcache.analysis.rules import UNKNOWN, Rules
from otel_prefixcache.records import Miss, Outcome, Reply, Usage


class Baseline(NamedTuple):
    """What an earlier call left for this one to read."""

    earlier: Sent
    comparison: Comparison
    stable: int  # how many of the earlier call's blocks were reusable
    reusable: Tokens


class Judgement(NamedTuple):
    outcome: Outcome
    miss: Miss | None = None
    missed: int | None = None
    gap: float | None = None
    lifetime: float | None = None


_HIT = Judgement("hit")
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
    return Baseline(earlier, comparison, stable, tokens_before(earlier, stable, later))


def judge(baseline: Baseline | None, later: Sent, reply: Reply, rules: Rules) -> Judgement:
    # Sums over several passes can only overstate the read, so they never raise a false alarm.
    usage = later.usage or reply.usage
    if usage is None or usage.cache_read is None:
        return Judgement("unreported", baseline.comparison.explain() if baseline else None)
    read = usage.cache_read
    if baseline:
        reusable = baseline.reusable
        surplus = max(0, reusable.count - usage.input)  # as much of the error cannot matter
        expected = Tokens(reusable.count - surplus, max(0, reusable.error - surplus))
        cacheable = read or expected.count - expected.error >= (rules.minimum or 0)
        if cacheable and expected.count - read > tolerance(expected, rules):
            if read or not _too_short_by_evidence(baseline, later, usage, rules):
                earlier, miss = baseline.earlier, _explain(baseline, later, reply, expected, rules)
                rounded = rules is UNKNOWN and expected.count - read < min(read, _WIDEST_BLOCK)
                if rounded and miss.cause == "provider_miss":
                    return _HIT
                return Judgement(
                    "miss",
                    miss,
                    expected.count - read,
                    later.started - earlier.started,
                    lifetime(earlier.prompt, baseline.stable, rules),
                )
        elif read and 2 * read >= expected.count > 0:
            return _HIT
    if read and read >= min(FLOOR_TOKENS, usage.input // 2):
        return _HIT
    too_short = usage.input < (rules.minimum or 0) or _declined(later, usage, rules)
    return Judgement("too_short" if too_short and not read else "cold")


def _declined(sent: Sent, usage: Usage | None, rules: Rules) -> bool:
    """A marked prompt that was neither read nor written is under the model's minimum."""
    nothing = usage is not None and usage.cache_read == usage.cache_creation == 0
    return nothing and rules.markers == "required" and sent.prompt.marked_end > 0


def _too_short_by_evidence(baseline: Baseline, later: Sent, usage: Usage, rules: Rules) -> bool:
    """For a model whose minimum is unknown, or higher than the rules say."""
    earlier = baseline.earlier
    if earlier.prompt.marked_end >= baseline.stable:
        return _declined(earlier, earlier.usage, rules)
    return rules.minimum is None and rules.markers == "required" and usage.input < 4096


def _explain(baseline: Baseline, later: Sent, reply: Reply, expected: Tokens, rules: Rules) -> Miss:
    earlier, comparison, stable, _ = baseline
    cleared = reply.server_edit == "cleared"
    appended = 0 if later.prompt.server_side else comparison.shared + comparison.shift
    return (
        comparison.explain()
        or server_compaction(later.prompt, appended)
        or (
            Miss("history_rewritten", "history", "removed", "context_management")
            if cleared
            else None
        )
        or (Miss("compaction", "history", "removed") if reply.server_edit else None)
        or stripped_thinking(later.prompt, appended, rules)
        or marker_fault(earlier, later, stable, expected, rules)
        or timing_fault(earlier, later, stable, rules)
        or comparison.hint()
        or Miss("provider_miss")
    )
