"""A few hashes of a block's text, which tell how it changed after the text itself is gone.

They travel with a session's state to other processes, which never had the text.
"""

import re
import struct
import zlib
from itertools import islice, pairwise
from typing import Final, NamedTuple

from xxhash import xxh32_intdigest

from otel_prefixcache.engine.diff.changes import MECHANICAL, common_prefix, compare_text
from otel_prefixcache.model.breaks import Change

_PIECES: Final = 14
_GROUPS: Final = 10
_PRINT: Final = struct.Struct(f"<IIIHHB{_PIECES}s{_GROUPS}s")
_FIRST_PIECE: Final = 128  # bytes at most, so that a text that was cut short still has it
_CLOSING: Final = 100  # bytes of a notice that may follow a cut
_CONTEXT: Final = 48  # bytes either side of a figure that show what it is part of
_MOST_FIGURES: Final = 2000  # that are hashed
_MOST_SUSPECTS: Final = 32  # figures that are looked at, of which any may be the one that changed
_FEW_LETTERS: Final = 12  # that a new day or month can add or change
_SUM_MODULUS: Final = 65521  # of Adler-32
_FIGURE: Final = re.compile(rb"\d+")
_RANDOM_ID: Final = re.compile(rb"(?=[0-9-]{0,24}[a-f])[0-9a-f-]{16,}")
_ONLY_DIGITS: Final = bytes(byte if byte in b"0123456789" else ord(" ") for byte in range(256))


class _Print(NamedTuple):
    length: int
    without_spaces: int
    without_digits: int  # or spaces
    without_hex: int  # the letters a to f as well; its lowest two bytes
    byte_sum: int  # which no order changes
    figure_count: int  # its lowest byte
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
        stop = edges[min(same + 1, _PIECES)] + _CONTEXT
        return _kind_of_figures(data, edges[same], stop, old, new)
    kept_to_its_end = 0 < same < _PIECES - 1 and new.length <= edges[same + 1] + _CLOSING
    return "truncated" if kept_to_its_end and new.length < old.length - _CLOSING else None


def _print(data: bytes) -> _Print:
    dense = data.translate(None, b" \t\r\n")
    letters = dense.translate(None, b"0123456789")
    figures = data.translate(_ONLY_DIGITS).split(None, _MOST_FIGURES)[:_MOST_FIGURES]
    return _Print(
        len(data),
        xxh32_intdigest(dense),
        xxh32_intdigest(letters),
        xxh32_intdigest(letters.translate(None, b"abcdef")) & 0xFFFF,
        zlib.adler32(data) & 0xFFFF,
        len(figures) & 0xFF,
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


def _kind_of_figures(data: bytes, start: int, stop: int, old: _Print, new: _Print) -> Change | None:
    """A time or an id, if no other figure in this stretch can account for the hashes."""
    near = _RANDOM_ID.finditer(data, max(0, start - _CONTEXT), stop + _CONTEXT)
    ids = [range(*each.span()) for each in islice(near, _MOST_SUSPECTS)]
    if old.without_digits != new.without_digits:
        if ids and (old.length, old.without_hex) == (new.length, new.without_hex):
            return "identifier"
        ids = []
    # With the same letters throughout, no random id has changed.
    shifted = old.figure_count != new.figure_count  # then their groups show nothing
    suspects = [
        (n % _GROUPS, figure.end() - 1)
        for n, figure in enumerate(islice(_FIGURE.finditer(data, 0, stop), _MOST_FIGURES))
        if figure.end() >= start
        and (shifted or old.figures[n % _GROUPS] != new.figures[n % _GROUPS])
        and not any(figure.start() in each for each in ids)
    ]
    kind = _kind_at(data, suspects[0][1]) if 0 < len(suspects) <= _MOST_SUSPECTS else None
    if kind not in ("timestamp", "identifier"):
        return None
    # Part of an id can look like a date or a number.
    alike = MECHANICAL if shifted and kind == "identifier" else {kind}
    doubted = {group for group, at in suspects if _kind_at(data, at) not in alike}
    # One group that nothing else can have changed is enough.
    certain = not doubted if shifted else any(group not in doubted for group, _ in suspects)
    return kind if certain else None


def _kind_at(data: bytes, at: int) -> Change:
    """What a change of this digit would be called."""
    before = data[max(0, at - _CONTEXT) : at].decode(errors="ignore")
    after = data[at + 1 : at + _CONTEXT].decode(errors="ignore")
    return compare_text("", f"{before}1{after}", f"{before}2{after}").change
