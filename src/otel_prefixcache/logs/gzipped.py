"""Reads gzip that a killed writer left unfinished, also where its next run appended to the file.

The `gzip` module would take the next member's header for more of the unfinished one's data.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Final

MAGIC: Final = b"\x1f\x8b"
# A member's first bytes: deflate, at most a file name, a time, a level and a common system.
# Compressed data holds such bytes by chance once in 8,000 GB.
_HEADER: Final = re.compile(rb"(\x1f\x8b\x08[\0\x08].{4}[\0\2\4][\0\3\n\x0b\x13\xff])", re.DOTALL)
_HEADER_BYTES: Final = 10
_MOST_CLOSING_ZEROS: Final = 9  # of a whole member: an empty one's last byte, checksum and size
_STRIDE: Final = 16 << 10  # so many bytes unpack to 17 MB at most


def unpacking(file: BinaryIO, on_cut: Callable[[], None]) -> "io.BufferedReader[Any]":
    """`on_cut` is called for each member that has no end."""
    return io.BufferedReader(_Chunks(filter(None, _unpacked(file, on_cut))))


def _unpacked(file: BinaryIO, on_cut: Callable[[], None]) -> Iterator[bytes]:
    member = None
    for piece in _less_closing_zeros(_pieces(file)):
        if isinstance(piece, int):
            if member and not _is_ended_by(member, zeros=piece):
                on_cut()
            member = None
            continue
        while member or (piece := piece.lstrip(b"\0")):  # zeros may follow a member's end
            member = member or zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield member.decompress(piece)
            if not member.eof:
                break
            piece, member = member.unused_data, None


def _less_closing_zeros(pieces: Iterator[bytes]) -> Iterator[bytes | int]:
    """Gives just the number of zeros before each header, and before the end of the file.

    A crash can leave zeros in place of data, and they would unpack to copies of earlier text.
    """
    zeros = 0
    for piece in pieces:
        if _HEADER.fullmatch(piece):
            yield zeros
            zeros = 0
        if data := piece.rstrip(b"\0"):
            yield from (bytes(min(_STRIDE, zeros - at)) for at in range(0, zeros, _STRIDE))
            yield data
            zeros = 0
        zeros += len(piece) - len(data)
    yield zeros


def _is_ended_by(member: "zlib._Decompress", zeros: int) -> bool:
    with suppress(zlib.error):
        member.decompress(bytes(min(zeros, _MOST_CLOSING_ZEROS)))
    return member.eof


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """The file's bytes, with each header as a piece by itself."""
    held = b""  # it may be the start of a header
    while chunk := file.read(_STRIDE):
        *pieces, last = _HEADER.split(held + chunk)
        yield from (*pieces, last[: 1 - _HEADER_BYTES])
        held = last[1 - _HEADER_BYTES :]
    yield held


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._current.readinto(buffer):
            return count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)
