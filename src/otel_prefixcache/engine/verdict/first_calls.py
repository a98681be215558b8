"""What a call with no earlier turn could have read: the fixed text of a recent call like it.

A one-shot call and the first turn of a session look alike, so this errs towards `cold`.
"""

from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import same_head, slight_edit
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.comparison import Comparison, compare_prompts
from otel_prefixcache.engine.diff.heads import differ_by_accident
from otel_prefixcache.engine.diff.stretches import Stretch
from otel_prefixcache.engine.sessions.lookalikes import Lookalikes
from otel_prefixcache.engine.sessions.textless import stretch_since
from otel_prefixcache.engine.verdict.expectation import (
    BYTES_PER_TOKEN,
    Baseline,
    breakpoints_end,
    lifetime,
    seconds_between,
    tokens_before,
    writes_at_markers,
    written_end,
)
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import Sent, SessionState, Tokens

# Two calls that differ ahead of the same text may be two agents. A third shows a variable part.
_VARIANTS: Final = 2
# Heads that differ only near their end are different agents, until each call brings yet another.
_VARIANTS_AT_THE_END: Final = 6
_SHORTEST_STRETCH: Final = 1024  # tokens; less is boilerplate
_SECOND_TURN_DUE: Final = 300.0  # seconds; by then some agent would have made its next call
_LULL: Final = 7200.0  # seconds; a longer gap is idleness, not a lifetime that is too short


def same_examples(earlier: Prompt, later: Prompt) -> bool:
    """Whether a call has no replies in it, or only the worked examples of the earlier one."""
    old, new = (p.digests_of(p.opening, p.open_end) for p in (earlier, later))
    return not new or old == new


def against_lookalikes(
    state: SessionState, lookalikes: Lookalikes, rules: Rules
) -> tuple[SessionState, Baseline | None]:
    """`state` is the new session's. It comes back with what it has learned from the others."""
    sent, baseline = state.latest, None
    if like := lookalikes.same_head:
        in_run = (seconds_between(like.latest.started, sent.started) or 0) < _SECOND_TURN_DUE
        since = like.since if in_run else state.since
        state = replace(state, one_shot=lookalikes.one_shot, since=since, habits=like.habits)
        one_shot = state.one_shot and like.latest.prompt.has_history == sent.prompt.has_history
        if same_examples(like.latest.prompt, sent.prompt) and _is_recent(
            like.latest, sent, rules, one_shot=one_shot
        ):
            baseline = _shared_start(like.latest, state, rules, one_shot=one_shot)
    # The call that has seen most variants goes first, since it carries the count.
    for like in sorted(lookalikes.similar, key=lambda each: -each.variants):
        earlier = like.latest
        if earlier.prompt.server_side or not same_examples(earlier.prompt, sent.prompt):
            continue
        variant = replace(state, variants=like.variants + 1, habits=like.habits)
        moved = not (lookalikes.same_head or same_head(earlier.prompt, sent.prompt))
        if moved and differ_by_accident(earlier.prompt, sent.prompt):
            return variant, _after_an_accident(like, state, rules)
        if not _has_unread(sent, rules) or not _is_recent(earlier, sent, rules, one_shot=True):
            continue
        if found := _fixed_text(like, state, rules):
            needed, fixed = found
            return variant, fixed if variant.variants >= needed else baseline
    return state, baseline


def _after_an_accident(like: SessionState, state: SessionState, rules: Rules) -> Baseline:
    """A time or an id in the head loses the head, and any fixed text that follows it."""
    head = _shared_start(like.latest, state, rules, one_shot=True)
    usage = state.latest.usage
    rest = (usage.input if usage else 0) - head.reusable.count
    found = _fixed_text(like, state, rules) if rest >= _shortest(rules) else None
    if found and found[1].reusable.count >= head.reusable.count + _shortest(rules):
        return found[1]
    return head


def _shortest(rules: Rules) -> int:
    return max(_SHORTEST_STRETCH, rules.minimum or 0)


def _has_unread(sent: Sent, rules: Rules) -> bool:
    usage = sent.usage
    unread = usage.input - (usage.cache_read or 0) if usage else sent.prompt.size // BYTES_PER_TOKEN
    return unread >= _shortest(rules)


