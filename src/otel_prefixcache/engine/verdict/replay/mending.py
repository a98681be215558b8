"""A call's prompt as it would have been sent with some fixes made."""

from collections.abc import Collection
from typing import Final, NamedTuple

from otel_prefixcache.engine.verdict.replay.calls import (
    MODEL,
    TOOL_LIST,
    TOOL_ORDER,
    TRIM,
    Call,
    Edit,
    Frame,
    Sign,
)
from otel_prefixcache.model.prompt import ASSISTANT, MARKED, ROLES, ROW_BYTES, column

_ONLY_REPLIES: Final = bytes(byte if byte == ASSISTANT else 32 for byte in range(256))


class Mended(NamedTuple):
    served_as: Call  # the call whose model it goes to
    frame: Frame
    tools: bytes
    # Two for each block after the tools of the real prompt: the rows that a fix keeps ahead of
    # it, and the row that stands for it, if any does.
    cells: list[bytes]

    @property
    def rows(self) -> bytes:
        return self.tools + b"".join(self.cells)


class Mender:
    """`held` are the changes that no longer happen, and `causes` those of all fixes made."""

    def __init__(self, held: Collection[Sign], causes: Collection[str]) -> None:
        self._held, self._causes = held, causes
        self._settings = [str(path) for kind, path in held if kind == "setting"]
        self._holds_tools = any(kind in ("tool", "tools") for kind, _ in held)
        self._tool_ranks: dict[int, int] = {}

    def mend(self, call: Call, parent: Mended | None) -> Mended:
        cells = parent.cells.copy() if parent else []
        for edit in call.edits:
            self._apply(edit, cells, call)
        # A new session may well have its own model, key or tools, unless that was its miss.
        named = {sign for sign, _, _ in call.signs}
        frame, served_as = call.frame, call
        for path in self._settings:
            if parent and (call.continues or ("setting", path) in named):
                frame = {key: value for key, value in frame.items() if key != path}
                frame |= {path: parent.frame[path]} if path in parent.frame else {}
                served_as = parent.served_as if path == MODEL else served_as
        tools = call.tools
        if self._holds_tools:
            same_list = TOOL_LIST in self._held and (call.continues or TOOL_LIST in named)
            tools = self._tools(tools, parent.tools if parent else tools, same_list=same_list)
        return Mended(served_as, frame, tools, cells)

    def marks(self, call: Call, mended: Mended, rows: bytes) -> list[tuple[int, int]]:
        """How many of the mended blocks each breakpoint covers, and its kind."""
        tools, end = len(call.tools) // ROW_BYTES, len(rows) // ROW_BYTES

        def moved(blocks: int) -> int:
            if blocks <= tools:
                return max(0, blocks + len(mended.tools) // ROW_BYTES - tools)
            return end - len(b"".join(mended.cells[2 * (blocks - tools) :])) // ROW_BYTES

        marks = {moved(blocks): kind for blocks, kind in call.marks}
        stable = moved(tools + len(mended.cells) // 2 - call.volatile)
        kind = call.marks[-1][1] if call.marks else MARKED
        if "no_breakpoint" in self._causes:
            marks |= dict.fromkeys((opening_of(rows), stable), kind)
        if "breakpoint_on_volatile" in self._causes and call.volatile:
            marks = {blocks: each for blocks, each in marks.items() if blocks < stable}
            marks[stable] = kind
        if "history_not_cached" in self._causes:
            marks.setdefault(stable, MARKED)
        if call.implicit:
            marks.setdefault(end, MARKED)
        return sorted(each for each in marks.items() if each[0])

    def _apply(self, edit: Edit, cells: list[bytes], call: Call) -> None:
        start, stop = 2 * edit.at, 2 * (edit.at + edit.dropped)
        inserted = len(edit.rows) // ROW_BYTES
        if edit.sign not in self._held:
            if inserted == edit.dropped and edit.sign:
                cells[start + 1 : stop : 2] = _split(edit.rows)
            else:
                cells[start:stop] = [cell for row in _split(edit.rows) for cell in (b"", row)]
        elif inserted != edit.dropped:
            # What would have gone stays, ahead of the next block. What would have come does not.
            kept = b"".join(cells[start : stop + 1])
            if edit.sign == TRIM and _replies(kept) > call.replies:
                kept = b""
            if stop < len(cells):
                cells[start : stop + 1] = [*[b""] * (2 * inserted), kept]
            else:
                cells[start:] = [b""] * (2 * inserted)

    def _tools(self, rows: bytes, before: bytes, *, same_list: bool) -> bytes:
        new, old = (
            dict(zip(column(each, "identity"), _split(each), strict=True))
            for each in (rows, before)
        )
        names = list(old if same_list else new)
        if TOOL_ORDER in self._held:
            names.sort(key=lambda name: self._tool_ranks.setdefault(name, len(self._tool_ranks)))
        return b"".join(
            old[name]
            if name in old and (name not in new or ("tool", name) in self._held)
            else new[name]
            for name in names
        )


def opening_of(rows: bytes) -> int:
    return len(rows) // ROW_BYTES - len(rows[ROLES].lstrip(b"ts"))


def _split(rows: bytes) -> list[bytes]:
    return [rows[at : at + ROW_BYTES] for at in range(0, len(rows), ROW_BYTES)]


def _replies(rows: bytes) -> int:
    return len(rows[ROLES].translate(_ONLY_REPLIES).split())
