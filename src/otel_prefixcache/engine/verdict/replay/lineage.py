"""Which earlier call each call is best told as a change to."""

from collections import deque
from typing import Final, NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.blocks import question, reply_start, same_head
from otel_prefixcache.engine.diff.heads import differ_by_accident, heads_related
from otel_prefixcache.engine.verdict.expectation import BYTES_PER_TOKEN
from otel_prefixcache.engine.verdict.replay.calls import Call
from otel_prefixcache.engine.verdict.replay.values import Texts
from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.prompt import (
    ASSISTANT,
    CALL,
    DIGEST_BYTES,
    ROW,
    ROW_BYTES,
    TEXT,
    Prompt,
    assemble,
    column,
)
from otel_prefixcache.model.state import Sent
from otel_prefixcache.model.turn import Verdict

_MEMORY: Final = 96 << 20
_BRANCHES: Final = 4  # of a session's latest calls, any may be the one that a call goes on from
_RECENT: Final = 16  # calls, and agents, that are looked at for a call of a new session
_LAST_BLOCKS: Final = 3


class Earlier(NamedTuple):
    call: Call
    sent: Sent
    agent: list[Call]  # the calls of sessions that open alike, which share code and a cache
    texts: Texts


class Lineage:
    def __init__(self) -> None:
        self._kept: BoundedMap[int, Earlier] = BoundedMap(_MEMORY)
        self._sessions: dict[str, list[int]] = {}
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._openers: dict[int, int] = {}  # each agent's latest first turn, the latest last
        self._by_head: dict[int, int] = {}

    def earlier_turn(self, verdict: Verdict, prompt: Prompt) -> Earlier | None:
        own = self._sessions.get(verdict.session_id)
        # A fork becomes a session of its own, and so may a turn in which too much has changed.
        indexes = own or (self._recent if prompt.has_history or verdict.basis == "turn" else ())
        candidates = [each for index in reversed(indexes) if (each := self._kept.get(index))]
        if not own and verdict.basis != "turn":
            candidates = [each for each in candidates if _is_answered_in(each.sent.prompt, prompt)]
        if len(candidates) < 2 or prompt.server_side:
            return next(iter(candidates), None)
        return max(candidates, key=lambda each: _fit(each.sent.prompt, prompt))

    def like(self, verdict: Verdict, prompt: Prompt) -> Earlier | None:
        """A recent first turn of the same agent."""
        indexes = [self._by_head.get(_head(prompt), -1), *reversed(self._openers.values())]
        candidates = [each for index in indexes if (each := self._kept.get(index))]
        for each in candidates:
            if same_head(each.sent.prompt, prompt) or differ_by_accident(each.sent.prompt, prompt):
                return self._kept.get(self._openers.get(id(each.agent), -1)) or each
        related = (each for each in candidates if heads_related(each.sent.prompt, prompt))
        return next(related, None) if verdict.basis == "head" and verdict.miss else None

    def add(self, session_id: str, taken: Earlier, *, new_texts: bool) -> None:
        call, sent, agent, texts = taken
        prompt = sent.prompt
        if call.continues:
            taken = taken._replace(sent=replace(sent, prompt=replace(prompt, source=None)))
        else:
            self._by_head[_head(prompt)] = call.index
            self._openers.pop(id(agent), None)
            self._openers[id(agent)] = call.index
            if len(self._openers) > _RECENT:
                del self._openers[next(iter(self._openers))]
        text = 0 if call.continues else 3 * prompt.size
        text += sum(map(len, texts.values())) if new_texts else 0
        self._kept.put(call.index, taken, 2 * len(prompt.rows) + prompt.envelope.weight + text)
        own = self._sessions.get(session_id, [])
        self._sessions[session_id] = [*own[1 - _BRANCHES :], call.index]
        self._recent.append(call.index)


def _fit(earlier: Prompt, later: Prompt) -> tuple[int, int]:
    """How late the earlier prompt's last reply stands in the later one, and how much of its end."""
    names = column(later.rows, "identity").tobytes()
    own = column(earlier.rows, "identity")
    reply = own[earlier.open_end - 1 : earlier.open_end].tobytes()
    before_answer = reply_start(later, later.open_end) * DIGEST_BYTES
    last = own[-_LAST_BLOCKS:]
    return (
        names.rfind(reply, 0, before_answer) if earlier.has_history else -1,
        sum(last[i : i + 1].tobytes() in names for i in range(len(last))),
    )


def _is_answered_in(earlier: Prompt, later: Prompt) -> bool:
    """Whether the later prompt's last reply follows the earlier one's last question or call."""
    asked = reply_start(later, later.open_end)
    known = later.column("identity", max(later.opening, asked - _LAST_BLOCKS), asked)
    if earlier.has_history and (reply := earlier.row(earlier.open_end - 1)).form == CALL:
        return reply.identity in known
    return earlier.open_end < earlier.end and earlier.row(question(earlier)).identity in known


def _head(prompt: Prompt) -> int:
    return xxh3_64_intdigest(prompt.digests_of(0, prompt.opening))


def with_history(prompt: Prompt, earlier: Sent, index: int) -> Prompt:
    """The prompt as the server builds it, when the request only adds to a history held there."""
    old, envelope = earlier.prompt, prompt.envelope
    size = BYTES_PER_TOKEN * ((earlier.usage and earlier.usage.output) or 1)
    reply = ROW.pack(index, index, index, 0, size, size, ASSISTANT, TEXT, 0, 0)
    added = prompt.rows[prompt.opening * ROW_BYTES :]
    if envelope.inherits_head:
        envelope = old.envelope
    held = old.rows[len(old.envelope.rows) :]
    rows = envelope.rows + held + reply + added
    envelope = replace(envelope, continues=None, conversation=None)
    whole = sum(column(rows, "size"))
    return assemble(envelope, prompt.route, rows, whole - envelope.size, None)
