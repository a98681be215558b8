"""The plain reader: a request body to a prompt. It defines what any faster way must return."""

from collections.abc import Sequence
from typing import Final

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.bounded import Memo
from otel_prefixcache.model.exchange import Route
from otel_prefixcache.model.prompt import (
    MARKS,
    ROLES,
    ROW_BYTES,
    TOOL,
    UNMARKED,
    Envelope,
    Prompt,
    Setting,
    assemble,
)
from otel_prefixcache.wire.blocks import Marker, Part, encode, parsed
from otel_prefixcache.wire.dialect import Aside, HeadField, RequestFormat
from otel_prefixcache.wire.fields import Split, items_of, setting_values, small_fields, split
from otel_prefixcache.wire.source import RequestBody

_MESSAGE_START: Final = 0x9E3779B97F4A7C15  # salts a message's first digest
_PIECE_BYTES: Final = 260  # what a remembered piece takes besides its rows


class Piece(Struct, frozen=True, gc=False):
    """The rows of a message, a tool or a whole field."""

    rows: bytes
    size: int
    asides: tuple[tuple[str, Setting], ...] = ()
    mark_before: int = UNMARKED  # a breakpoint that belongs to the last block ahead of it


class RequestReader:
    """Thread-safe. It parses each distinct message, tool and envelope once, memory allowing."""

    def __init__(self, memory: int) -> None:
        self._pieces: dict[int, Piece] = {}
        self._room = self._pieces_memory = memory * 7 // 8
        self._envelopes: Memo[int, Envelope] = Memo(memory // 8)

    def read(self, format: RequestFormat, body: bytes, route: Route) -> Prompt:
        fields = split(format, body)
        envelope, pieces = self.envelope(format, fields), self.messages(format, fields.messages)
        whole = joined([Piece(envelope.rows, 0), *pieces])
        source = RequestBody(format, body, whole.rows, len(envelope.rows))
        return assemble(envelope, route, whole.rows, whole.size, source)

    def messages(self, format: RequestFormat, raws: list[Raw]) -> list[Piece]:
        known, seed = self._pieces.get, id(format)
        return [
            known(key := xxh3_64_intdigest(raw, seed)) or self._keep(key, _message(format, raw))
            for raw in raws
        ]

    def expect(self, format: RequestFormat, message: bytes, piece: Piece) -> None:
        """Remember the rows of a message that is yet to come."""
        self._keep(xxh3_64_intdigest(message, id(format)), piece)

    def envelope(self, format: RequestFormat, fields: Split) -> Envelope:
        key = xxh3_64_intdigest(b"\0".join(fields.others), id(format))
        envelope = self._envelopes.get(key)
        if envelope is None:
            envelope = self._read_envelope(format, fields.others)
            self._envelopes.put(key, envelope, envelope.weight)
        return envelope

    def _read_envelope(self, format: RequestFormat, others: tuple[Raw, ...]) -> Envelope:
        raws = zip(format.head, others, strict=False)
        pieces = {field: self._head_field(format, field, raw) for field, raw in raws}
        head = joined([*pieces.values()])
        fields = small_fields(format, others)
        values = setting_values(format, fields)
        settings = {
            each.path: Setting(xxh3_64_intdigest(encode(values[each.path])), each.effect)
            for each in format.settings
            if each.path in values
        }
        certain = {path: s.digest for path, s in settings.items() if "maybe" not in s.effect}
        for path, aside in head.asides:
            before = settings[path].digest if path in settings else 0
            settings[path] = Setting(xxh3_64_intdigest(encode(aside.digest), before), aside.effect)
        return Envelope(
            traits=format.traits,
            rows=head.rows,
            tool_count=head.rows[ROLES].count(TOOL),
            size=head.size,
            settings=settings,
            digest=xxh3_64_intdigest(encode(certain)) if certain else 0,
            names_cache=any(field.names_cache and piece.rows for field, piece in pieces.items()),
            **format.options(fields),
        )

    def _head_field(self, format: RequestFormat, field: HeadField, raw: Raw) -> Piece:
        key = xxh3_64_intdigest(raw, id(field))
        if piece := self._pieces.get(key):
            return piece
        if not field.itemwise:
            return self._keep(key, _head_item(format, field, raw))
        items = [
            self._pieces.get(item_key := xxh3_64_intdigest(item, id(field) + 1))
            or self._keep(item_key, _head_item(format, field, item))
            for item in items_of(field, raw)
        ]
        return self._keep(key, joined(items))

    def _keep(self, key: int, piece: Piece) -> Piece:
        """When full, it forgets them all. Keeping their order would cost a third of a parse."""
        self._room -= len(piece.rows) + _PIECE_BYTES * (1 + len(piece.asides))
        self._pieces[key] = piece
        if self._room < 0:
            self._room = self._pieces_memory
            self._pieces.clear()
        return piece


def _message(format: RequestFormat, raw: Raw) -> Piece:
    salt = 0 if format.merges_messages else _MESSAGE_START
    return _piece(format, parsed(format.parts, raw), len(raw), salt)


def _head_item(format: RequestFormat, field: HeadField, raw: Raw) -> Piece:
    return _piece(format, parsed(field.parts, raw) if len(raw) else [])


def _piece(
    format: RequestFormat, found: Sequence[Part | Aside | Marker], span: int = 0, salt: int = 0
) -> Piece:
    parts: list[Part] = []
    asides, mark_before = [], UNMARKED
    for each in found:
        if isinstance(each, Part):
            parts.append(each)
        elif isinstance(each, Aside):
            asides.append((each.path, Setting(xxh3_64_intdigest(encode(each.value)), each.effect)))
        elif parts:
            parts[-1].mark = each.mark
        else:
            mark_before = each.mark
    rows, size = format.vocabulary.pack(parts, span, salt)
    return Piece(rows, size, tuple(asides), mark_before)


def joined(pieces: list[Piece]) -> Piece:
    rows = bytearray()
    size, mark_before = 0, UNMARKED
    asides: list[tuple[str, Setting]] = []
    for piece in pieces:
        if piece.mark_before and rows:
            rows[MARKS.start - ROW_BYTES] = piece.mark_before
        elif piece.mark_before:
            mark_before = piece.mark_before
        rows += piece.rows
        size += piece.size
        asides += piece.asides
    return Piece(bytes(rows), size, tuple(asides), mark_before)
