"""Finds the line that a call belongs to by its history, never by its head: the head is what breaks.

Each line is filed under a few hashes of its latest call and reply. A new call looks up a fixed
number of hashes of its own, so the cost does not depend on how many lines are live.
"""

from collections import deque
from collections.abc import Iterator
from typing import Final

from xxhash import xxh3_64_intdigest

from otel_prefixcache.analysis.changes import MECHANICAL, as_text, common_prefix
from otel_prefixcache.analysis.comparison import describe, much_shorter
from otel_prefixcache.analysis.first_calls import slight_edit
from otel_prefixcache.analysis.lines import Line, Lines
from otel_prefixcache.prompt import (
    ASSISTANT,
    CALL,
    COMPACTION,
    DIGEST_BYTES,
    LEAD_CHARACTERS,
    Prompt,
    column,
    lead_of,
)
from otel_prefixcache.records import Reply

_SKIPPED_TURNS: Final = 8  # how many turns another worker may have taken in between
_ANCHOR_BLOCKS: Final = 24  # how far from a prompt's end its predecessor's last blocks are sought
_WIDEST_TURN: Final = 512  # blocks
_DISTINCTIVE_SIZE: Final = 80  # two blocks smaller than this together, like "ok" and "go on", recur
_RECENT_SUMMARIES: Final = 64
_ASSISTANTS: Final = bytes([ASSISTANT])
_ROOT, _NAMED, _SERVER, _SHAPE = range(1, 5)


def head_key(prompt: Prompt, blocks: int = 0) -> int:
    """Files a call under its model and exact head, and the first `blocks` of its conversation."""
    return xxh3_64_intdigest(prompt.digests_of(0, prompt.opening + blocks)) ^ hash(prompt.model)


def shape_keys(prompt: Prompt) -> list[int]:
    """Parts of a head, of which one is likely to hold still when another changes."""
    tools, opening = prompt.envelope.tool_count, prompt.opening
    parts = [sum(prompt.column("identity", 0, tools))]
    if opening > tools:
        parts += [prompt.row(tools).lead, prompt.row(opening - 1).identity]
    return [hash((_SHAPE, prompt.model, part)) for part in parts]


def name_key(name: str, head: int = 0) -> int:
    return hash((_NAMED, name, head))


def reply_leads(reply: Reply) -> tuple[int, ...]:
    return tuple([lead_of(text) for text in (reply.call_id, reply.lead) if text])


def _scope(name: str | None) -> int:
    return hash(name) & 0xFFFF_FFFF_FFFF if name else 0


def _prefix_key(prompt: Prompt, stop: int, scope: int) -> int:
    digests = prompt.digests[prompt.opening * DIGEST_BYTES : stop * DIGEST_BYTES]
    return xxh3_64_intdigest(digests, scope)


def _root_key(prompt: Prompt, scope: int) -> int:
    """The opener and the first reply, which a rewind of any depth keeps."""
    return _prefix_key(prompt, prompt.first_reply + 1, scope + _ROOT)


def _reply_start(prompt: Prompt, stop: int) -> int:
    """Where the run of assistant blocks that ends at `stop` begins."""
    return len(prompt.roles[:stop].rstrip(_ASSISTANTS))


def _replies(prompt: Prompt) -> Iterator[tuple[int, int]]:
    """Where each run of assistant blocks starts and stops, latest first."""
    stop = prompt.open_end
    while stop > prompt.opening:
        start = _reply_start(prompt, stop)
        yield start, stop
        stop = prompt.roles.rfind(ASSISTANT, 0, start) + 1


