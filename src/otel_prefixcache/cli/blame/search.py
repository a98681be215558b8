"""Matches the fixed text beside a difference against the slots of the program's files."""

import linecache
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple

from otel_prefixcache.cli.blame import slots
from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.model.breaks import Break, Excerpt
from otel_prefixcache.model.turn import SourceLine

_TEMPLATES = {
    *(".j2", ".jinja", ".jinja2", ".mustache", ".hbs", ".liquid", ".tmpl", ".tpl", ".template"),
    *(".prompt", ".prompty", ".txt", ".md", ".yaml", ".yml", ".toml", ".xml"),
}
_NOT_SOURCE = {"node_modules", "site-packages", "__pycache__", "build", "dist"}
_MAX_FOLDERS = 2000
_MAX_TEMPLATES = 2000
_MAX_FILE_BYTES = 1_000_000
_MAX_TEMPLATE_BYTES = 20_000_000  # in all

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


class _Index(NamedTuple):
    slots: list[_Slot]
    literals: list[tuple[str, slots.Literal]]


class Blamer:
    """Reads each file once, however many misses it is asked about."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[str, frozenset[str]], _Index] = {}
        self._answers: dict[object, SourceLine | None] = {}

    def blame(self, miss: Break, origin: Origin) -> SourceLine | None:
        """The line that made the changing text, else the line that made the call."""
        # Text beside a moved tool or a dropped message is not what moved or dropped it.
        moved = miss.cause in ("history_trimmed", "compaction") or (
            miss.layer == "tools" and miss.change in ("reordered", "added", "removed")
        )
        if (excerpt := miss.excerpt) and not moved and miss.layer != "settings":
            # A clock gives a new excerpt on every turn, but the same answer.
            key = (re.sub(r"\d", "", excerpt.after), excerpt.at, miss.change, origin)
            if key not in self._answers:
                self._answers[key] = self._search(excerpt, miss, origin)
            if found := self._answers[key]:
                return found
        return _source("call", *origin.frames[0], origin) if origin.frames else None

    def _search(self, excerpt: Excerpt, miss: Break, origin: Origin) -> SourceLine | None:
        calling = frozenset(file for file, _ in origin.frames)
        key = (origin.folder, calling.union(origin.modules))
        if key not in self._indexes:
            self._indexes[key] = _index(*key)
        index = self._indexes[key]

        if miss.change in ("edited", "added") and (found := _literal_holding(excerpt, index)):
            return _source("text", *found, origin)
        left, right = _words(excerpt.after[: excerpt.at]), _words(excerpt.after[excerpt.at :])
        matches = [match for slot in index.slots if (match := _match(slot, left, right))]
        slot = _innermost(matches, calling)
        return _source("text", slot.file, slot.line, origin) if slot else None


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


def _innermost(matches: list[_Match], calling: frozenset[str]) -> _Slot | None:
    """Slots nest, as in `clock_line + RULES`, and the innermost one made the text.

    Gaps compare only on one side, because the difference can lie anywhere inside the value.
    """

    def nearness(match: _Match, side: int) -> tuple[object, ...]:
        slot = match.slot
        likelier = slot.file not in calling, not slot.file.endswith(".py"), slot.file, slot.line
        return match.gaps[side], slot.borrowed, -match.letters, *likelier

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


def _literal_holding(excerpt: Excerpt, index: _Index) -> tuple[str, int] | None:
    """The changed text may itself be fixed text, which a condition switched on."""
    new = excerpt.after[excerpt.at :].lstrip().partition("\n")[0][:_ANCHOR]
    if sum(map(str.isalpha, new)) < _SURE or new in excerpt.before:
        return None
    for file, literal in index.literals:
        if (at := literal.text.find(new)) >= 0:
            lines = range(literal.line, literal.line + literal.text.count("\n", 0, at) + 1)
            return file, next((n for n in lines if new in linecache.getline(file, n)), literal.line)
    return None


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


def _index(folder: str, modules: frozenset[str]) -> _Index:
    index = _Index([], [])

    def add(file: str, found: list[slots.Slot]) -> None:
        index.slots.extend(
            _Slot(file, line, _anchor(left, "left"), _anchor(right, "right"), borrowed)
            for line, left, right, borrowed in found
        )

    trees = {file: tree for file in sorted(modules) if (tree := slots.parse(_read(file)))}
    known = slots.constants(trees.values())
    for file, tree in trees.items():
        found, literals = slots.in_python(tree, known)
        add(file, found)
        index.literals.extend((file, literal) for literal in literals)
    roots = [*sorted({str(Path(file).parent) for file in modules}), folder]
    room = _MAX_TEMPLATE_BYTES
    for file in islice(_templates(roots), _MAX_TEMPLATES):
        content = _read(file)
        if (room := room - len(content)) < 0:
            break
        add(file, slots.in_template(content.decode(errors="replace")))
    return index


def _templates(roots: list[str]) -> Iterator[str]:
    """Breadth first, so that the limits cut off the folders farthest from the program."""
    queue, seen = list(roots), set[str]()
    for folder in queue:
        if folder in seen or len(seen) >= _MAX_FOLDERS:
            continue
        seen.add(folder)
        _, folders, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" in files:
            continue
        yield from (str(Path(folder, n)) for n in sorted(files) if Path(n).suffix in _TEMPLATES)
        wanted = (n for n in sorted(folders) if n not in _NOT_SOURCE and not n.startswith("."))
        queue.extend(str(path) for n in wanted if not (path := Path(folder, n)).is_symlink())


def _read(file: str) -> bytes:
    path = Path(file)
    try:
        return (
            path.read_bytes() if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES else b""
        )
    except OSError:
        return b""


def _source(kind: Literal["text", "call"], file: str, line: int, origin: Origin) -> SourceLine:
    path = Path(file)
    shown = path.relative_to(origin.folder) if path.is_relative_to(origin.folder) else path
    lines = _read(file).splitlines()
    code = lines[line - 1].decode(errors="replace").strip() if 0 < line <= len(lines) else None
    return SourceLine(kind, str(shown), line, code)
