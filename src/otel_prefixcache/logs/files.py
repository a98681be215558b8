"""JSON files as users save them, and the messages for those that cannot be read."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO

import msgspec

MAX_CHARACTERS = 256_000_000  # in one line, or in one document that spans lines
_PADDING = " \t\r\n\0\x1a\ufeff"  # a crash can leave NULs, and `cat` a BOM in mid-file
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_OPENS_DOCUMENT = re.compile(r"\[|\{\s*$|\{.*[\[{]\s*$")
_NOT_TEXT = "not UTF-8 text. Unpack the file if it is compressed, or save it as UTF-8"
_TOO_DEEP = "JSON nested too deeply (the limit is several hundred levels)"

# What decoding a user's JSON can raise. UnicodeError and msgspec's errors are ValueErrors.
DECODE_ERRORS = (ValueError, RecursionError)


class BadInput(Exception):
    """A mistake in what the user gave us. The message is all that they need to see."""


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
        raise BadInput(f"{path}: {_NOT_TEXT}") from None


@contextmanager
def open_text(path: Path, watch: Callable[[BinaryIO], object] | None = None) -> Iterator[TextIO]:
    """Open a file, or standard input for "-". Undecodable bytes fail later, on their own line."""
    piped = str(path) == "-"
    with naming(path), open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as raw:
        if watch:
            watch(raw)
        encoding = json.detect_encoding(raw.peek(4)[:4])
        yield io.TextIOWrapper(raw, encoding, errors="surrogateescape")


def read_whole(path: Path, file: TextIO) -> str:
    text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path}: one JSON document may hold {MAX_CHARACTERS:,} characters at most")
    return text


def parse_document(path: Path, text: str) -> object:
    try:
        text.encode()
        return json.loads(text)
    except DECODE_ERRORS as error:
        raise _at_line(path, text, 1, error, 0) from None


def _at_line(path: Path, text: str, first_line: int, error: Exception, start: int) -> BadInput:
    position = getattr(error, "pos", getattr(error, "start", start))
    line = first_line + text.count("\n", 0, position)
    return BadInput(f"{path}, line {line}: {explain(error)}")


def each_value(
    path: Path, file: TextIO, take: Callable[[str], None], warn: Callable[[str], None]
) -> None:
    """Pass `take` each JSON value: one to a line, pretty-printed, or the items of an array."""
    lines = enumerate(iter(partial(file.readline, MAX_CHARACTERS + 1), ""), 1)
    opening = next(((n, line) for n, line in lines if line.strip(_PADDING)), None)
    if opening is None:
        raise BadInput(f"{path}: the file is empty")
    if _OPENS_DOCUMENT.match(opening[1].lstrip(_PADDING)):
        _each_in_document(path, opening[1] + read_whole(path, file), opening[0], take)
        return
    for number, line in chain([opening], lines):
        if len(line) > MAX_CHARACTERS:
            raise BadInput(f"{path}, line {number}: longer than {MAX_CHARACTERS:,} characters")
        try:
            if text := line.strip(_PADDING):
                take(text)
        except DECODE_ERRORS as error:
            if (
                number == opening[0]
                or not _is_cut_short(text)
                or any(later.strip(_PADDING) for _, later in lines)
            ):
                raise BadInput(f"{path}, line {number}: {explain(error, text)}") from None
            warn(f"{path}, line {number}: skipped, because this last line is cut short")


def _is_cut_short(text: str) -> bool:
    try:
        msgspec.json.decode(text.encode(errors="ignore"), type=msgspec.Raw)
    except DECODE_ERRORS as error:
        # A cut inside a number or an escape is reported as malformed rather than as truncated.
        return text.startswith("{") and ("truncated" in str(error) or not text.endswith("}"))
    return False


def _each_in_document(path: Path, text: str, first_line: int, take: Callable[[str], None]) -> None:
    decoder, start = json.JSONDecoder(), 0
    while (gap := _BETWEEN_VALUES.match(text, start)) and (start := gap.end()) < len(text):
        try:
            _, end = decoder.raw_decode(text, start)
        except DECODE_ERRORS as error:
            raise _at_line(path, text, first_line, error, start) from None
        try:
            take(text[start:end])
        except DECODE_ERRORS as error:
            raise _at_line(
                path, text, first_line, ValueError(explain(error, text[start:end])), start
            ) from None
        start = end
    if text.lstrip(_PADDING).startswith("[") and not text.rstrip(_PADDING).endswith("]"):
        raise _at_line(path, text, first_line, ValueError("the array is never closed"), start)