class Finder:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._summaries: deque[tuple[str, int]] = deque(maxlen=_RECENT_SUMMARIES)

    def keys(self, line: Line, prompt: Prompt, reply: Reply) -> set[int]:
        """What the line's next call may look it up by."""
        scope, end, open_end = _scope(line.name), prompt.end, prompt.open_end
        keys = {lead ^ scope for lead in line.leads}
        if prompt.api != "chat":
            keys.add(hash((_SERVER, prompt.envelope.conversation or reply.id)))
        if end == prompt.opening:
            return keys
        if prompt.server_side:
            keys.add(prompt.hashes(end - 1)[1] ^ scope)  # for a replay of the whole history
            return keys
        # The next call keeps all of this one, or all but a volatile tail.
        least = max(open_end, prompt.opening + 1)
        for stop in {end, end - 1, prompt.tail, least}:
            if stop >= least:
                keys.add(_prefix_key(prompt, stop, scope))
        # These find it again when older messages have changed.
        if open_end < end:
            digest, identity = prompt.hashes(open_end if prompt.has_history else _question(prompt))
            keys.update((identity ^ scope, digest ^ scope))
        if prompt.has_history:
            keys.update((prompt.hashes(open_end - 1)[1] ^ scope, _root_key(prompt, scope)))
            if len(reply.lead) >= LEAD_CHARACTERS and not reply.call_id:
                self._summaries.append((reply.lead.strip()[: 2 * LEAD_CHARACTERS], line.leads[-1]))
        return keys

    def find(self, prompt: Prompt, name: str | None) -> Line | None:
        if prompt.server_side:
            envelope = prompt.envelope
            found = self._lines.find(hash((_SERVER, envelope.conversation or envelope.continues)))
            return found[0] if found else None
        if prompt.has_history:
            scope = _scope(name)
            line = self._extended(prompt, scope) or self._best_relative(prompt, scope)
            if line:
                return line
        return (self._restarted(prompt, name) if name else None) or self._summarised(prompt, name)

    def _extended(self, prompt: Prompt, scope: int) -> Line | None:
        """The usual case: a line whose latest call is all that precedes the last reply."""
        start, stop = _reply_start(prompt, prompt.open_end), prompt.open_end
        found = self._lines.find(_prefix_key(prompt, start, scope))
        if len(found) == 1 and start > prompt.first_reply:
            return found[0]
        leads = set(prompt.column("lead", start, stop))
        if any(self._lines.find(lead ^ scope, 1) for lead in leads):
            found = [line for line in found if not line.leads or leads.intersection(line.leads)]
        head = prompt.digests_of(0, prompt.opening)
        exact = [line for line in found if line.latest.prompt.digests.startswith(head)]
        return max(exact, key=lambda line: _fit(line, prompt), default=None)

    def _best_relative(self, prompt: Prompt, scope: int) -> Line | None:
        """Any other line that this call continues, rewinds or rewrites."""
        by_prefix: dict[Line, None] = {}
        stops = [prompt.end]
        for run, _ in zip(_replies(prompt), range(_SKIPPED_TURNS), strict=False):
            stops += run
        for key in (
            *(_prefix_key(prompt, stop, scope) for stop in stops),
            _root_key(prompt, scope),
        ):
            by_prefix.update(dict.fromkeys(self._lines.find(key)))
        candidates = [line for line in by_prefix if _may_share_opener(line, prompt)]

        start = _recent(prompt)
        anchors = {a for name in ("lead", "identity", "digest") for a in prompt.column(name, start)}
        buckets = sorted(filter(None, (self._lines.find(a ^ scope) for a in anchors)), key=len)
        anchored = list(dict.fromkeys(line for bucket in buckets for line in bucket))[:16]
        if not (candidates or anchored):
            # A first turn whose only message has changed is known by its head alone.
            anchored = [line for line in self._lines.find(head_key(prompt), 4) if line.turn == 1]
        candidates += [
            line
            for line in anchored
            if _scope(line.name) == scope and line not in by_prefix and self._joins(line, prompt)
        ]
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        return max(candidates, key=lambda line: _fit(line, prompt))

    def _joins(self, line: Line, prompt: Prompt) -> bool:
        """Whether the end of the line's latest call, and its reply, carry on in this prompt."""
        old = line.latest.prompt
        if old.end == old.opening:
            return False
        identities = prompt.column("identity", prompt.opening, prompt.open_end)
        answer = _answer_in(line, prompt)
        if old.server_side:
            # A whole history again, as when a tool runner starts on the user's next message.
            return answer is not None and all(
                sent and sent.end and sent.row(sent.end - 1).identity in identities
                for sent in (line.whole, old)
            )
        if answer is not None and _is_new_call(old, prompt, answer):
            return old.has_history or _heads_related(old, prompt)
        # A stock reply, which other lines got too, does not tell them apart.
        stock = (
            answer is not None
            and len(self._lines.find(prompt.row(answer).lead ^ _scope(line.name), 2)) > 1
        )
        asked = old.open_end if old.has_history else _question(old)
        last = [old.row(i) for i in (old.open_end - 1, asked) if old.opening <= i < old.end]
        kept = [row for row in last if row.identity in identities]
        if old.has_history:
            if len(kept) + (answer is not None and not stock) < 2:
                return False
            repeats = last[-1].identity in old.column("identity", old.opening, old.open_end)
            if answer is None and repeats and identities[-1] == last[0].identity:
                return False  # the same examples, not a later turn
            if sum(row.size for row in kept) >= _DISTINCTIVE_SIZE or _shared(old, prompt) >= 4:
                return True
        elif not _heads_related(old, prompt):
            return False
        elif kept and answer is not None:
            return True
        opener = line.latest.prompt, old.opening, prompt, prompt.opening
        edit = slight_edit(*opener)
        if answer is None or stock:
            # Openers from one template differ by an id as well.
            return edit in MECHANICAL and (edit != "identifier" or not line.leads)
        # The opener may have carried a note that is sent only once.
        return edit is not None or describe(*opener).change in ("removed", "truncated")

    def _restarted(self, prompt: Prompt, name: str) -> Line | None:
        """In a named session: the first turn again, or a compaction under the same head."""
        for line in self._lines.find(name_key(name, head_key(prompt)), 1):
            old = line.latest.prompt
            if old.digests == prompt.digests:
                return line
            # A sub-agent's head comes back as another sub-agent more often than as a compaction.
            sub_agent = any(
                other.session.ordinal < line.session.ordinal
                and not other.one_shot
                and head_key(other.latest.prompt) != head_key(old)
                for other in self._lines.find(name_key(name))
            )
            if much_shorter(old, prompt) and not sub_agent:
                return line
        return None

    def _summarised(self, prompt: Prompt, name: str | None) -> Line | None:
        """A recent reply that has become the opener shows a compaction."""
        if not (self._summaries and prompt.source):
            return None
        stop = min(prompt.end, prompt.opening + 3)
        heads = None
        for index in range(prompt.opening, stop):
            text = as_text(prompt.source.block(index).value)[:2000]
            for lead, key in reversed(self._summaries):
                if lead not in text:
                    continue
                for line in self._lines.find(key ^ _scope(name), 1):
                    heads = heads or head_key(prompt)
                    old = line.latest.prompt
                    # Under another head, the reply was handed to another agent.
                    if much_shorter(old, prompt) and (
                        heads in line.keys or _heads_related(old, prompt, system_only=True)
                    ):
                        return line
        return None


