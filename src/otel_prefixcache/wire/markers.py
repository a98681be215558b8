"""Spares the plain reader a second parse of a message whose marker has moved on."""

from typing import Final

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.prompt import MARKS, ROW_BYTES, UNMARKED, column
from otel_prefixcache.wire.dialect import RequestFormat
from otel_prefixcache.wire.requests import Piece, RequestReader

_SHORTEST: Final = 1024  # bytes; a shorter message is as quick to parse again
_MARKER_BYTES: Final = 80


class MarkerReader(RequestReader):
    """Also remembers a message that ends in its only marker as the next request will hold it."""

    def parse(self, format: RequestFormat, raw: Raw) -> Piece:
        piece, pattern = super().parse(format, raw), format.closing_marker
        if not (pattern and len(raw) > _SHORTEST):
            return piece
        if marker := pattern.search(raw, len(raw) - _MARKER_BYTES):
            view = memoryview(raw)
            unmarked = b"".join((view[: marker.start()], view[marker.end() :]))
            if not any(field.encode() in unmarked for field in format.vocabulary.marker_fields):
                rows = bytearray(piece.rows)
                column(rows, "span")[0], rows[MARKS.start - ROW_BYTES] = len(unmarked), UNMARKED
                self.keep(xxh3_64_intdigest(unmarked, id(format)), Piece(bytes(rows), piece.size))
        return piece
