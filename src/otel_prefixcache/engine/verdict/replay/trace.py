"""Keeps of each call of a run what its replay needs."""

import re
from typing import Final

from otel_prefixcache.engine.diff.blocks import count_replies, slight_edit
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.comparison import compare_prompts
from otel_prefixcache.engine.verdict.expectation import tokens_before, tolerance, writes_at_markers
from otel_prefixcache.engine.verdict.replay import signs
from otel_prefixcache.engine.verdict.replay.calls import Call, Edit, Sign
from otel_prefixcache.engine.verdict.replay.edits import Splice, splices
from otel_prefixcache.engine.verdict.replay.faults import MARKER_FAULTS
from otel_prefixcache.engine.verdict.replay.hidden import hidden_breaks
from otel_prefixcache.engine.verdict.replay.lineage import Earlier, Lineage, with_history
from otel_prefixcache.engine.verdict.replay.values import Texts, further_values, opening_texts
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.prompt import ROW_BYTES, Prompt
from otel_prefixcache.model.state import Sent
from otel_prefixcache.model.turn import Turn, Verdict

MEMORY: Final = 256 << 20
_CALL_BYTES, _EDIT_BYTES = 1000, 200
_MARK: Final = re.compile(rb"[^\0]")


class Trace:
    """Past `memory` bytes it forgets everything, since part of a run would mislead."""

    def __init__(self, rules: RuleBook, memory: int = MEMORY) -> None:
        self.agents: list[list[Call]] = []
        self.overflowed = False
        self._rules = rules
        self._room = memory
        self._lineage = Lineage()

    def add(self, index: int, turn: Turn, prompt: Prompt, exchange: Exchange) -> None:
        verdict, reply = turn.verdict, turn.reply
        if verdict is None or self.overflowed:
            return
        earlier = self._lineage.earlier_turn(verdict, prompt)
        continues = earlier is not None
        if earlier and prompt.server_side:
            prompt = with_history(prompt, earlier.sent, index)
        earlier = earlier or self._lineage.like(verdict, prompt)
        usage = reply.first_pass or reply.usage
        answered = exchange.first_token or exchange.answered or exchange.ended
        sent = Sent(
            prompt=prompt,
            usage=usage,
            started=turn.started,
            answered=answered,
            lifetime=reply.lifetime,
        )
        rules = self._rules.rules(prompt.model, reply.model)
        call = Call(
            index=index,
            parent=earlier and earlier.call,
            continues=continues,
            traits=prompt.envelope.traits,
            model=turn.model,
            rules=rules,
            usage=usage,
            started=turn.started,
            answered=answered,
            frame=signs.frame_of(prompt),
            tools=_rows(prompt, 0, prompt.envelope.tool_count),
            edits=[],
            size=prompt.size,
            replies=count_replies(prompt),
            at_markers=writes_at_markers(sent, rules),
            implicit=rules.markers == "implicit" and not prompt.envelope.explicit_only,
            lifetime=prompt.envelope.lifetime,
            marks=[(mark.end(), mark[0][0]) for mark in _MARK.finditer(prompt.marks)],
            breaks=(verdict.miss, *verdict.also) if verdict.miss else (),
        )
        if usage and verdict.missed:
            call.reusable = (usage.cache_read or 0) + verdict.missed
        known = earlier.texts if earlier else {}
        texts = opening_texts(prompt, known)
        if earlier:
            _relate(call, sent, texts, earlier, verdict)
        else:
            call.edits = [Edit(0, 0, prompt.rows[len(call.tools) :], None)]
            self.agents.append([])
        agent = earlier.agent if earlier else self.agents[-1]
        agent.append(call)
        taken = Earlier(call, sent, agent, texts)
        self._lineage.add(verdict.session_id, taken, new_texts=texts is not known)
        self._spend(call)

    def _spend(self, call: Call) -> None:
        parent = call.parent
        if parent and parent.frame == call.frame:
            call.frame = parent.frame
        if parent and parent.tools == call.tools:
            call.tools = parent.tools
        else:
            self._room -= len(call.tools)
        self._room -= _CALL_BYTES + sum(_EDIT_BYTES + len(edit.rows) for edit in call.edits)
        if self._room < 0:
            self.agents, self._lineage, self.overflowed = [], Lineage(), True


def _rows(prompt: Prompt, start: int, stop: int) -> bytes:
    return prompt.rows[start * ROW_BYTES : stop * ROW_BYTES]


