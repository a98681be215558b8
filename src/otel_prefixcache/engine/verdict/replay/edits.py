"""A prompt as edits to the rows of an earlier one, so that a long session takes little room."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Final, NamedTuple

from otel_prefixcache.engine.diff.changes import common_prefix
from otel_prefixcache.engine.diff.conversations import alignment
from otel_prefixcache.model.prompt import DIGEST_BYTES, Prompt

_SAMPLES: Final = 8  # blocks that must be in place for a stretch to be taken as edited in place


class Splice(NamedTuple):
    """`dropped` blocks of the earlier prompt, from `at`, gave way to `inserted`, from `there`."""

    at: int
    dropped: int
    there: int
    inserted: int

    @property
    def in_place(self) -> bool:
        return self.dropped == self.inserted


def splices(
    earlier: Prompt, old: range, later: Prompt, new: range, *, open_ended: bool = False
) -> tuple[list[Splice], int]:
    """What turns the blocks `old` into `new`, and where in `new` they then end.

    With `open_ended`, whatever follows the last of the old blocks was appended, and is left out.
    """
    before = earlier.digests_of(old.start, old.stop)
    after = later.digests_of(new.start, new.stop)
    same = (
        len(before) if after.startswith(before) else common_prefix(before, after)
    ) // DIGEST_BYTES
    old, new = old[same:], new[same:]
    if not old and (open_ended or not new):
        return [], new.start
    if not old or not new:
        return [Splice(old.start, len(old), new.start, len(new))], new.stop

    by = alignment(earlier, old.start, later, new.start)
    names, new_names = (
        earlier.column(by, old.start, old.stop),
        later.column(by, new.start, new.stop),
    )
    if open_ended:
        new = new[: _kept(names, new_names)]
    before, after = before[same * DIGEST_BYTES :], later.digests_of(new.start, new.stop)
    ending = common_prefix(before[::-1], after[::-1]) // DIGEST_BYTES
    names, new_names = names[: len(old) - ending], new_names[: len(new) - ending]

    found: list[Splice] = []
    for at, dropped, there, inserted in _runs(names, new_names):
        found += _told_apart(
            earlier, later, Splice(old.start + at, dropped, new.start + there, inserted)
        )
    return found, new.stop


def _kept(old: list[int], new: list[int]) -> int:
    """How many of the new blocks stand for old ones. The last old ones may have been edited."""
    for back, name in enumerate(reversed(old[-_SAMPLES:])):
        if name in new:
            # Short messages repeat: prefer the one that has not moved, else the one nearest to it.
            place = len(old) - 1 - back
            ahead = new[: place + 1][::-1]
            found = len(ahead) - 1 - ahead.index(name) if name in ahead else new.index(name)
            return min(len(new), found + 1 + back)
    return min(len(old), len(new))


def _runs(old: list[int], new: list[int]) -> Iterator[Splice]:
    """Cuts both lists into stretches that correspond, whether or not they differ."""
    if len(old) == len(new) > _SAMPLES and 2 * sum(map(int.__eq__, old, new)) > len(old):
        yield Splice(0, len(old), 0, len(new))
        return
    for _, at, stop, there, end in SequenceMatcher(None, old, new).get_opcodes():
        yield Splice(at, stop - at, there, end - there)


def _told_apart(earlier: Prompt, later: Prompt, run: Splice) -> Iterator[Splice]:
    """The blocks of a stretch that were edited where they stand, then what came or went."""
    at, dropped, there, inserted = run
    paired = min(dropped, inserted)
    if not run.in_place:
        paired = common_prefix(earlier.roles[at : at + paired], later.roles[there : there + paired])
    old, new = (
        earlier.column("digest", at, at + paired),
        later.column("digest", there, there + paired),
    )
    if old != new:
        yield from (Splice(at + i, 1, there + i, 1) for i in range(paired) if old[i] != new[i])
    if not run.in_place:
        yield Splice(at + paired, dropped - paired, there + paired, inserted - paired)
