"""Finds the line that a call belongs to by its history, never by its head: the head is what breaks.

Each line is filed under a few hashes of its latest call and reply. A new call looks up a fixed
number of hashes of its own, so the cost does not depend on how many lines are live.
"""

from collections import deque
from collections.abc import Iterable
from itertools import chain, islice
from typing import Final

from otel_prefixcache.engine.diff.blocks import (
    length,
    much_shorter,
    replies,
    reply_start,
    same_head,
)
from otel_prefixcache.engine.diff.changes import as_text
from otel_prefixcache.engine.diff.heads import differ_by_accident, heads_related, systems_related
from otel_prefixcache.engine.sessions.evidence import answer_in, carries_on, fit, recent_start
from otel_prefixcache.engine.sessions.keys import (
    head_key,
    name_key,
    prefix_key,
    root_key,
    scope_of,
    server_key,
)
from otel_prefixcache.engine.sessions.lines import Line, Lines
from otel_prefixcache.model.prompt import LEAD_CHARACTERS, Prompt, lead_of
from otel_prefixcache.model.reply import Reply

_SKIPPED_TURNS: Final = 8  # how many turns another worker may have taken in between
_MOST_ANCHORED: Final = 16  # lines weighed for one call
_RECENT_SUMMARIES: Final = 64
_SHORTEST_SUMMARY: Final = 20  # characters; a reply like "Done." turns up anywhere
_SUMMARY_BLOCKS: Final = 3  # a summary is sought in this many opening blocks,
_SUMMARY_CHARACTERS: Final = 2000  # and this far into each


