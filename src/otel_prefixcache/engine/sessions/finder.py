"""Finds the branch that a call follows by its history, never by its head: the head is what breaks.

Each state is filed under a few hashes of its latest call and reply. A new call looks up a fixed
number of hashes of its own, so the cost does not depend on how many sessions are live.
"""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Final

from otel_prefixcache.engine.diff.blocks import (
    length,
    much_shorter,
    replies,
    reply_start,
    same_head,
    shared_blocks,
)
from otel_prefixcache.engine.diff.conversations import says_summary
from otel_prefixcache.engine.diff.heads import differ_by_accident, heads_related
from otel_prefixcache.engine.sessions.evidence import (
    SKIPPED_TURNS,
    answer_in,
    carries_on,
    fit,
    only_openers_differ,
    recent_start,
)
from otel_prefixcache.engine.sessions.keys import (
    content_key,
    head_key,
    name_key,
    prefix_key,
    prose_keys,
    root_key,
    scope_of,
    server_key,
)
from otel_prefixcache.engine.sessions.replies import SUMMARY_BLOCKS, is_quoted, phrases_in
from otel_prefixcache.engine.sessions.scripted import answered_calls, greeting_end, prefill_start
from otel_prefixcache.model.prompt import ASSISTANT, Prompt
from otel_prefixcache.model.state import SessionState
from otel_prefixcache.store.memory import MemoryStore

_MOST_ANCHORED: Final = 16  # branches weighed for one call
_MOST_TWINS: Final = 3  # of those, with this very history but for its opener
_RECENT_SUMMARIES: Final = 64
_STOCK_REPLY: Final = 60  # characters; a shorter reply recurs in other sessions, and is no summary


