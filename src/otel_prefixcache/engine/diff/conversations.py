"""Names what happened to a conversation wherever a later prompt parts from it."""

import re
from bisect import bisect_left
from functools import cached_property
from typing import Final

from otel_prefixcache.engine.diff.blocks import as_break, describe, length, much_shorter
from otel_prefixcache.engine.diff.changes import MECHANICAL, Difference, common_prefix
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.prompt import (
    ASSISTANT,
    COMPACTION,
    DIGEST_BYTES,
    TEXT,
    THINKING,
    USER,
    Prompt,
)

_SAYS_SUMMARY: Final = re.compile(
    r"(?<!not a )summar|compact|recap|so far|(?:earlier|previous).{0,12} (?:chat|conversation)",
    re.IGNORECASE,
)
_TITLE: Final = 300  # characters in which a summary says that it is one
_MOST_SPLICES: Final = 4
_SUMMARY_SIZE: Final = 250  # anything shorter that replaces messages is a notice, unless it says so
_SIMILAR: Final = 0.5  # the most of a block that an edit can touch and leave it recognisable
_MOST_TRIES: Final = 500  # places that are tried as the one where two prompts meet again


def conversation_breaks(earlier: Prompt, later: Prompt, shared: int, stable: int) -> list[Break]:
    """`earlier` differs from block `shared` on, and its volatile tail begins at `stable`.

    One bug often shows in many messages, so only the first break of each kind is kept.
    """
    at, there = shared, shared + later.opening - earlier.opening
    found: dict[tuple[str, Change | None], Break] = {}
    for _ in range(_MOST_SPLICES):
        if at >= stable:
            break
        if found and there < later.end and _same_block(earlier, at, later, there):
            dropped = inserted = 1  # it only became, or ceased to be, the first of its message
        else:
            splice = _Splice(earlier, at, later, there, stable)
            each, dropped, inserted = splice.resolve()
            found.setdefault((each.cause, each.change), each)
        at, there = at + dropped, there + inserted
        old, new = earlier.digests_of(at, stable), later.digests_of(there, later.end)
        same = common_prefix(old, new) // DIGEST_BYTES
        at, there = at + same, there + same
    return list(found.values())


def alignment(earlier: Prompt, at: int, later: Prompt, there: int) -> str:
    """The column by which blocks are known again: their identity, unless ids are made anew."""
    if there >= later.end:
        return "identity"
    old, new = earlier.row(at), later.row(there)
    return "content" if old.content == new.content and old.identity != new.identity else "identity"


def _same_block(earlier: Prompt, at: int, later: Prompt, there: int) -> bool:
    old, new = earlier.row(at), later.row(there)
    return (old.content, old.identity) == (new.content, new.identity)


def says_summary(prompt: Prompt, index: int) -> bool:
    source = prompt.source
    return source is not None and bool(_SAYS_SUMMARY.search(source.block(index).text(), 0, _TITLE))


