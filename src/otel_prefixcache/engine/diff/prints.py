"""A few hashes of a block's text, which tell how it changed after the text itself is gone.

They travel with a session's state to other processes, which never had the text.
"""

import re
import struct
import zlib
from itertools import islice, pairwise
from typing import Final, NamedTuple

from xxhash import xxh32_intdigest

from otel_prefixcache.engine.diff.changes import common_prefix, compare_text
from otel_prefixcache.model.breaks import Change

_PIECES: Final = 14
_PRINT: Final = struct.Struct(f"<IIIIH{_PIECES}s")
_FIRST_PIECE: Final = 128  # bytes at most, so that a text that was cut short still has it
_CLOSING: Final = 100  # bytes of a notice that may follow a cut
_CONTEXT: Final = 48  # bytes either side of a figure that show what it is part of
_MOST_FIGURES: Final = 24
_LAST_DIGIT: Final = re.compile(rb"\d(?!\d)")


class _Print(NamedTuple):
    length: int
    without_spaces: int
    without_digits: int
    without_hex: int
    byte_sum: int  # which no order changes
    pieces: bytes  # a one-byte hash of each stretch, to find about where two texts part


def print_of_text(text: str) -> bytes:
    return _PRINT.pack(*_print(text.encode()))


def change_since(earlier: bytes | None, text: str) -> Change | None:
    """How `text` differs from the one that had the print `earlier`, if hashes can show it."""
    if not earlier:
        return None
    data = text.encode()
    old, new = _Print._make(_PRINT.unpack(earlier)), _print(data)
    edges = _edges(old.length)
    same = common_prefix(old.pieces, _pieces(data, edges))
    if same == _PIECES and new.length >= old.length:
        return "added" if new.length > old.length else None
    if old.without_spaces == new.without_spaces:
        return "whitespace"
    if old.without_hex == new.without_hex:
        kinds = _kinds_of_figures(data, edges[same], edges[min(same + 1, _PIECES)])
        if "timestamp" in kinds and old.without_digits == new.without_digits:
            return "timestamp"
        if "identifier" in kinds:
            return "identifier"
    if (old.length, old.byte_sum) == (new.length, new.byte_sum):
        return "reordered" if old.without_digits != new.without_digits else None
    kept_to_its_end = 0 < same < _PIECES - 1 and new.length <= edges[same + 1] + _CLOSING
    return "truncated" if kept_to_its_end and new.length < old.length - _CLOSING else None


def _print(data: bytes) -> _Print:
    without_digits = data.translate(None, b"0123456789")
    return _Print(
        len(data),
        xxh32_intdigest(data.translate(None, b" \t\r\n")),
        xxh32_intdigest(without_digits),
        xxh32_intdigest(without_digits.translate(None, b"abcdefABCDEF")),
        zlib.adler32(data) & 0xFFFF,
        _pieces(data, _edges(len(data))),
    )


def _edges(length: int) -> list[int]:
    first = min(_FIRST_PIECE, length // _PIECES)
    return [0, *(first + (length - first) * n // (_PIECES - 1) for n in range(_PIECES))]


def _pieces(data: bytes, edges: list[int]) -> bytes:
    return bytes([xxh32_intdigest(data[start:stop]) & 0xFF for start, stop in pairwise(edges)])


def _kinds_of_figures(data: bytes, start: int, stop: int) -> set[Change]:
    """What it would be called if one of the figures in this stretch changed."""
    kinds = set()
    for figure in islice(_LAST_DIGIT.finditer(data, start, stop), _MOST_FIGURES):
        at = figure.start()
        before = data[max(0, at - _CONTEXT) : at].decode(errors="ignore")
        after = data[at + 1 : at + _CONTEXT].decode(errors="ignore")
        kinds.add(compare_text("", f"{before}1{after}", f"{before}2{after}").change)
    return kinds
