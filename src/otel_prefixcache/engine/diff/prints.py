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
_GROUPS: Final = 10
_PRINT: Final = struct.Struct(f"<IIIH{_PIECES}s{_GROUPS}s")
_FIRST_PIECE: Final = 128  # bytes at most, so that a text that was cut short still has it
_CLOSING: Final = 100  # bytes of a notice that may follow a cut
_CONTEXT: Final = 48  # bytes either side of a figure that show what it is part of
_MOST_FIGURES: Final = 2000  # that are hashed
_FEW_LETTERS: Final = 12  # that a new day or month can add or change
_SUM_MODULUS: Final = 65521  # of Adler-32
_FIGURE: Final = re.compile(rb"\d+")
_ONLY_DIGITS: Final = bytes(byte if byte in b"0123456789" else ord(" ") for byte in range(256))


class _Print(NamedTuple):
    length: int
    without_spaces: int
    without_digits: int  # or spaces
    byte_sum: int  # which no order changes
    pieces: bytes  # a one-byte hash of each stretch, to find about where two texts part
    figures: bytes  # and of every tenth run of digits, to find which of those changed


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
    same_words = old.without_digits == new.without_digits
    if not same_words and (old.length, old.byte_sum) == (new.length, new.byte_sum):
        return "reordered"
    if same_words or _differ_in_a_few_letters(old, new):
        kind = _kind_of_figure(data, edges[same], edges[min(same + 2, _PIECES)], old, new)
        return kind if kind in ("timestamp", "identifier") else None
    kept_to_its_end = 0 < same < _PIECES - 1 and new.length <= edges[same + 1] + _CLOSING
    return "truncated" if kept_to_its_end and new.length < old.length - _CLOSING else None


def _print(data: bytes) -> _Print:
    dense = data.translate(None, b" \t\r\n")
    figures = data.translate(_ONLY_DIGITS).split(None, _MOST_FIGURES)[:_MOST_FIGURES]
    return _Print(
        len(data),
        xxh32_intdigest(dense),
        xxh32_intdigest(dense.translate(None, b"0123456789")),
        zlib.adler32(data) & 0xFFFF,
        _pieces(data, _edges(len(data))),
        bytes([xxh32_intdigest(b" ".join(figures[n::_GROUPS])) & 0xFF for n in range(_GROUPS)]),
    )


def _edges(length: int) -> list[int]:
    first = min(_FIRST_PIECE, length // _PIECES)
    return [0, *(first + (length - first) * n // (_PIECES - 1) for n in range(_PIECES))]


def _pieces(data: bytes, edges: list[int]) -> bytes:
    return bytes([xxh32_intdigest(data[start:stop]) & 0xFF for start, stop in pairwise(edges)])


def _differ_in_a_few_letters(old: _Print, new: _Print) -> bool:
    if old.length == new.length:
        return sum(a != b for a, b in zip(old.pieces, new.pieces, strict=True)) <= 2
    apart = (old.byte_sum - new.byte_sum) % _SUM_MODULUS
    close = min(apart, _SUM_MODULUS - apart) <= _FEW_LETTERS * ord("z")
    return close and abs(old.length - new.length) <= _FEW_LETTERS


def _kind_of_figure(data: bytes, start: int, stop: int, old: _Print, new: _Print) -> Change | None:
    """What a change is called at the first figure in this stretch that seems to have changed."""
    for n, figure in enumerate(islice(_FIGURE.finditer(data, 0, stop), _MOST_FIGURES)):
        if figure.end() >= start and old.figures[n % _GROUPS] != new.figures[n % _GROUPS]:
            at = figure.end() - 1
            before = data[max(0, at - _CONTEXT) : at].decode(errors="ignore")
            after = data[at + 1 : at + _CONTEXT].decode(errors="ignore")
            return compare_text("", f"{before}1{after}", f"{before}2{after}").change
    return None
