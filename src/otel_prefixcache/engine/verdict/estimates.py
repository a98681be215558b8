"""A verdict from one request alone, when the turn before it was not seen.

A request that holds replies implies an earlier request: all that precedes its last reply. Only
the rest should be uncached. Its tokens are told from bytes, so the allowance is wide.
"""

from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import reply_start
from otel_prefixcache.engine.diff.comparison import Comparison
from otel_prefixcache.engine.sessions.scripted import prefill_start
from otel_prefixcache.engine.verdict.expectation import (
    BYTES_PER_TOKEN,
    FLOOR_SHARE,
    Baseline,
    breakpoints_end,
    layer_of,
    tokens_before,
    tolerance,
    writes_at_markers,
)
from otel_prefixcache.engine.verdict.explanations import out_of_reach
from otel_prefixcache.engine.verdict.judge import HIT, Judgement, is_too_short, may_be_under_minimum
from otel_prefixcache.engine.verdict.rules import UNKNOWN, Rules
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import ASSISTANT, COMPACTION, Prompt
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import Sent

_MARGIN: Final = 2.5  # how many times its share of the bytes a part's tokens may be
_HEAD_MARGIN: Final = 1.25  # how far above the minimum a head is sure to have been cached
_SLACK_TOKENS: Final = 1024
_UNKNOWN_STEP: Final = 2048  # tokens, for a server that may cache only whole blocks
_UNSEEN_OUTPUT: Final = 2048  # tokens that a reply held on the server may add to the input
# What an older turn of the session cannot show: any turn in between may have been the one to pay.
_NEEDS_THE_LAST_TURN: Final = ("history_rewritten", "compaction")


def judge_alone(later: Sent, reply: Reply, older: Baseline | None, rules: Rules) -> Judgement:
    """`older` is what an earlier turn of its session left, if one was seen."""
    usage = later.usage or reply.usage
    if usage is None or usage.cache_read is None:
        return Judgement("unreported")
    prompt, read = later.prompt, usage.cache_read
    if rules.maximum and read >= rules.maximum * (1 - FLOOR_SHARE):
        return HIT
    slack = max(_SLACK_TOKENS, _UNKNOWN_STEP if rules is UNKNOWN else rules.step or 0)
    if prompt.server_side:
        # The earlier request is whatever part of the input the new messages do not account for.
        new_tokens = prompt.size_of(prompt.opening, prompt.end) // BYTES_PER_TOKEN
        resent = usage.input - new_tokens
        # Part of that is the last reply, of unknown length, but the head was certainly sent.
        head = prompt.size_of(0, prompt.opening) // BYTES_PER_TOKEN
        short = read < (usage.input - _MARGIN * new_tokens - _UNSEEN_OUTPUT) / _MARGIN or (
            not read and head > (rules.minimum or slack) * _HEAD_MARGIN
        )
    else:
        resent = tokens_before(replace(later, usage=usage), _resent_end(prompt), later).count
        new_tokens = usage.input - resent
        short = usage.input - read > _MARGIN * new_tokens + slack or read < resent / _MARGIN - slack
        short = short or _marker_leaves_out(later, usage, resent, rules)
        if older and older.comparison.shared >= older.stable:  # it still holds all of that turn
            known = older.reusable.at_most(usage.input)
            short = short or known.count - read > tolerance(known, rules) + slack - _SLACK_TOKENS
    too_short = not read and (
        is_too_short(later, usage, rules) or may_be_under_minimum(usage, rules)
    )
    # Counts that sum several passes over the prompt cannot be set against its bytes.
    measurable = later.usage and not too_short and resent >= (rules.minimum or 0)
    if short and measurable and resent - read > resent * FLOOR_SHARE:
        miss, *also = _causes(later, reply, older, read, rules)
        if not (rules.erratic and miss.cause == "unexplained"):
            return Judgement("miss", miss, tuple(also), resent - read)
    if read and 2 * read >= min(resent, usage.input):
        return HIT
    return Judgement("too_short" if too_short else "cold")


def _resent_end(prompt: Prompt) -> int:
    """Where the implied earlier request ended, or its last marker if that trails by a message."""
    start = reply_start(prompt, prompt.roles.rfind(ASSISTANT, 0, prefill_start(prompt)) + 1)
    if start < prompt.marked_end <= prompt.open_end:
        return prompt.roles.rfind(ASSISTANT, 0, start) + 1 or prompt.opening
    return start


def _marker_leaves_out(later: Sent, usage: Usage, resent: int, rules: Rules) -> bool:
    """Resent text behind the last marker is lost for certain, however much is new."""
    prompt = later.prompt
    end = breakpoints_end(prompt, rules)
    if end >= _resent_end(prompt) or not writes_at_markers(later, rules):
        return False
    behind = usage.input * prompt.size_of(end, _resent_end(prompt)) // max(1, prompt.size)
    return min(behind, resent - (usage.cache_read or 0)) > _SLACK_TOKENS


def _causes(
    later: Sent, reply: Reply, older: Baseline | None, read: int, rules: Rules
) -> list[Break]:
    """The likeliest first."""
    changes = _changes_since(older.comparison, later, read) if older else []
    shown = reply.server_edit or _compacted(later.prompt) or _marker_fault(later, read, rules)
    return changes or [shown or reply.diagnosis or Break("unexplained")]


def _changes_since(older: Comparison, later: Sent, read: int) -> list[Break]:
    """What differs from an older turn counts if reading stopped about where it lies."""
    found = []
    for each in older.breaks():
        there = min(each.at + older.shift, later.prompt.end - 1)
        most = tokens_before(later, max(there + 1, later.prompt.opening), later)
        # With nothing read, expiry or eviction explains as much as a change in the history does.
        fits = read <= most.count + most.error + _SLACK_TOKENS
        if fits and each.cause not in _NEEDS_THE_LAST_TURN and (read or each.layer != "history"):
            found.append(each)
    return found


def _compacted(prompt: Prompt) -> Break | None:
    found = prompt.forms().find(COMPACTION, reply_start(prompt, prompt.open_end))
    return Break("compaction", "history", "removed", prompt.path(found)) if found >= 0 else None


def _marker_fault(later: Sent, read: int, rules: Rules) -> Break | None:
    prompt = later.prompt
    if not writes_at_markers(later, rules):
        return None
    end = breakpoints_end(prompt, rules)
    if not end:
        return Break("no_breakpoint", layer_of(prompt, 0))
    if prompt.server_side:
        return None
    resent_end = _resent_end(prompt)
    if end >= resent_end:
        return out_of_reach(prompt, resent_end, rules)
    # The marker explains the loss only if all ahead of it was read, or is too short to cache.
    marked = tokens_before(later, end, later)
    if read >= marked.count - marked.error - _SLACK_TOKENS and (
        read or marked.count < _SLACK_TOKENS
    ):
        return Break("history_not_cached", "history", None, prompt.path(end), at=end)
    return None
