"""Matches the fixed text beside a difference against the slots of the program's files."""

import re
from functools import partial
from math import inf
from typing import Literal, NamedTuple

from otel_prefixcache.cli.blame import slots
from otel_prefixcache.cli.blame.program import Line, Program
from otel_prefixcache.model.breaks import Excerpt

_WORD = re.compile(r"[^\W\d_]+|\d+|[^\s\"'\\]")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_ANCHOR = 28  # characters of fixed text to match, well inside an excerpt
_SHORT, _SURE = 3, 10  # letters: a short anchor counts only close to the difference
_CLOSE = 48


class _Anchor(NamedTuple):
    words: str
    letters: int


class _Slot(NamedTuple):
    file: str
    line: int
    left: _Anchor
    right: _Anchor
    borrowed: bool


class _Match(NamedTuple):
    slot: _Slot
    gaps: tuple[float, float]  # from the difference to the left and right anchors, inf if absent
    letters: int


class Texts:
    """The program's slots and literals."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._slots: list[_Slot] = []
        self._literals: list[tuple[str, slots.Literal]] = []
        known = slots.constants(program.trees.values())
        for file, tree in program.trees.items():
            found, literals = slots.in_python(tree, known)
            self._add(file, sorted(found))
            self._literals.extend((file, literal) for literal in literals)
        for file, text in program.templates():
            self._add(file, slots.in_template(text))

    def _add(self, file: str, found: list[slots.Slot]) -> None:
        self._slots.extend(
            _Slot(file, line, _anchor(left, "left"), _anchor(right, "right"), borrowed)
            for line, left, right, borrowed in found
        )

    def slot_beside(self, excerpt: Excerpt, calling: list[str]) -> Line | None:
        left, right = _words(excerpt.after[: excerpt.at]), _words(excerpt.after[excerpt.at :])
        matches = [match for slot in self._slots if (match := _match(slot, left, right))]
        slot = _innermost(matches, calling)
        return slot and (slot.file, slot.line)

    def literal_holding(self, excerpt: Excerpt) -> Line | None:
        """The changed text may itself be fixed text, which a condition switched on."""
        new = excerpt.after[excerpt.at :].lstrip().partition("\n")[0][:_ANCHOR]
        if sum(map(str.isalpha, new)) < _SURE or new in excerpt.before:
            return None
        for file, literal in self._literals:
            if (at := literal.text.find(new)) >= 0:
                last = literal.line + literal.text.count("\n", 0, at)
                lines = enumerate(self._program.lines(file)[literal.line - 1 : last], literal.line)
                return file, next((n for n, line in lines if new in line), literal.line)
        return None


def _match(slot: _Slot, left: str, right: str) -> _Match | None:
    before = left.rfind(slot.left.words) if slot.left.letters else -1
    after = right.find(slot.right.words) if slot.right.letters else -1
    if before < 0 and (after < 0 or (slot.left.letters and slot.left.words in right)):
        return None  # absent, or it starts after the difference
    gaps = (
        len(left) - before - len(slot.left.words) if before >= 0 else inf,
        after if after >= 0 else inf,
    )
    letters = slot.left.letters * (before >= 0) + slot.right.letters * (after >= 0)
    enough = _SHORT if min(gaps) <= _CLOSE else _SURE
    return _Match(slot, gaps, letters) if letters >= enough else None


def _innermost(matches: list[_Match], calling: list[str]) -> _Slot | None:
    """Slots nest, as in `clock_line + RULES`, and the innermost one made the text.

    Gaps compare only on one side, because the difference can lie anywhere inside the value.
    """

    def nearness(match: _Match, side: int) -> tuple[object, ...]:
        # Among equals the file nearest the call wins, then the latest cell, modules and templates.
        slot = match.slot
        depth = calling.index(slot.file) if slot.file in calling else len(calling)
        return match.gaps[side], slot.borrowed, -match.letters, depth

    finalists = []
    for side in (0, 1):
        best = min(matches, key=partial(nearness, side=side), default=None)
        if best and best.gaps[side] < inf:
            other = best.gaps[1 - side]
            encloses = other < inf and any(match.gaps[1 - side] < other for match in matches)
            finalists.append(
                (min(best.gaps) > _CLOSE, encloses, best.slot.borrowed, side, best.slot)
            )
    return min(finalists)[-1] if finalists else None


def _words(text: str) -> str:
    """Spacing, quotes and escapes differ between source and prompt, so only words are compared."""
    return f" {' '.join(_WORD.findall(_ESCAPED_SPACE.sub(' ', text)))} "


def _anchor(text: str, side: Literal["left", "right"]) -> _Anchor:
    words = _words(text)
    if len(words) > _ANCHOR + 2:
        if side == "left":
            cut = words.find(" ", -_ANCHOR - 2, -_SURE)
            words = words[cut:] if cut >= 0 else words[-_ANCHOR:]
        else:
            cut = words.rfind(" ", _SURE, _ANCHOR + 2)
            words = words[: cut + 1] if cut >= 0 else words[:_ANCHOR]
    return _Anchor(words, sum(map(str.isalpha, words)))
