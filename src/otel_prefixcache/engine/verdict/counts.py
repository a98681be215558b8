"""Puts right the counts of gateways that count differently, from what their session has shown."""

from math import gcd
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.diff.stretches import first_difference
from otel_prefixcache.engine.verdict.expectation import (
    BYTES_PER_TOKEN,
    FLOOR_TOKENS,
    FRAMING_TOKENS,
    has_media,
)
from otel_prefixcache.engine.verdict.explanations import late_system_message
from otel_prefixcache.engine.verdict.judge import PROVIDER_MISS, Judgement
from otel_prefixcache.engine.verdict.placement import Placement
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import Habits, Sent

_DENSEST: Final = 1.6  # times the usual tokens for its bytes, that any prompt is likely to have


def corrected(
    reply: Reply, prompt: Prompt, earlier: Sent | None, habits: Habits, rules: Rules
) -> Reply:
    usage = reply.usage
    if usage is None or reply.summed:
        return reply
    if usage.cache_read is None and (habits.reports_reads or rules.omits_zero):
        return replace(reply, usage=replace(usage, cache_read=0))
    if prompt.envelope.traits.counts_reads_apart:
        error = -_counted_twice(usage, prompt, earlier, habits)
    else:
        error = _left_out(usage, prompt, earlier, habits)
    return replace(reply, usage=replace(usage, input=usage.input + error)) if error else reply


def _counted_twice(usage: Usage, prompt: Prompt, earlier: Sent | None, habits: Habits) -> int:
    """The cached tokens that were left inside a count that should be without them."""
    read, cached = usage.cache_read or 0, usage.input - usage.uncached
    surplus = cached if usage.uncached >= cached else read
    if not 0 < surplus <= usage.uncached or habits.miscounts is False or prompt.server_side:
        return 0
    if prompt.marked_end == prompt.end and usage.uncached - surplus <= FRAMING_TOKENS:
        return surplus  # the count is the whole prompt's, to within what follows its last marker
    if earlier and earlier.usage and not earlier.prompt.server_side:
        if has_media(prompt, first_difference(earlier.prompt, prompt)):
            return surplus if habits.miscounts else 0
        return surplus if _nearer(usage.input - surplus, usage.input, prompt, earlier) else 0
    # With no earlier call to scale by, the sum must be more tokens than text can have.
    most = _DENSEST * prompt.size / BYTES_PER_TOKEN
    return surplus if usage.input > most > usage.input - surplus and not has_media(prompt) else 0


def _left_out(usage: Usage, prompt: Prompt, earlier: Sent | None, habits: Habits) -> int:
    """The read tokens that are missing from a count that should hold them."""
    read = usage.cache_read or 0
    if read > usage.input + FLOOR_TOKENS:
        return read
    if not (read and habits.miscounts and earlier):
        return 0
    return read if _nearer(usage.input + read, usage.input, prompt, earlier) else 0


def _nearer(tokens: int, other: int, prompt: Prompt, earlier: Sent) -> bool:
    """Whether a prompt is likelier to have `tokens` than `other`, at an earlier one's density."""
    likely = (
        prompt.size * (earlier.usage.input if earlier.usage else 0) / max(1, earlier.prompt.size)
    )
    return (likely**2 < tokens * other) == (tokens < other)  # by ratio


def learned(
    habits: Habits, placement: Placement, later: Sent, reported: Usage | None, judgement: Judgement
) -> Habits:
    """`reported` is the call's usage before it was put right."""
    usage, earlier, baseline = later.usage, placement.earlier, placement.baseline
    read = usage.cache_read if usage else None
    before = earlier.usage.cache_read if earlier and earlier.usage else None
    miscounts = habits.miscounts
    if usage and reported and usage.input != reported.input:
        miscounts = True
    elif (
        usage and read and usage.uncached < read and later.prompt.envelope.traits.counts_reads_apart
    ):
        miscounts = False
    harmless = (
        judgement.outcome == "hit"
        and earlier
        and baseline
        and late_system_message(baseline.comparison)
    )
    return Habits(
        reports_reads=habits.reports_reads or bool(read),
        miscounts=miscounts,
        misses_at_random=habits.misses_at_random or judgement.miss == PROVIDER_MISS,
        grid=gcd(habits.grid, read - before) if read and before else habits.grid,
        keeps_late_system=habits.keeps_late_system or bool(harmless),
    )
