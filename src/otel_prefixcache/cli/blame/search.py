"""Chooses the line of the user's program to name for a break."""

import re
from functools import cached_property

from otel_prefixcache.cli.blame import edits
from otel_prefixcache.cli.blame.flow import Flow
from otel_prefixcache.cli.blame.histories import Histories
from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.program import Line, Program
from otel_prefixcache.cli.blame.texts import Texts
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.turn import SourceLine
from otel_prefixcache.telemetry.observers import Stack

_NONE_FOUND = SourceLine("none", "", 0)
_NEW_TEXT = ("timestamp", "identifier", "edited", "added")


class Blamer:
    """Reads each file once, however many breaks it is asked about."""

    def __init__(self) -> None:
        self._searches: dict[object, _Search] = {}
        self._answers: dict[object, SourceLine] = {}

    def blame(self, miss: Break, origin: Origin) -> SourceLine:
        """The line that changed what was sent or made the changing text, else the calling line."""
        # A clock gives a new excerpt on every turn, but the same answer.
        words = miss.excerpt and (re.sub(r"\d", "", miss.excerpt.after), miss.excerpt.at)
        key = (miss.cause, miss.layer, miss.change, miss.offset, words, origin)
        if key not in self._answers:
            code = (origin.folder, Program.files_of(origin), origin.cells)
            if code not in self._searches:
                self._searches[code] = _Search(Program(origin))
            self._answers[key] = self._searches[code].blame(miss, origin)
        return self._answers[key]


class _Search:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._histories: dict[frozenset[str], Histories] = {}
        self._editors: dict[object, Line | None] = {}

    @cached_property
    def _texts(self) -> Texts:
        return Texts(self._program)

    def _editor(self, miss: Break, calls: Stack, maker: Line | None) -> Line | None:
        if not (clues := edits.clues(miss)):
            return None
        files, program = frozenset(file for file, _ in calls), self._program
        if files not in self._histories:
            trees = program.imported_by(files) if files else program.trees
            self._histories[files] = Histories(Flow(trees))
        if (key := (clues, calls, maker)) not in self._editors:
            self._editors[key] = edits.find(self._histories[files], miss, calls, maker)
        return self._editors[key]

    def blame(self, miss: Break, origin: Origin) -> SourceLine:
        if miss.layer and miss.layer != "settings":
            maker = self._maker(miss, [file for file, _ in origin.frames])
            if editor := self._editor(miss, origin.frames, maker):
                return self._program.source("edit", *editor)
            if maker:
                return self._program.source("text", *maker)
        return self._program.source("call", *origin.frames[0]) if origin.frames else _NONE_FOUND

    def _maker(self, miss: Break, calling: list[str]) -> Line | None:
        """Whatever first made a text is innocent of its being cut, moved or dropped later."""
        handled_later = (
            miss.cause in ("history_trimmed", "compaction")
            or miss.change == "truncated"
            or (miss.layer == "history" and miss.change not in _NEW_TEXT)
            or (miss.layer == "tools" and miss.change == "reordered")
            or edits.offers_other_tools(miss)
        )
        if handled_later or not miss.excerpt:
            return None
        literal = miss.change in ("edited", "added") and self._texts.literal_holding(miss.excerpt)
        return literal or self._texts.slot_beside(miss.excerpt, calling)
