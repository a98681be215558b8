"""Spares the plain reader a second parse of a message whose marker has moved on."""

from typing import Final

from msgspec import Raw

from otel_prefixcache.model.prompt import MARKS, ROW_BYTES, column
from otel_prefixcache.wire.blocks import decode
from otel_prefixcache.wire.dialect import RequestFormat
from otel_prefixcache.wire.requests import Piece, RequestReader

_SHORTEST: Final = 1024  # bytes; a shorter message is as quick to parse again
_MARKER_BYTES: Final = 80


class MarkerReader(RequestReader):
    """Reads a message that ends in a marker without it, as the next request will hold it."""

    def parse(self, format: RequestFormat, raw: Raw) -> Piece:
        pattern = format.closing_marker if len(raw) > _SHORTEST else None
        marker = pattern and pattern.search(raw, len(raw) - _MARKER_BYTES)
        if not marker:
            return super().parse(format, raw)
        view = memoryview(raw)
        unmarked = Raw(b"".join((view[: marker.start()], view[marker.end() :])))
        [piece] = self.messages(format, [unmarked])
        rows = bytearray(piece.rows)
        column(rows, "span")[0] = len(raw)
        if mark := format.vocabulary.mark_of(decode(b"{%b}" % marker[1])):
            rows[MARKS.start - ROW_BYTES] = mark
        return Piece(bytes(rows), piece.size, piece.asides, piece.mark_before)
