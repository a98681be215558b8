"""What a call with no earlier turn could have read: the head of a recent call like it.

A one-shot call and the first turn of a session look alike, so this errs towards `cold`.
"""

from typing import Final

from otel_prefixcache.engine.diff.blocks import slight_edit
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.comparison import Comparison, compare_prompts
from otel_prefixcache.engine.verdict.expectation import (
    Sent,
    breakpoints_end,
    lifetime,
    tokens_before,
    writes_at_markers,
    written_end,
)
from otel_prefixcache.engine.verdict.judge import Baseline
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.prompt import Prompt

# Heads that differ by a few words are different agents, until each call brings yet another.
PER_REQUEST_VARIANTS: Final = 6
SECOND_TURN_DUE: Final = 300.0  # seconds; by then some agent would have made its next call
_LULL: Final = 7200.0  # seconds; a longer gap is idleness, not a lifetime that is too short


def same_examples(earlier: Prompt, later: Prompt) -> bool:
    """Whether a call has no replies in it, or only the worked examples of the earlier one."""
    old, new = (p.digests_of(p.opening, p.open_end) for p in (earlier, later))
    return not new or old == new


def is_recent(earlier: Sent, later: Sent, rules: Rules, *, one_shot: bool) -> bool:
    """A session that starts after its head has expired is cold. So is a call after a long lull."""
    lasts = lifetime(earlier.prompt, earlier.prompt.opening, rules) or _LULL
    return later.started - earlier.started <= (max(lasts, _LULL) if one_shot else lasts)


def forces_tool(prompt: Prompt) -> bool:
    """A tool that must be called is how one-shot calls ask for structured output."""
    envelope = prompt.envelope
    choice = envelope.settings.get("tool_choice") or envelope.hints.get("tool_choice") or b""
    return bool(choice) and b'"auto"' not in choice and b'"none"' not in choice


def first_call(
    earlier: Sent, later: Sent, rules: Rules, *, one_shot: bool, since: float
) -> Baseline:
    """`one_shot` is false once a call with this head has turned out to open a session.

    `since` is when the present run of first calls with this head began.
    """
    old, new = earlier.prompt, later.prompt
    comparison = compare_prompts(old, new)
    shared = stable = comparison.shared
    there = shared + comparison.shift
    question = old.tail if old.marked_end < old.end else old.end - 1
    in_context = one_shot and shared < question and there < new.end
    if in_context and slight_edit(old, shared, new, there) in MECHANICAL:
        stable = question  # a timestamp in the context that the questions share
    if stable < old.end and writes_at_markers(earlier, rules):
        written = written_end(old, stable, rules)
        # An agent that leaves its breakpoint to the provider is not at fault on its first turn.
        automatic = breakpoints_end(old, rules) == old.end and not old.row(old.end - 1).mark
        agent = old.envelope.tool_count and not forces_tool(old)
        may_go_on = comparison.same_head and later.started - since < SECOND_TURN_DUE
        if written or not one_shot or (automatic and agent and may_go_on):
            stable = written
    if shared == old.end and old.marked_end and writes_at_markers(earlier, rules):
        stable = written_end(old, stable, rules)
    comparison = Comparison(old, new, shared, stable, comparison.same_head)
    return Baseline(earlier, comparison, stable, tokens_before(earlier, stable, later))
