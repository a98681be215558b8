"""A guess, from bytes alone and so without parsing, at whether one request continues another."""

from bisect import bisect_left
from typing import Final

_PROBE_BYTES: Final = 64


def repeats_ending(later: bytes, earlier: bytes) -> bool:
    """Whether `later` holds the end of `earlier`'s history.

    Two requests of one program close with the same fields, so the history ends where those begin.
    """
    view, size = memoryview(earlier), len(earlier)
    end = bisect_left(range(size), True, key=lambda start: later.endswith(view[start:]))
    return earlier[max(0, end - _PROBE_BYTES) : end] in later
