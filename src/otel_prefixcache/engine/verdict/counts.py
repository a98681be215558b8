"""Puts right the counts of gateways that count differently, from what their session has shown."""

from math import gcd

from msgspec.structs import replace

from otel_prefixcache.engine.verdict.expectation import BYTES_PER_TOKEN
from otel_prefixcache.engine.verdict.explanations import late_system_message
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.prompt import Prompt, column
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import Habits, Sent
from otel_prefixcache.model.turn import Outcome


def corrected(
    reply: Reply, prompt: Prompt, earlier: Sent | None, habits: Habits, rules: Rules
) -> Reply:
    usage = reply.usage
    if usage is None or reply.summed:
        return reply
    if usage.cache_read is None and habits.reports_reads:
        return replace(reply, usage=replace(usage, cache_read=0))
    if _counts_reads_twice(usage, prompt, earlier, rules):
        return replace(reply, usage=replace(usage, input=usage.input - (usage.cache_read or 0)))
    return reply


def _counts_reads_twice(usage: Usage, prompt: Prompt, earlier: Sent | None, rules: Rules) -> bool:
    """Whether reads were left inside a count that should be without them, going by the bytes."""
    read = usage.cache_read
    if not (read and usage.uncached >= read and prompt.envelope.traits.counts_reads_apart):
        return False
    own_server = rules.markers == "required" and usage.cache_creation is not None
    if own_server or prompt.server_side or any(column(prompt.rows, "image")):
        return False
    if earlier and earlier.usage and not earlier.prompt.server_side:
        likely = prompt.size * earlier.usage.input / max(1, earlier.prompt.size)
        return likely**2 < usage.input * (usage.input - read)  # nearer the smaller, by ratio
    # With no earlier call to scale by, the sum must be more tokens than text can have.
    return usage.input > 1.6 * prompt.size / BYTES_PER_TOKEN > usage.input - read


def learned(habits: Habits, earlier: Sent | None, later: Sent, outcome: Outcome) -> Habits:
    read = later.usage.cache_read if later.usage else None
    before = earlier.usage.cache_read if earlier and earlier.usage else None
    harmless = outcome == "hit" and earlier is not None and late_system_message(later.prompt)
    return Habits(
        reports_reads=habits.reports_reads or bool(read),
        grid=gcd(habits.grid, read - before) if read and before else habits.grid,
        keeps_late_system=habits.keeps_late_system or bool(harmless),
    )