def _relate(call: Call, sent: Sent, texts: Texts, earlier: Earlier, verdict: Verdict) -> None:
    """Tell the call as edits to its parent, and find what its reported breaks hide."""
    old, new, parent = earlier.sent.prompt, sent.prompt, earlier.call
    tools = old.envelope.tool_count
    in_system, _ = splices(
        old, range(tools, old.opening), new, range(new.envelope.tool_count, new.opening)
    )
    if call.continues:
        parent.goes_on = True
        stable = compare_prompts(old, new).stable
        in_messages, kept = splices(
            old, range(old.opening, stable), new, range(new.opening, new.end), open_ended=True
        )
    else:
        in_messages, stable, kept = _shared_opening(old, new, call)
    forms = old.forms()
    changes = [
        (splice, signs.sign_of(old, forms, splice, in_system=system))
        for system, found in ((True, in_system), (False, in_messages))
        for splice in found
    ]
    compacted = any(each.cause == "compaction" for each in call.breaks)
    held = changes[: len(in_system)] if compacted else changes
    call.edits = [
        Edit(stable - tools, old.end - stable, _rows(new, kept, new.end), None),
        *(
            Edit(
                at - tools,
                dropped,
                _rows(new, there, there + inserted),
                None if compacted and sign[0] != "system" else sign,
            )
            for (at, dropped, there, inserted), sign in reversed(_joined(changes))
        ),
    ]
    if call.continues or (call.breaks and not parent.volatile):
        grew = _reuses_part_of(stable, earlier.sent, sent, call)
        call.volatile = parent.volatile = 0 if compacted else max(0, old.end - stable - grew)
    if not call.breaks:
        return
    call.signs = (
        *signs.setting_signs(parent.frame, call.frame, call.breaks),
        *signs.tool_signs(old, new, call.breaks),
        *signs.block_signs(held, call.breaks),
    )
    edits = {each.at: each for each in call.breaks if each.offset is not None}
    call.edited = {}
    for splice, sign in changes:
        if splice.in_place and (first := edits.get(splice.at)):
            digest = new.row(splice.there).digest
            before, after = earlier.texts.get(old.row(splice.at).digest), texts.get(digest)
            further = []
            if before and after:
                further = further_values(first, before, after, continues=call.continues)
            call.edited[digest] = [first, *further]
            call.values += tuple(further)
            call.signs += tuple((sign, each, True) for each in further)
    if call.reusable and verdict.basis != "request":
        known = {each.cause for each in call.breaks}
        known.update(MARKER_FAULTS if known.intersection(MARKER_FAULTS) else ())
        hidden = hidden_breaks(earlier.sent, sent, stable, kept, call.reusable, call.rules)
        call.hidden = tuple(each for each in hidden if each.cause not in known)


def _reuses_part_of(block: int, earlier: Sent, later: Sent, call: Call) -> bool:
    """Whether a transcript grew inside this block, which is then no volatile tail."""
    if not (call.continues and call.reusable):
        return False
    ahead = tokens_before(earlier, block, later)
    return call.reusable - ahead.count > tolerance(ahead, call.rules)


def _joined(changes: list[tuple[Splice, Sign]]) -> list[tuple[Splice, Sign]]:
    """A bug that edits every old message takes one edit, with the blocks in between."""
    joined: list[tuple[Splice, Sign]] = []
    for splice, sign in changes:
        if joined and joined[-1][1] == sign and splice.in_place and sign[0] == "history":
            at, _, there, _ = joined.pop()[0]
            length = splice.at + 1 - at
            splice = Splice(at, length, there, length)
        joined.append((splice, sign))
    return joined


def _shared_opening(old: Prompt, new: Prompt, call: Call) -> tuple[list[Splice], int, int]:
    """Two first turns run alike up to the first block that differs on purpose."""
    shift, edited = new.opening - old.opening, []
    named = {each.at for each in call.breaks if each.cause == "context_changed"}
    at = old.opening
    while at < min(old.end, new.end - shift):
        if old.digests_of(at, at + 1) != new.digests_of(at + shift, at + shift + 1):
            accident = at + 1 < old.end and slight_edit(old, at, new, at + shift) in MECHANICAL
            if not (accident or at in named):
                break
            edited.append(Splice(at, 1, at + shift, 1))
        at += 1
    return edited, at, at + shift
