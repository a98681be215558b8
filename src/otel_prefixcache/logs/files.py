"""JSON files as users save them, and the messages for those that cannot be read."""

import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO

from otel_prefixcache.logs import gzipped

MAX_CHARACTERS = 256_000_000  # in one line, or in one document that spans lines
PADDING = " \t\r\n\0\x1a\ufeff"  # a crash can leave NULs, and `cat` a BOM in mid-file
_HEAD_CHARACTERS = 1 << 20  # enough of a file to tell its layout
_NOT_TEXT = "not UTF-8 text. Save it as UTF-8, and unpack it unless it is gzip"
DAMAGED_GZIP = "the gzip data is damaged or cut short"
_TOO_DEEP = "JSON nested too deeply (the limit is several hundred levels)"

# What decoding a user's JSON can raise. UnicodeError and msgspec's errors are ValueErrors.
DECODE_ERRORS = (ValueError, RecursionError)


class BadInput(Exception):
    """A mistake in what the user gave us. The message is all that they need to see."""


class NotJson(BadInput):
    """The file is of some other kind."""


class Damage:
    """What had to be skipped in one file."""

    def __init__(self) -> None:
        self.torn_lines = 0
        self.first_torn_line = 0
        self.cut_gzip = False  # it has gzip data that its writer never closed

    def tear(self, line: int) -> None:
        self.first_torn_line = self.first_torn_line or line
        self.torn_lines += 1


def explain(error: Exception, text: str = "") -> str:
    """`text` is what was being decoded."""
    if isinstance(error, UnicodeError):
        return _NOT_TEXT
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} (column {error.colno})"
    message = str(error).replace("`$.", "`").replace("JSON is malformed", "not valid JSON")
    if text and (at := re.search(r" \(byte (\d+)\)$", message)):
        found = text.encode()[int(at[1]) :][:12].decode(errors="ignore")
        return f"{message[: at.start()]} at `{found}`"
    return message.replace("Input data was truncated", "not valid JSON: the line is cut short")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a failure to read or write `path` into a message that names it."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
    except UnicodeError:
        raise NotJson(f"{path}: {_NOT_TEXT}") from None
    except (EOFError, zlib.error):
        raise BadInput(f"{path}: {DAMAGED_GZIP}") from None


@contextmanager
def open_text(
    path: Path, watch: Callable[[BinaryIO], object] | None = None, damage: Damage | None = None
) -> Iterator[TextIO]:
    """Open a file, or standard input for "-". Undecodable bytes fail later, on their own line."""

    def on_cut() -> None:
        if damage is None:
            raise EOFError
        damage.cut_gzip = True

    piped = str(path) == "-"
    with naming(path), open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as raw:
        if watch:
            watch(raw)
        data = gzipped.unpacking(raw, on_cut) if raw.peek(2).startswith(gzipped.MAGIC) else raw
        encoding = json.detect_encoding(data.peek(4)[:4])
        yield io.TextIOWrapper(data, encoding, errors="surrogateescape")


def read_head(path: Path, file: TextIO) -> str:
    head = file.read(_HEAD_CHARACTERS)
    if not head.strip(PADDING):
        raise BadInput(f"{path}: the file is empty")
    return head


def read_whole(path: Path, file: TextIO) -> str:
    text = file.read(MAX_CHARACTERS + 1)
    check_size(path, len(text))
    return text


def check_size(path: Path, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise BadInput(f"{path}: one record may hold {MAX_CHARACTERS:,} characters at most")


def parse_document(path: Path, text: str) -> object:
    try:
        text.encode()
        return json.loads(text)
    except DECODE_ERRORS as error:
        raise at_line(path, text, 1, error, 0) from None


def at_line(path: Path, text: str, first_line: int, error: Exception, start: int) -> BadInput:
    position = getattr(error, "pos", getattr(error, "start", start))
    line = first_line + text.count("\n", 0, position)
    kind = NotJson if isinstance(error, json.JSONDecodeError) else BadInput
    return kind(f"{path}, line {line}: {explain(error)}")


def each_line(
    path: Path, head: str, file: TextIO, take: Callable[[str], None], damage: Damage
) -> None:
    """Pass `take` each line's JSON. `head` is what has been read of the file already."""
    read_line = partial(file.readline, MAX_CHARACTERS + 1)
    lines = chain(io.StringIO(head + read_line()), iter(read_line, ""))
    whole_lines, last_whole, refusal = 0, "", None
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_CHARACTERS:
            raise BadInput(f"{path}, line {number}: longer than {MAX_CHARACTERS:,} characters")
        if not (text := line.strip(PADDING)):
            continue
        try:
            take(text)
            whole_lines, last_whole = whole_lines + 1, text
        except DECODE_ERRORS as error:
            message = f"{path}, line {number}: {explain(error, text)}"
            if not _is_malformed(text):
                raise BadInput(message) from None
            if not _is_part_of_an_object(text):
                raise NotJson(message) from None
            refusal = refusal or NotJson(message)
            damage.tear(number)
            whole_lines += _take_appended(text, last_whole or text, take)
    if refusal and damage.torn_lines > whole_lines:
        raise refusal  # no crash tears most of a file: its writer does not write JSON


def _is_malformed(text: str) -> bool:
    try:
        json.loads(text)
    except DECODE_ERRORS as error:
        return isinstance(error, json.JSONDecodeError)
    return False


def _is_part_of_an_object(text: str) -> bool:
    """A killed writer leaves the start of a line. Writers that share a file leave any part."""
    if text.startswith("{"):
        return text.lstrip("{" + PADDING)[:1] in ('"', "")
    return text.endswith("}") or '":' in text


def _take_appended(torn: str, sample: str, take: Callable[[str], None]) -> bool:
    """A torn line has no newline, so the next record follows on it, opening as `sample` does."""
    start = torn.rfind(sample.partition(":")[0], 1)
    if start < 0:
        return False
    try:
        take(torn[start:])
    except DECODE_ERRORS:
        return False
    return True
