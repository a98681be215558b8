"""A message whose marker is about to move on, as the next request will hold it."""

from typing import Final

from msgspec import Raw

from otel_prefixcache.model.prompt import MARKS, ROW_BYTES, UNMARKED, column
from otel_prefixcache.wire.dialect import RequestFormat
from otel_prefixcache.wire.requests import Piece

_SHORTEST: Final = 1024  # bytes; a shorter message is as quick to parse again
_MARKER_BYTES: Final = 80


def without_marker(format: RequestFormat, raw: Raw, piece: Piece) -> tuple[bytes, Piece] | None:
    """Its bytes and rows, if it is long and ends in its only marker."""
    pattern = format.closing_marker if len(raw) > _SHORTEST else None
    marker = pattern and pattern.search(raw, len(raw) - _MARKER_BYTES)
    if not marker:
        return None
    view = memoryview(raw)
    unmarked = b"".join((view[: marker.start()], view[marker.end() :]))
    if any(field.encode() in unmarked for field in format.vocabulary.marker_fields):
        return None
    rows = bytearray(piece.rows)
    column(rows, "span")[0], rows[MARKS.start - ROW_BYTES] = len(unmarked), UNMARKED
    return unmarked, Piece(bytes(rows), piece.size)