def _question(prompt: Prompt) -> int:
    """A first turn's last block that its next turn is likely to repeat."""
    return max(
        prompt.opening, min(prompt.tail, prompt.end - 1) - (prompt.marked_end == prompt.tail)
    )


def _recent(prompt: Prompt) -> int:
    """Where to start looking for the predecessor's last blocks, however wide the last fan-out."""
    reply_start, _ = next(_replies(prompt), (prompt.end, prompt.end))
    start = min(prompt.end - _ANCHOR_BLOCKS, reply_start - _ANCHOR_BLOCKS // 2)
    return max(prompt.opening, start, prompt.end - _WIDEST_TURN)


def _answer_in(line: Line, prompt: Prompt) -> int | None:
    """The block of this prompt that repeats the line's latest reply."""
    leads = column(prompt.rows, "lead")
    for index in range(prompt.open_end - 1, _recent(prompt) - 1, -1):
        if leads[index] in line.leads and prompt.roles[index] == ASSISTANT:
            return index
    return None


def _is_new_call(old: Prompt, prompt: Prompt, index: int) -> bool:
    """Providers' call ids are long and random. Some servers count from zero in every session."""
    row = prompt.row(index)
    if (
        row.form not in (CALL, COMPACTION)
        or not prompt.source
        or row.identity in old.column("identity")
    ):
        return False
    call = prompt.source.block(index).value
    return len(call.get("call_id") or call.get("id") or "") >= 12


def _shared(old: Prompt, new: Prompt, name: str = "digest") -> int:
    return len(set(old.column(name, old.opening)) & set(new.column(name, new.opening)))


def _heads_related(old: Prompt, new: Prompt, *, system_only: bool = False) -> bool:
    old_start, new_start = (p.envelope.tool_count * system_only for p in (old, new))
    if old_start == old.opening or new_start == new.opening:
        return not system_only or (old_start == old.opening and new_start == new.opening)
    return any(
        set(old.column(name, old_start, old.opening))
        & set(new.column(name, new_start, new.opening))
        for name in ("identity", "lead")
    )


def _may_share_opener(line: Line, prompt: Prompt) -> bool:
    """Different agents can be given the same first message."""
    old = line.latest.prompt
    return old.has_history or _heads_related(old, prompt) or _answer_in(line, prompt) is not None


def _fit(line: Line, prompt: Prompt) -> tuple[int, bool, int, bool]:
    """Ranks lines: the more of one that a prompt holds, and the less it lacks, the better."""
    old = line.latest.prompt
    old_blocks, new_blocks = (p.digests_of(p.opening, p.end) for p in (old, prompt))
    prefix = common_prefix(old_blocks, new_blocks) // DIGEST_BYTES
    advances = prompt.open_end - prompt.opening > prefix
    extends = advances and prefix >= old.open_end - old.opening
    held = _shared(old, prompt) + _shared(old, prompt, "identity")
    answered = advances and _answer_in(line, prompt) is not None
    # A stream that was abandoned left no reply to know it by.
    held += 3 * (advances and not line.leads and prefix == old.end - old.opening)
    same_head = old.digests_of(0, old.opening) == prompt.digests_of(0, prompt.opening)
    # A line that this call extends outranks a twin that has merely got further.
    return held + 4 * extends + 4 * answered, same_head, prefix - (old.end - old.opening), extends
