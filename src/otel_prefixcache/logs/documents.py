"""JSON that spans lines, read one record at a time so that a file's size does not matter.

The standard library's scanner does the parsing. Unlike the streaming parsers, it takes the lone
surrogates that mitmproxy writes for binary traffic.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, TextIO

from otel_prefixcache.logs import files
from otel_prefixcache.logs.files import DECODE_ERRORS, PADDING, BadInput, Damage, NotJson

_STRIDE: Final = 4 << 20  # characters read at a time
_LONGEST_TOKEN: Final = 16  # that is no string, and that the end of the text may have cut
_BETWEEN_RECORDS: Final = re.compile(f"[{PADDING},\\[\\]]*")
_BETWEEN_MEMBERS: Final = re.compile(f"[{PADDING},:]*")
_OPENS_DOCUMENT: Final = re.compile(r"\[|\{[ \t]*\n|\{.*[\[{][ \t]*\n")
# No document goes on with whole objects at the margin and no commas: a log's first line was torn.
_TORN_FIRST_LINE: Final = re.compile(r"\{.*\n\s*\{.*\}[ \t]*(?:\n\s*(?:\{|\Z)|\Z)")
_HAR_ROOT: Final = "log"
_ENTRY_LISTS: Final = ("entries", "interactions", "http_interactions")
_decode: Final = json.JSONDecoder().raw_decode


class _CutShort(NotJson):
    """The file ends inside a value."""


class _Window:
    """The part of a file that is being parsed."""

    def __init__(self, path: Path, head: str, file: TextIO) -> None:
        self.text, self.start, self.end = head, 0, 0  # the latest value lies between the two
        self._path, self._file, self._first_line = path, file, 1

    def next_character(self, gap: re.Pattern[str]) -> str:
        """What follows the gap, which is skipped. Empty at the end of the file."""
        while True:
            skipped = gap.match(self.text, self.end)
            self.end = skipped.end() if skipped else self.end
            if self.end < len(self.text) or not self._read_on():
                return self.text[self.end : self.end + 1]

    def value(self) -> Any:
        while True:
            self.start = self.end
            try:
                value, end = _decode(self.text, self.start)
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_TOKEN >= len(self.text)
                if not (near_end or error.msg.startswith("Unterminated string")):
                    raise self.refusal(error) from None
                if not self._read_on():
                    raise _CutShort(self.refusal(error)) from None
            except DECODE_ERRORS as error:
                raise self.refusal(error) from None
            else:
                files.check_size(self._path, end - self.start)
                if end < len(self.text) or not self._read_on():  # a number might go on
                    self.end = end
                    return value

    def refusal(self, error: Exception) -> BadInput:
        return files.at_line(self._path, self.text, self._first_line, error, self.start)

    def line(self) -> int:
        return self._first_line + self.text.count("\n", 0, self.end)

    def _read_on(self) -> bool:
        unread = len(self.text) - self.end
        files.check_size(self._path, unread)
        if more := self._file.read(max(_STRIDE, unread)):
            self._first_line = self.line()
            self.text, self.start, self.end = self.text[self.end :] + more, 0, 0
        return bool(more)


def each_value(
    path: Path, head: str, file: TextIO, take: Callable[[str], None], damage: Damage
) -> None:
    """Pass `take` each JSON value: one to a line, pretty-printed, or the items of an array."""
    if _OPENS_DOCUMENT.match(opening := head.lstrip(PADDING)):
        if not opening.startswith("[") and opening.count("\n") < 2:
            head += file.readline(files.MAX_CHARACTERS) + file.read(1)
        if not _TORN_FIRST_LINE.match(head.lstrip(PADDING)):
            return _each_in_document(_Window(path, head, file), opening.startswith("["), take)
    return files.each_line(path, head, file, take, damage)


def _each_in_document(window: _Window, is_array: bool, take: Callable[[str], None]) -> None:
    while window.next_character(_BETWEEN_RECORDS):
        window.value()
        text = window.text[window.start : window.end]
        try:
            take(text)
        except DECODE_ERRORS as error:
            raise window.refusal(ValueError(files.explain(error, text))) from None
        is_closed = window.next_character(_BETWEEN_MEMBERS) == "]"
        if is_array and not is_closed and not window.next_character(_BETWEEN_MEMBERS):
            raise window.refusal(ValueError("the array is never closed"))


def holds_entries(path: Path, head: str) -> bool:
    """Whether a file begins as a HAR or a cassette does."""
    if not any(f'"{name}"' in head for name in _ENTRY_LISTS):
        return False
    window = _Window(path, head, io.StringIO())
    try:
        if window.next_character(_BETWEEN_MEMBERS) != "{" or not next(_lists(window), None):
            return False
    except BadInput:
        return False
    # A log's line may have a key of the same name.
    return '"input_total"' not in head[: window.end + 1000].lstrip(PADDING).partition("\n")[0]


def each_entry(
    path: Path, head: str, file: TextIO, take: Callable[[Any], None], damage: Damage
) -> None:
    """Pass `take` each entry of a HAR or a cassette, or of several that were joined."""
    window = _Window(path, head, file)
    try:
        while opener := window.next_character(_BETWEEN_MEMBERS):
            if opener != "{":
                raise window.refusal(ValueError("other text follows the capture"))
            for _ in _lists(window):
                while window.next_character(_BETWEEN_MEMBERS) != "]":
                    entry = window.value()
                    try:
                        take(entry)
                    except DECODE_ERRORS as error:
                        raise window.refusal(ValueError(files.explain(error))) from None
                window.end += 1
    except _CutShort:
        damage.tear(window.line())


def _lists(window: _Window, *, nested: bool = False) -> Iterator[str]:
    """Walks the object that opens here, and stops just inside each list of entries."""
    window.end += 1
    while window.next_character(_BETWEEN_MEMBERS) != "}":
        key = window.value()
        opener = window.next_character(_BETWEEN_MEMBERS)
        if key == _HAR_ROOT and opener == "{" and not nested:
            yield from _lists(window, nested=True)
        elif key in _ENTRY_LISTS and opener == "[" and nested == (key == "entries"):
            window.end += 1
            yield key
        else:
            window.value()
    window.end += 1
