"""Names what happened to a conversation at the block where a later prompt parts from it."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import as_miss, describe, much_shorter
from otel_prefixcache.engine.diff.changes import as_text
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.prompt import ASSISTANT, COMPACTION, THINKING, USER, Prompt

_SUMMARY_SIZE: Final = 250  # anything shorter that replaces messages is a notice, unless it says so
_SIMILAR: Final = 0.5  # the most of a block that an edit can touch and leave it recognisable
_MOST_REPEATS: Final = 64  # of one block, that are tried as the place where two prompts meet again


def conversation_change(earlier: Prompt, later: Prompt, shared: int, stable: int) -> Break:
    """`earlier` differs from block `shared` on, and its volatile tail begins at `stable`."""
    splice = _Splice(earlier, later, shared, stable)
    if splice.is_compaction():
        return as_miss("compaction", "history", describe(*splice.blocks, "removed"))
    if splice.is_trim():
        return as_miss("history_trimmed", "history", describe(*splice.blocks, "removed"))
    difference = describe(*splice.blocks, splice.change())
    if shared < earlier.first_reply:
        return as_miss("context_changed", "context", difference)
    return as_miss("history_rewritten", "history", difference)


class _Splice:
    """`dropped` blocks of the earlier prompt, from `at`, gave way to `inserted`, from `there`."""

    def __init__(self, earlier: Prompt, later: Prompt, at: int, stable: int) -> None:
        there = at + later.opening - earlier.opening
        old, new = earlier.column("identity", at, stable), later.column("identity", there)
        self.earlier, self.later, self.at, self.there = earlier, later, at, there
        self.blocks = earlier, at, later, there
        self.dropped, self.inserted = _realign(old, new)
        moved = old[0] in new[1 : len(old)] and old[0] != new[0]
        self.swapped = moved and sorted(old) == sorted(new[: len(old)])

    def is_compaction(self) -> bool:
        if COMPACTION in self.later.column("form", self.there, self.there + self.inserted):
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
        source = self.later.source
        return source is not None and "summar" in as_text(source.block(self.there).value).lower()

    def _is_an_edit(self) -> bool:
        return describe(*self.blocks).changed_share <= _SIMILAR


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
    nearest = None
    for inserted, identity in enumerate(new):
        matches = positions.get(identity, [])
        unique = len(matches) == 1
        if not unique:
            # Short messages repeat. The right one leaves room for all that followed it.
            earliest = len(old) - (len(new) - inserted)
            matches = [position for position in matches if position >= earliest]
        for dropped in matches[:_MOST_REPEATS]:
            next_matches = old[dropped + 1 : dropped + 2] in ([], new[inserted + 1 : inserted + 2])
            if next_matches:
                return nearest if nearest and _in_place(old, new, *nearest) else (dropped, inserted)
            if unique:
                return dropped, inserted
            nearest = nearest or (dropped, inserted)
    return nearest or (len(old), len(new))