class Finder:
    def __init__(self, store: MemoryStore) -> None:
        self._store = store

    def find(self, prompt: Prompt, name: str | None) -> SessionState | None:
        scope = scope_of(name)
        if prompt.server_side:
            envelope = prompt.envelope
            return self._store.newest(server_key(envelope.conversation or envelope.continues))
        if prompt.has_history:
            state = (
                self._extended(prompt, scope)
                or self._best_relative(prompt, scope)
                or self._with_new_ids(prompt, scope)
                or self._after_a_prefill(prompt, scope)
            )
        else:
            state = self._appended(prompt, scope)
        if not state and name:
            state = self._by_name(prompt, name)
        return state or self._summarised(prompt, scope)

    def _extended(self, prompt: Prompt, scope: int) -> SessionState | None:
        """The usual case: a state whose latest call is all that precedes the last reply."""
        start = reply_start(prompt, prompt.open_end)
        found = self._store.find(prefix_key(prompt, start, scope))
        leads = set(prompt.column("lead", start, prompt.open_end))
        if found and all(leads.isdisjoint(state.reply.leads) for state in found):
            # These may be samples that were thrown away, when the one that was kept has moved on.
            kept = self._store.newest(prefix_key(prompt, prompt.open_end, scope))
            if kept and any(kept.session.key == state.session.key for state in found):
                return kept
        if len(found) == 1 and start > prompt.first_reply:
            return found[0]
        if any(self._store.known(lead ^ scope for lead in leads)):
            found = [
                state
                for state in found
                if not state.reply.leads or leads.intersection(state.reply.leads)
            ]
        return _best([state for state in found if same_head(state.latest.prompt, prompt)], prompt)

    def _appended(self, prompt: Prompt, scope: int) -> SessionState | None:
        """A state that grows by one block a turn and never resends a reply."""
        if length(prompt) < 2:
            return None
        state = self._store.newest(prefix_key(prompt, prompt.end - 1, scope))
        if state is None or length(state.latest.prompt) != length(prompt) - 1:
            return None
        return state if differ_by_accident(state.latest.prompt, prompt) else None

    def _best_relative(self, prompt: Prompt, scope: int) -> SessionState | None:
        """Any other state that this call continues, rewinds or rewrites."""
        stops = [prompt.end, *chain(*islice(replies(prompt), SKIPPED_TURNS))]
        keys = [*(prefix_key(prompt, stop, scope) for stop in stops), root_key(prompt, scope)]
        by_prefix = self._distinct(map(self._store.branches, self._store.known(keys)))
        if (greeting := greeting_end(prompt) - prompt.opening) and not scope:
            # Every user is greeted in the same words.
            by_prefix = [s for s in by_prefix if shared_blocks(s.latest.prompt, prompt) > greeting]
        candidates = [state for state in by_prefix if _shares_more_than_opener(state, prompt)]
        if not candidates and len(by_prefix) == 1 and self._lost_its_first_turn(prompt):
            return by_prefix[0]
        anchored = self._anchored(prompt, scope)
        if not (candidates or anchored):
            # A first turn whose only message has changed is known by its head alone.
            anchored = [
                state for state in self._store.find(head_key(prompt), 4) if state.calls == 1
            ]
        # A twin can be told from this session only by decoding its opener.
        twins = [state for state in anchored if only_openers_differ(state.latest.prompt, prompt)]
        passed = {state.branch for state in (*by_prefix, *twins[_MOST_TWINS:])}
        candidates += [
            state
            for state in anchored
            if state.branch not in passed and self._carries_on(state, prompt, scope)
        ]
        return _best(candidates, prompt)

    def _with_new_ids(self, prompt: Prompt, scope: int) -> SessionState | None:
        """A client that makes the ids of its tool calls anew for every request."""
        earlier_reply = next(islice(replies(prompt), 1, None), None)
        if earlier_reply is None:
            return None
        return self._store.newest(content_key(prompt, earlier_reply[1] + 1, scope))

    def _after_a_prefill(self, prompt: Prompt, scope: int) -> SessionState | None:
        """A first turn that ended in the start of its own reply, which is now complete."""
        if answered_calls(prompt) != 1:
            return None
        for state in self._store.find(head_key(prompt, 1), 4):
            old = state.latest.prompt
            asked = prefill_start(old) - old.opening
            is_prefilled = old.first_reply < old.end == old.open_end and not answered_calls(old)
            if (
                is_prefilled
                and scope_of(state.name) == scope
                and shared_blocks(old, prompt) >= asked
            ):
                return state
        return None

    def _lost_its_first_turn(self, prompt: Prompt) -> bool:
        """A second turn under a head that no first turn had: its own first turn had another."""
        second_turn = reply_start(prompt, prompt.open_end) == prompt.first_reply
        return second_turn and not self._store.newest(head_key(prompt))

    def _anchored(self, prompt: Prompt, scope: int) -> list[SessionState]:
        """Branches whose last blocks or reply are among this prompt's last, rarest match first."""
        start = recent_start(prompt)
        anchors = chain(*(prompt.column(name, start) for name in ("lead", "identity", "digest")))
        keys = self._store.known(map(scope.__xor__, sorted(set(anchors))))
        return self._distinct(sorted(map(self._store.branches, keys), key=len), _MOST_ANCHORED)

    def _distinct(self, groups: Iterable[list[int]], most: int | None = None) -> list[SessionState]:
        return list(self._store.states(islice(dict.fromkeys(chain.from_iterable(groups)), most)))

    def _carries_on(self, state: SessionState, prompt: Prompt, scope: int) -> bool:
        if scope_of(state.name) != scope:
            return False
        answer = answer_in(state, prompt)
        stock = (
            answer is not None and len(self._store.branches(prompt.row(answer).lead ^ scope, 2)) > 1
        )
        return carries_on(state, prompt, answer, stock=stock)

    def _by_name(self, prompt: Prompt, name: str) -> SessionState | None:
        """In a named session the same head is enough, except for one-shot calls and sub-agents."""
        with_head = self._store.find(name_key(name, head_key(prompt)), 2)
        if not with_head:
            return None
        state, *siblings = with_head
        old = state.latest.prompt
        if old.digests == prompt.digests:
            return state
        # A first call with replies in it may be a one-shot call with worked examples.
        is_conversation = state.calls > 1 or not old.has_history
        goes_on = prompt.has_history and is_conversation and length(prompt) >= length(old)
        if much_shorter(old, prompt) or (goes_on and not siblings):
            # A sub-agent's head comes back as another sub-agent more often than as a compaction.
            return None if self._is_sub_agent(state, name) else state
        return None

    def _is_sub_agent(self, state: SessionState, name: str) -> bool:
        return any(
            other.session.ordinal < state.session.ordinal
            and not other.one_shot
            and head_key(other.latest.prompt) != head_key(state.latest.prompt)
            for other in self._store.find(name_key(name))
        )

    def _summarised(self, prompt: Prompt, scope: int) -> SessionState | None:
        """A recent reply that has become the opener shows a compaction."""
        if prompt.source is None:
            return None
        groups = (self._store.branches(key, _RECENT_SUMMARIES) for key in prose_keys(prompt, scope))
        states = [s for s in self._distinct(groups) if length(prompt) <= length(s.latest.prompt)]
        if not (states and length(prompt)):
            return None
        if not says_summary(prompt, prompt.opening):
            states = [state for state in states if much_shorter(state.latest.prompt, prompt)]
        opener = range(prompt.opening, min(prompt.end, prompt.opening + SUMMARY_BLOCKS))
        blocks = ((prompt.roles[i], prompt.source.block(i).text()) for i in opener if states)
        texts = (text for role, text in blocks if role != ASSISTANT or len(text) >= _STOCK_REPLY)
        phrases = set[int]().union(*map(phrases_in, texts))
        quoted = (
            state
            for state in states
            if is_quoted(state.reply, phrases, loosely=not prompt.has_history)
            and _could_be_summed_up(state.latest.prompt, prompt)  # last, since it decodes text
        )
        return next((state for state in quoted if not _repeats_opener(state, prompt)), None)


def _could_be_summed_up(old: Prompt, new: Prompt) -> bool:
    """A history that opened with a summary may be no shorter after the next."""
    return much_shorter(old, new) or all(says_summary(each, each.opening) for each in (old, new))


def _repeats_opener(state: SessionState, prompt: Prompt) -> bool:
    """A model that quotes its task has not summarised it."""
    old = state.latest.prompt
    return shared_blocks(old, prompt) >= min(length(prompt), SUMMARY_BLOCKS)


def _shares_more_than_opener(state: SessionState, prompt: Prompt) -> bool:
    """Different agents can be given the same first message."""
    old = state.latest.prompt
    if old.has_history or state.name:
        return True
    return answer_in(state, prompt) is not None or heads_related(old, prompt)


def _best(states: list[SessionState], prompt: Prompt) -> SessionState | None:
    if len(states) == 1:
        return states[0]
    return max(states, key=lambda state: fit(state, prompt), default=None)
