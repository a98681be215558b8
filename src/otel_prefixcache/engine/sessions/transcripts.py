"""Recognises a session that keeps its whole transcript in one block, which grows each turn.

Such calls look like one-shot calls from a template, whose fixed text is shared too but never grows.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

from otel_prefixcache.engine.diff.changes import common_prefix, common_suffix
from otel_prefixcache.engine.diff.stretches import first_difference, shared_text, texts_at
from otel_prefixcache.engine.sessions.replies import SEARCHED, is_quoted, phrases_in
from otel_prefixcache.engine.sessions.textless import was_appended_to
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


def likelihood(state: SessionState, prompt: Prompt) -> tuple[bool, int]:
    """Ranks the states whose transcript this may be, without decoding their texts.

    First whether it ends with their reply, then how many bytes the requests begin with alike.
    """
    old = state.latest.prompt
    if not (old.source and prompt.source):
        return False, 0
    ending = prompt.source.block(first_difference(old, prompt)).text()[-SEARCHED:]
    quoted = is_quoted(state.reply, phrases_in(ending))
    return quoted, common_prefix(old.source.body, prompt.source.body)


def growth(state: SessionState, prompt: Prompt, *, strictly: bool = False) -> Growth:
    """`strictly`, the text must be all there or quote the reply, since passages recur by chance."""
    old = state.latest.prompt
    at = first_difference(old, prompt)
    texts = texts_at(old, prompt, at) if old.roles == prompt.roles else None
    if texts is None:
        return _growth_by_hashes(state, prompt, at)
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
        (added and same_agent and (resumed == start or not strictly))
        or (kept_start and not strictly and 0 < state.kept <= start - _SHORTEST_ENTRY)
        or _quotes_reply(state, before, after, start, kept_start=kept_start or start == len(before))
    )
    return Growth(start if kept_start or grown else 0, state if grown else None)


def _growth_by_hashes(state: SessionState, prompt: Prompt, at: int) -> Growth:
    """Without the earlier text, only a block that gained the reply at its very end is known."""
    old = state.latest.prompt
    if not (prompt.source and old.roles == prompt.roles and was_appended_to(old, prompt, at)):
        return NO_GROWTH
    text = prompt.source.block(at).text().encode()
    start = max(0, len(text) - (prompt.row(at).size - old.row(at).size))
    added = text[start:].decode(errors="ignore")
    quoted = (is_quoted(state.reply, phrases_in(each)) for each in (added, added[-SEARCHED:]))
    return Growth(start, state) if any(quoted) else NO_GROWTH


def _end_of_old_text(old: str, new: str, start: int) -> int:
    """Where `new` has the end of `old`, if that is long and mostly kept. Otherwise -1."""
    if not old:
        return start
    found = new.find(old[-_SHORTEST_ENTRY:], start) if len(old) > SMALL_TRANSCRIPT else -1
    if found < 0:
        return -1
    end = found + _SHORTEST_ENTRY
    kept = new[start:end]
    if 4 * len(kept) < 3 * len(old):
        return -1  # too short to hold it, which is quicker to see
    return end if 4 * sum(shared_text(old, kept)) >= 3 * len(old.encode()) else -1


def _quotes_reply(
    state: SessionState, before: str, after: str, start: int, *, kept_start: bool
) -> bool:
    """The reply follows what was kept, or ends a transcript with something volatile above it."""
    if not state.reply.phrases:
        return False
    start = max(0, start - _SHORTEST_ENTRY)
    quoted = any(
        is_quoted(state.reply, phrases_in(after[place]))
        and not is_quoted(state.reply, phrases_in(before[place]))
        for place in (slice(start, start + SEARCHED), slice(-SEARCHED, None))
    )
    # With little else in common it is another task, which may be given this one's result.
    return quoted and (
        kept_start or sum(shared_text(before, after)) >= max(SEARCHED, len(before)) // 2
    )