class _Splice:
    """`dropped` blocks of the earlier prompt, from `at`, gave way to `inserted`, from `there`."""

    def __init__(self, earlier: Prompt, at: int, later: Prompt, there: int, stable: int) -> None:
        by = alignment(earlier, at, later, there)
        old, new = earlier.column(by, at, stable), later.column(by, there)
        self.earlier, self.later, self.at, self.there = earlier, later, at, there
        self.blocks, self.rest = (earlier, at, later, there), (len(old), len(new))
        self.dropped, self.inserted = _realign(old, new)
        moved = old[0] in new[1 : len(old)] and old[0] != new[0]
        self.swapped = moved and sorted(old) == sorted(new[: len(old)])

    def resolve(self) -> tuple[Break, int, int]:
        """The break, and how many blocks of each prompt it accounts for."""
        if self.is_compaction():
            gone = describe(*self.blocks, "removed")
            return as_break("compaction", "history", gone, self.at), *self.rest
        if self.is_trim():
            gone = describe(*self.blocks, "removed")
            return (
                as_break("history_trimmed", "history", gone, self.at),
                self.dropped,
                self.inserted,
            )
        change = self.change()
        difference = describe(*self.blocks, change) if change else self.edit
        if self.at < self.earlier.first_reply:
            found = as_break("context_changed", "context", difference, self.at)
        else:
            found = as_break("history_rewritten", "history", difference, self.at)
        if self.swapped:
            return found, *self.rest
        # An edited block may be followed at once by another change, such as a trim.
        alone = change is None and self._is_an_edit()
        return (found, 1, 1) if alone else (found, self.dropped, self.inserted)

    @cached_property
    def edit(self) -> Difference:
        return describe(*self.blocks)

    def is_compaction(self) -> bool:
        if COMPACTION in self.later.forms()[self.there : self.there + self.inserted]:
            return True
        if self.dropped and self.inserted and self._replaces_a_summary():
            return True
        if not (self.inserted and self._drops_a_reply()):
            return False
        return much_shorter(self.earlier, self.later) or self._inserts_a_summary()

    def is_trim(self) -> bool:
        earlier, stop = self.earlier, self.at + self.dropped
        if not self._drops_a_reply():
            opener_gone = stop == earlier.first_reply < earlier.end and earlier.row(self.at).span
            return bool(opener_gone) and not self.inserted
        # Replies that open with the same words part in mid-message.
        whole_messages = (
            stop == earlier.end or earlier.row(stop).span or USER in earlier.roles[self.at : stop]
        )
        shrank = bool(whole_messages) and self.dropped > max(self.inserted, 1)
        return shrank and not self.swapped and not (self.inserted and self._is_an_edit())

    def change(self) -> Change | None:
        """None if a block was edited where it stands."""
        if self.swapped:
            return "reordered"
        if bool(self.dropped) == bool(self.inserted):
            return None
        return "removed" if self.dropped else "added"

    def _drops_a_reply(self) -> bool:
        start, stop = self.at, self.at + self.dropped
        only_thinking = set(self.earlier.column("form", start, stop)) == {THINKING}
        return ASSISTANT in self.earlier.roles[start:stop] and not only_thinking

    def _inserts_a_summary(self) -> bool:
        size = self.later.size_of(self.there, self.there + self.inserted)
        replaced = self.earlier.size_of(self.at, self.at + self.dropped)
        if self.dropped <= self.inserted + 1 or size >= replaced:
            return False
        if size >= _SUMMARY_SIZE:
            return not self._is_an_edit()
        return says_summary(self.later, self.there)

    def _replaces_a_summary(self) -> bool:
        """From the second compaction on, the history may be no shorter than it was."""
        earlier, later = self.earlier, self.later
        if length(later) > length(earlier) or self.at > earlier.first_reply:
            return False
        if not (earlier.has_history and earlier.row(self.at).form == TEXT):
            return False
        both = says_summary(earlier, self.at) and says_summary(later, self.there)
        return both and self.edit.change not in MECHANICAL

    def _is_an_edit(self) -> bool:
        return self.edit.changed_share <= _SIMILAR


def _in_place(old: list[int], new: list[int], dropped: int, inserted: int) -> bool:
    """Whether this small an edit leaves the last old block where it belongs."""
    last = len(old) - 1 - dropped + inserted
    return dropped + inserted <= 2 and new[last : last + 1] == old[-1:]


def _realign(old: list[int], new: list[int]) -> tuple[int, int]:
    """How many blocks to skip on each side before the two run together again."""
    if new and old[0] == new[0]:
        return 1, 1  # the same call or result, edited
    if new and old.count(new[0]) == 1:
        return old.index(new[0]), 0
    positions: dict[int, list[int]] = {}
    for position, identity in enumerate(old):
        positions.setdefault(identity, []).append(position)
    nearest, tries = None, 0
    for inserted, identity in enumerate(new):
        matches = positions.get(identity, [])
        if len(matches) == 1:
            found = matches[0], inserted
            runs_on = _runs_on(old, new, *found)
            return nearest if runs_on and nearest and _in_place(old, new, *nearest) else found
        # Short messages repeat. The right one leaves room for all that followed it.
        first = bisect_left(matches, len(old) - (len(new) - inserted))
        for dropped in matches[first : first + _MOST_TRIES - tries]:
            if _runs_on(old, new, dropped, inserted):
                return nearest if nearest and _in_place(old, new, *nearest) else (dropped, inserted)
            nearest, tries = nearest or (dropped, inserted), tries + 1
        if tries >= _MOST_TRIES:
            break
    return _on_diagonal(old, new) or nearest or (len(old), len(new))


def _runs_on(old: list[int], new: list[int], dropped: int, inserted: int) -> bool:
    """Whether the blocks after these two are the same too."""
    return old[dropped + 1 : dropped + 2] in ([], new[inserted + 1 : inserted + 2])


def _on_diagonal(old: list[int], new: list[int]) -> tuple[int, int] | None:
    """With no better place to meet, a block whose neighbour stayed was edited where it stands."""
    return (1, 1) if len(old) > 1 and old[1:2] == new[1:2] else None
