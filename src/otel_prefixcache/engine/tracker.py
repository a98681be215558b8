"""Finds the state that a call follows, takes the pure step from it, and stores the next."""

from collections.abc import Iterable, Mapping
from itertools import islice
from random import Random
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import length, reply_start, same_head, shared_blocks
from otel_prefixcache.engine.diff.heads import differ_by_accident
from otel_prefixcache.engine.sessions.examples import only_shares_examples
from otel_prefixcache.engine.sessions.finder import Finder
from otel_prefixcache.engine.sessions.keys import filing_keys, name_key
from otel_prefixcache.engine.sessions.lookalikes import find_lookalikes
from otel_prefixcache.engine.verdict.placement import Placement, begin, follow
from otel_prefixcache.engine.verdict.rules import RuleBook, Rules
from otel_prefixcache.engine.verdict.step import Step, step
from otel_prefixcache.model.bounded import Memo
from otel_prefixcache.model.prompt import ASSISTANT, Prompt
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.state import Sent, SessionState
from otel_prefixcache.store.memory import MemoryStore

_MOST_UNFINISHED: Final = 4  # that one call looks at
_ATTEMPTS: Final = 3  # to move a branch on while other threads do the same


class Answered(Struct, frozen=True, gc=False):
    """A call as the tracker takes it."""

    sent: Sent
    reply: Reply
    name: str | None


class Tracker:
    """Thread-safe. It holds no lock while it compares prompts."""

    def __init__(self, memory: int, rules: Mapping[str, Rules] | None = None) -> None:
        self.store = MemoryStore(memory * 15 // 16)
        self._finder = Finder(self.store)
        self._rules = RuleBook(rules).rules
        self._random = Random()  # its own, so that a program's seed neither moves nor matters
        # Where calls were placed before they ended, by their start and size.
        self._early: Memo[tuple[float | None, int], Placement] = Memo(memory * 3 // 64)
        # Their sessions and turns alone, of which many more fit.
        self._early_turns: Memo[tuple[float | None, int], tuple[str, int]] = Memo(memory // 64)

    def judge(self, call: Answered, unfinished: Iterable[Answered] = ()) -> Step:
        """`unfinished` are calls whose streams may have been dropped, and await the collector."""
        sent, reply = call.sent, call.reply
        rules = self._rules(sent.prompt.model, reply.model)
        if filed := self._early_turns.get(key := _call_key(sent)):
            # Its session has moved on since, so nothing is stored.
            taken = step(self._early.get(key) or self._place(call, rules), sent, reply, rules)
            self._early.pop(key)
            self._early_turns.pop(key)
            verdict = replace(taken.verdict, session_id=filed[0], turn=filed[1])
            return replace(taken, verdict=verdict)
        placement = self._place(call, rules)
        if _may_have_skipped(placement, sent.prompt) and self._file_previous_turn(call, unfinished):
            placement = self._place(call, rules)
        for attempts_left in reversed(range(_ATTEMPTS)):
            taken = step(placement, sent, reply, rules)
            after = placement.state.calls if placement.replaces and attempts_left else None
            if self.store.put(taken.state, filing_keys(taken.state), after=after):
                break
            placement = self._place(call, rules)
        return taken

    def _place(self, call: Answered, rules: Rules) -> Placement:
        sent, name = call.sent, call.name
        prompt, new_id = sent.prompt, self._random.getrandbits(64)
        namesake = self.store.newest(name_key(name)) if name else None
        namesakes = namesake.namesakes if namesake else 0

        def continuing(state: SessionState, *, grown: bool) -> Placement | None:
            if namesakes > state.namesakes:
                state = replace(state, namesakes=namesakes)
            newest = self.store.newest(state.session.key, unless=state.branch) or state
            return follow(state, newest, sent, rules, new_id, grown=grown)

        state = self._finder.find(prompt, name)
        if state and only_shares_examples(self.store, state, prompt):
            state = None
        if state and (placement := continuing(state, grown=False)):
            return placement
        lookalikes = find_lookalikes(self.store, prompt, name)
        kept, transcript = lookalikes.growth
        if transcript and (placement := continuing(transcript, grown=True)):
            state = replace(placement.state, likeness_keys=lookalikes.keys, kept=kept)
            return replace(placement, state=state)
        return begin(sent, name, namesakes, lookalikes, rules, new_id)

    def _file_previous_turn(self, call: Answered, unfinished: Iterable[Answered]) -> bool:
        for other in islice(unfinished, _MOST_UNFINISHED):
            sent, key = other.sent, _call_key(other.sent)
            if not self._early_turns.get(key) and _is_answered_in(other, call.sent.prompt):
                rules = self._rules(sent.prompt.model, None)
                placement = self._place(other, rules)
                state = step(placement, sent, other.reply, rules).state
                self._early.put(key, placement, 4 * len(sent.prompt.rows) + 3 * sent.prompt.size)
                self._early_turns.put(key, (state.session.id, state.turn), len(state.session.id))
                return self.store.put(state, filing_keys(state))
        return False


def _call_key(sent: Sent) -> tuple[float | None, int]:
    return sent.started, sent.prompt.size


def _may_have_skipped(placement: Placement, prompt: Prompt) -> bool:
    """Whether a history is anything but the branch's latest call, its reply, and a new message."""
    if placement.unseen or not prompt.has_history:
        return bool(placement.unseen)
    if placement.earlier is None:
        return True
    old, start = placement.earlier.prompt, reply_start(prompt, prompt.open_end)
    if not 0 < shared_blocks(old, prompt) == start - prompt.opening:
        return True
    # Many users open with the same words, so a first turn is known by its reply.
    leads = set(placement.state.reply.leads)
    return not old.has_history and leads.isdisjoint(prompt.column("lead", start, prompt.open_end))


def _is_answered_in(other: Answered, later: Prompt) -> bool:
    """Whether a later history holds all of an unfinished call's, and then its reply."""
    prompt, said = other.sent.prompt, other.reply.lead.strip()
    reply = later.opening + length(prompt)
    if not (shared_blocks(prompt, later) == length(prompt) > 0 and reply < later.open_end):
        return False
    if prompt.has_history:
        return True
    # Many users open with the same words.
    if not (later.source and later.roles[reply] == ASSISTANT):
        return False
    if not (same_head(prompt, later) or differ_by_accident(prompt, later)):
        return False
    resent = later.source.block(reply).text().strip()
    return resent.startswith(said) or said.startswith(resent)
