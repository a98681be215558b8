"""Recognises a session that keeps its whole transcript in one block, which grows each turn.

Such calls look like one-shot calls from a template, whose fixed text is shared too but never grows.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

from otel_prefixcache.engine.diff.changes import common_prefix, common_suffix
from otel_prefixcache.engine.diff.stretches import first_difference, shared_text, texts_at
from otel_prefixcache.engine.sessions.replies import SEARCHED, is_quoted, phrases_in
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import SessionState

SMALL_TRANSCRIPT: Final = 2000  # bytes; too few to be found by their text
_SHORTEST_ENTRY: Final = 40  # characters that a transcript grows by; fewer are an edit


class Growth(NamedTuple):
    kept: int  # characters that the first block to differ still begins with, if they are many
    state: SessionState | None  # the branch whose transcript has grown, if that is what happened


NO_GROWTH: Final = Growth(0, None)


def best_growth(states: Iterable[SessionState], prompt: Prompt) -> Growth:
    """Of several turns of one transcript, the latest has most in common with the next."""
    found = (growth(state, prompt) for state in states)
    return max(found, key=lambda each: (bool(each.state), each.kept), default=NO_GROWTH)


def growth(state: SessionState, prompt: Prompt) -> Growth:
    old = state.latest.prompt
    at = first_difference(old, prompt)
    texts = texts_at(old, prompt, at) if old.roles == prompt.roles else None
    if texts is None:
        return NO_GROWTH
    before, after = texts
    start = common_prefix(before, after)
    closing = common_suffix(before, after, min(map(len, texts)) - start)
    resumed = _end_of_old_text(before[start : len(before) - closing], after, start)
    added = _SHORTEST_ENTRY <= resumed <= len(after) - closing - _SHORTEST_ENTRY
    # Another agent's system prompt may be this one's with a paragraph more.
    same_agent = at >= old.opening or old.digests_of(at + 1, old.end) == prompt.digests_of(
        at + 1, prompt.end
    )
    kept_start = start >= max(_SHORTEST_ENTRY, len(before) // 4)
    grown = (
        (added and same_agent)
        or (kept_start and 0 < state.kept <= start - _SHORTEST_ENTRY)
        or _quotes_reply(state, before, after, start, kept_start=kept_start)
    )
    return Growth(start if kept_start or grown else 0, state if grown else None)


def _end_of_old_text(old: str, new: str, start: int) -> int:
    """Where `new` has the end of `old`, if that is long and mostly kept. Otherwise -1."""
    if not old:
        return start
    found = new.find(old[-_SHORTEST_ENTRY:], start) if len(old) > SMALL_TRANSCRIPT else -1
    if found < 0:
        return -1
    end = found + _SHORTEST_ENTRY
    return end if 4 * sum(shared_text(old, new[start:end])) >= 3 * len(old) else -1


def _quotes_reply(
    state: SessionState, before: str, after: str, start: int, *, kept_start: bool
) -> bool:
    """The reply follows what was kept, or ends a transcript with something volatile above it."""
    if not state.reply.phrases:
        return False
    if not (kept_start or sum(shared_text(before, after)) >= max(SEARCHED, len(before)) // 2):
        return False  # another task, which may be given this one's result
    start = max(0, start - _SHORTEST_ENTRY)
    return any(
        is_quoted(state.reply, phrases_in(after[place]))
        and not is_quoted(state.reply, phrases_in(before[place]))
        for place in (slice(start, start + SEARCHED), slice(-SEARCHED, None))
    )