def _is_recent(earlier: Sent, later: Sent, rules: Rules, *, one_shot: bool) -> bool:
    """A session that starts after its head has expired is cold. So is a call after a long lull."""
    lasts = lifetime(earlier, earlier.prompt.opening, rules) or _LULL
    gap = seconds_between(earlier.started, later.started) or 0
    return gap <= (max(lasts, _LULL) if one_shot else lasts)


def _fixed_text(
    like: SessionState, state: SessionState, rules: Rules
) -> tuple[int, Baseline] | None:
    """A cacheable stretch that the two share, and how many variants it takes to call it a miss."""
    earlier, sent = like.latest, state.latest
    old, new = earlier.prompt, sent.prompt
    if like.frames[-1] != state.frames[-1] and old.digests.startswith(
        new.digests_of(0, new.opening)
    ):
        # The same head under another cache key, or with other settings.
        head = _shared_start(earlier, state, rules, one_shot=False)
        # The earlier session may have grown far beyond its head, which makes it the worse gauge.
        own = tokens_before(sent, head.stable, sent)
        return _VARIANTS, replace(head, reusable=own) if own.error < head.reusable.error else head
    stretch = stretch_since(like, new)
    old_system, new_system = (p.digests_of(p.envelope.tool_count, p.opening) for p in (old, new))
    if stretch.at < new.envelope.tool_count and old_system != new_system:
        return None  # different agents often have some of the same tools
    per_token = new.size / sent.usage.input if sent.usage and sent.usage.input else BYTES_PER_TOKEN
    if (stretch.ahead + stretch.behind) / per_token < _shortest(rules):
        return None
    behind = stretch.behind / per_token >= _shortest(rules) or stretch.behind > stretch.ahead
    needed = _VARIANTS if behind or stretch.at >= new.opening else _VARIANTS_AT_THE_END
    return needed, with_stretch(earlier, sent, stretch, behind=behind)


def with_stretch(earlier: Sent, later: Sent, stretch: Stretch, *, behind: bool) -> Baseline:
    """As if the variable part had come last. `behind` makes that part's place the break."""
    comparison = compare_prompts(earlier.prompt, later.prompt)
    in_conversation = stretch.at >= earlier.prompt.opening and comparison.same_head
    stable = (
        min(stretch.at + 1, earlier.prompt.end) if behind or not in_conversation else stretch.at
    )
    shared = min(comparison.shared, max(stretch.at, earlier.prompt.opening))
    fixed = tokens_before(later, stretch.at, later, stretch.ahead + stretch.behind)
    if behind:  # the requests show this loss, so doubt about its size must not excuse it
        fixed = Tokens(fixed.count, min(fixed.error, fixed.count // 4))
    return Baseline(
        basis="head",
        earlier=earlier,
        comparison=replace(comparison, shared=shared, stable=stable if in_conversation else shared),
        stable=stable,
        reusable=fixed,
        partial=in_conversation and not behind,
    )


def _shared_start(earlier: Sent, state: SessionState, rules: Rules, *, one_shot: bool) -> Baseline:
    """The blocks that both begin with. `one_shot` is false if such calls are known to go on."""
    later = state.latest
    old, new = earlier.prompt, later.prompt
    comparison = compare_prompts(old, new)
    shared = stable = comparison.shared
    there = shared + comparison.shift
    question = old.tail if old.marked_end < old.end else old.end - 1
    alike = one_shot and old.has_history == new.has_history
    in_context = alike and shared < question and there < new.end
    if in_context and slight_edit(old, shared, new, there) in MECHANICAL:
        stable = question  # a timestamp in the context that the questions share
    if stable < old.end and writes_at_markers(earlier, rules):
        written = written_end(old, stable, rules)
        # An agent that leaves its breakpoint to the provider is not at fault on its first turn.
        automatic = breakpoints_end(old, rules) == old.end and not old.row(old.end - 1).mark
        agent = old.envelope.tool_count and not old.envelope.forces_tool
        waited = seconds_between(state.since, later.started) or 0
        may_go_on = comparison.same_head and waited < _SECOND_TURN_DUE
        if written or not one_shot or (automatic and agent and may_go_on):
            stable = written
    if shared == old.end and old.marked_end and writes_at_markers(earlier, rules):
        stable = written_end(old, stable, rules)
    return Baseline(
        basis="head",
        earlier=earlier,
        comparison=Comparison(old, new, shared, stable, comparison.same_head),
        stable=stable,
        reusable=tokens_before(earlier, stable, later),
    )
