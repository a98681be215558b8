"""Tells one-shot calls that draw worked examples from one pool from two turns of one session."""

from collections import Counter
from itertools import islice
from typing import Final

from otel_prefixcache.engine.diff.blocks import (
    count_replies,
    replies,
    reply_start,
    shared_blocks,
    slight_edit,
)
from otel_prefixcache.engine.sessions.evidence import SKIPPED_TURNS, answer_in
from otel_prefixcache.engine.sessions.keys import head_key
from otel_prefixcache.engine.sessions.replies import (
    SUMMARY_BLOCKS,
    is_quoted,
    is_repeated,
    phrases_in,
)
from otel_prefixcache.model.prompt import ASSISTANT, Prompt
from otel_prefixcache.model.state import ReplyPrint, SessionState
from otel_prefixcache.store.memory import MemoryStore

_CHANCE_CALLS: Final = 2  # so many one-shot calls may look like one session by chance
_MOST_QUESTION_BLOCKS: Final = 3
_TWO_REPLIES: Final = 3  # blocks


def only_shares_examples(store: MemoryStore, state: SessionState, new: Prompt) -> bool:
    """Whether a call has some of an earlier call's examples, but nothing of its outcome."""
    old, reply = state.latest.prompt, state.reply
    if state.calls > _CHANCE_CALLS or state.name or count_replies(old) < state.calls:
        return False
    if not (old.source and new.source and reply.leads and old.open_end < old.end):
        return False
    examples = Counter(old.column("identity", old.opening, old.open_end))
    history = new.column("identity", new.opening, new.open_end)
    if examples.keys().isdisjoint(history):
        return False  # as after a summary
    asked = set(old.column("identity", old.open_end)).difference(examples)
    if asked.intersection(history) or asked.issubset(new.column("identity")):
        return False
    return not _goes_on(store, state, new, examples)


def _goes_on(store: MemoryStore, state: SessionState, new: Prompt, examples: Counter[int]) -> bool:
    """With the last question changed, the history's order, the reply or a summary may tell."""
    old, reply = state.latest.prompt, state.reply
    if (place := _place_of_reply(old, new, reply)) is not None:
        questions = (new.row(i).identity for i in range(place - 1, new.open_end) if _asks(new, i))
        # One such as "Go on" recurs in any session.
        if not _others_hold(store, new, {each for each in questions if examples[each] < 2}):
            return True
    answer = answer_in(state, new)
    if answer is not None and (reply.calls_tool or _is_own_reply(store, state, new, answer)):
        return True
    before_replies = {at - 1 for at in (place, answer) if at and _asks(new, at - 1)}
    fresh = (at for at in before_replies if new.row(at).identity not in examples)
    if any(_is_asked_again(old, new, at) for at in fresh):
        return True
    opener = range(new.opening, new.end)[:SUMMARY_BLOCKS]
    return any(
        is_quoted(reply, phrases_in(_text(new, at)), loosely=True)
        if _asks(new, at)
        else _is_own_reply(store, state, new, at)
        for at in opener
    )


def _text(prompt: Prompt, index: int) -> str:
    return prompt.source.block(index).text() if prompt.source else ""


def _asks(prompt: Prompt, index: int) -> bool:
    return index >= prompt.opening and prompt.roles[index] != ASSISTANT


def _place_of_reply(old: Prompt, new: Prompt, reply: ReplyPrint) -> int | None:
    """Where the reply to `old` would stand, if `new` goes on from the end of its history."""
    opener = shared_blocks(old, new)
    earlier = old.column("identity", old.opening + opener, old.open_end)
    later = new.column("identity", new.opening + opener, new.open_end)
    if not earlier:
        place = new.roles.find(ASSISTANT, new.opening + opener)
        return place if place >= 0 else None
    for place, _ in islice(replies(new), SKIPPED_TURNS):
        kept = new.roles.rfind(ASSISTANT, 0, place) + 1 - new.opening - opener
        # A short overlap comes about by chance.
        is_most = 2 * kept + (new.row(place).lead in reply.leads) > len(later)
        if kept > 0 and (is_most or kept >= _TWO_REPLIES) and earlier[-kept:] == later[:kept]:
            return place
    return None


def _others_hold(store: MemoryStore, prompt: Prompt, identities: set[int]) -> bool:
    """A small pool's examples line up by chance, but recent calls then hold them too."""
    others = (state.latest.prompt for state in store.find(head_key(prompt)))
    return any(identities.intersection(each.column("identity", each.opening)) for each in others)


def _is_asked_again(old: Prompt, new: Prompt, index: int) -> bool:
    """Whether this block is the last question of `old`, edited or without its context."""
    asked, last = _text(new, index), old.end - 1
    blocks = range(old.open_end, old.end)[-_MOST_QUESTION_BLOCKS:]
    if any(asked in _text(old, at) for at in blocks):
        return True
    # A template makes every question a slight edit of the one before.
    before = max(old.opening, reply_start(old, old.open_end) - 1)
    return bool(slight_edit(old, last, new, index)) and not slight_edit(old, before, old, last)


def _is_own_reply(store: MemoryStore, state: SessionState, prompt: Prompt, index: int) -> bool:
    """Whether this block is that very reply. A stock one, such as a label, answers examples too."""
    reply, shown = state.reply, state.latest.prompt.column("lead")
    is_stock = any(lead in shown or len(store.branches(lead, 2)) > 1 for lead in reply.leads)
    trimmed = prompt.row(index).lead not in reply.leads
    return not is_stock and is_repeated(reply, _text(prompt, index), trimmed=trimmed)