class Finder:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._summaries: deque[str] = deque(maxlen=_RECENT_SUMMARIES)

    def note_reply(self, reply: Reply) -> None:
        """A reply in prose to a history may be its summary, and come back as an opener."""
        if len(reply.lead) >= _SHORTEST_SUMMARY and not reply.call_id:
            self._summaries.append(reply.lead.strip()[: 2 * LEAD_CHARACTERS])

    def find(self, prompt: Prompt, name: str | None, scope: int) -> Line | None:
        if prompt.server_side:
            envelope = prompt.envelope
            return self._lines.newest(server_key(envelope.conversation or envelope.continues))
        if prompt.has_history:
            line = self._extended(prompt, scope) or self._best_relative(prompt, scope)
        else:
            line = self._appended(prompt, scope)
        if not line and name:
            line = self._by_name(prompt, name)
        return line or self._summarised(prompt, scope)

    def _extended(self, prompt: Prompt, scope: int) -> Line | None:
        """The usual case: a line whose latest call is all that precedes the last reply."""
        start = reply_start(prompt, prompt.open_end)
        found = self._lines.find(prefix_key(prompt, start, scope))
        if len(found) == 1 and start > prompt.first_reply:
            return found[0]
        leads = set(prompt.column("lead", start, prompt.open_end))
        if any(self._lines.newest(lead ^ scope) for lead in leads):
            found = [line for line in found if not line.leads or leads.intersection(line.leads)]
        return _best([line for line in found if same_head(line.latest.prompt, prompt)], prompt)

    def _appended(self, prompt: Prompt, scope: int) -> Line | None:
        """A line that grows by one block a turn and never resends a reply."""
        if length(prompt) < 2:
            return None
        line = self._lines.newest(prefix_key(prompt, prompt.end - 1, scope))
        if line is None or length(line.latest.prompt) != length(prompt) - 1:
            return None
        return line if differ_by_accident(line.latest.prompt, prompt) else None

    def _best_relative(self, prompt: Prompt, scope: int) -> Line | None:
        """Any other line that this call continues, rewinds or rewrites."""
        stops = [prompt.end, *chain(*islice(replies(prompt), _SKIPPED_TURNS))]
        keys = [*(prefix_key(prompt, stop, scope) for stop in stops), root_key(prompt, scope)]
        by_prefix = _distinct(self._lines.find_each(keys))
        candidates = [line for line in by_prefix if _shares_more_than_opener(line, prompt)]
        if not candidates and len(by_prefix) == 1 and self._lost_its_first_turn(prompt):
            return by_prefix[0]
        anchored = self._anchored(prompt, scope)
        if not (candidates or anchored):
            # A first turn whose only message has changed is known by its head alone.
            anchored = [line for line in self._lines.find(head_key(prompt), 4) if line.turn == 1]
        candidates += [
            line
            for line in anchored
            if line not in by_prefix and self._carries_on(line, prompt, scope)
        ]
        return _best(candidates, prompt)

    def _lost_its_first_turn(self, prompt: Prompt) -> bool:
        """A second turn under a head that no first turn had: its own first turn had another."""
        second_turn = reply_start(prompt, prompt.open_end) == prompt.first_reply
        return second_turn and not self._lines.newest(head_key(prompt))

    def _anchored(self, prompt: Prompt, scope: int) -> list[Line]:
        """Lines whose last blocks or reply are among this prompt's last, rarest match first."""
        start = recent_start(prompt)
        anchors = chain(*(prompt.column(name, start) for name in ("lead", "identity", "digest")))
        matches = sorted(self._lines.find_each(map(scope.__xor__, set(anchors))), key=len)
        return _distinct(matches)[:_MOST_ANCHORED]

    def _carries_on(self, line: Line, prompt: Prompt, scope: int) -> bool:
        if scope_of(line.name) != scope:
            return False
        answer = answer_in(line, prompt)
        stock = answer is not None and len(self._lines.find(prompt.row(answer).lead ^ scope, 2)) > 1
        return carries_on(line, prompt, answer, stock=stock)

    def _by_name(self, prompt: Prompt, name: str) -> Line | None:
        """In a named session the same head is enough, except for one-shot calls and sub-agents."""
        with_head = self._lines.find(name_key(name, head_key(prompt)), 2)
        if not with_head:
            return None
        line, *siblings = with_head
        old = line.latest.prompt
        if old.digests == prompt.digests:
            return line
        # A first call with replies in it may be a one-shot call with worked examples.
        is_conversation = line.turn > 1 or not old.has_history
        goes_on = prompt.has_history and is_conversation and length(prompt) >= length(old)
        if much_shorter(old, prompt) or (goes_on and not siblings):
            # A sub-agent's head comes back as another sub-agent more often than as a compaction.
            return None if self._is_sub_agent(line, name) else line
        return None

    def _is_sub_agent(self, line: Line, name: str) -> bool:
        return any(
            other.session.ordinal < line.session.ordinal
            and not other.one_shot
            and head_key(other.latest.prompt) != head_key(line.latest.prompt)
            for other in self._lines.find(name_key(name))
        )

    def _summarised(self, prompt: Prompt, scope: int) -> Line | None:
        """A recent reply that has become the opener shows a compaction."""
        if not (self._summaries and prompt.source):
            return None
        for index in range(prompt.opening, min(prompt.end, prompt.opening + _SUMMARY_BLOCKS)):
            text = as_text(prompt.source.block(index).value)[:_SUMMARY_CHARACTERS]
            for summary in reversed(self._summaries):
                line = self._lines.newest(lead_of(summary) ^ scope) if summary in text else None
                if line and much_shorter(line.latest.prompt, prompt) and _same_agent(line, prompt):
                    return line
        return None


def _same_agent(line: Line, prompt: Prompt) -> bool:
    """Under another head, a reply that comes back was handed to another agent."""
    return head_key(prompt) in line.keys or systems_related(line.latest.prompt, prompt)


def _shares_more_than_opener(line: Line, prompt: Prompt) -> bool:
    """Different agents can be given the same first message."""
    old = line.latest.prompt
    if old.has_history or line.name:
        return True
    return answer_in(line, prompt) is not None or heads_related(old, prompt)


def _distinct(groups: Iterable[list[Line]]) -> list[Line]:
    return list(dict.fromkeys(chain.from_iterable(groups)))


def _best(lines: list[Line], prompt: Prompt) -> Line | None:
    if len(lines) == 1:
        return lines[0]
    return max(lines, key=lambda line: fit(line, prompt), default=None)
