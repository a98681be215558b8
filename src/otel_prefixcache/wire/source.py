"""Finds a prompt's blocks again in the bytes of its request."""

from typing import NamedTuple

from msgspec import Struct

from otel_prefixcache.model.prompt import ROLES, ROW_BYTES, TOOL, column
from otel_prefixcache.wire.blocks import Part, WireBlock, decode
from otel_prefixcache.wire.dialect import Aside, RequestFormat
from otel_prefixcache.wire.fields import Split, items_of, setting_values, small_fields, split
from otel_prefixcache.wire.spelling import camel_case


class Layout(NamedTuple):
    """Where the messages lie in a body, if that is known. It saves scanning them."""

    start: int
    stop: int
    gap: int  # bytes between one message and the next


class RequestBody(Struct, frozen=True, gc=False):
    format: RequestFormat
    body: bytes
    rows: bytes  # the whole prompt's
    head_bytes: int  # of those rows, the envelope's
    layout: Layout | None = None

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body

    @property
    def size(self) -> int:
        return len(self.body)

    def block(self, index: int) -> WireBlock:
        in_head = index < self.head_bytes // ROW_BYTES
        path, part = self._in_head(index) if in_head else self._in_messages(index)
        vocabulary = self.format.vocabulary
        return WireBlock(path, vocabulary.without_credentials(part.value), vocabulary)

    def setting(self, path: str) -> str | None:
        others, format = self._without_messages().others, self.format
        values = setting_values(format, small_fields(format, others))
        for field, raw in zip(format.head, others, strict=False):
            if len(raw) and not field.itemwise and path.startswith(field.name):
                found = field.parts(decode(raw))
                values |= {each.path: each.value for each in found if isinstance(each, Aside)}
        return format.vocabulary.as_text(values[path]) if path in values else None

    def _without_messages(self) -> Split:
        body, layout = self.body, self.layout
        return split(self.format, body[: layout.start] + body[layout.stop :] if layout else body)

    def _in_head(self, index: int) -> tuple[str, Part]:
        tool_count = self.rows[: self.head_bytes][ROLES].count(TOOL)
        fields = self._without_messages()
        head = list(zip(self.format.head, fields.others, strict=False))
        if index >= tool_count:
            head, index = head[1:], index - tool_count
        for field, raw in head:
            items = list(enumerate(items_of(field, raw)))
            if field.itemwise and len(items) == tool_count:  # one tool each: no other is parsed
                items, index = items[index : index + 1], 0
            for number, item in items:
                parts = [each for each in field.parts(decode(item)) if isinstance(each, Part)]
                if index < len(parts):
                    place = f"[{number}]" if field.itemwise else ""
                    name = next((s for s in fields.spellings if camel_case(s) == field.name), None)
                    return f"{name or field.name}{place}{parts[index].path}", parts[index]
                index -= len(parts)
        raise IndexError(index)

    def _in_messages(self, index: int) -> tuple[str, Part]:
        spans = column(self.rows, "span")[self.head_bytes // ROW_BYTES : index + 1].tolist()
        within = 0
        while not (span := spans.pop()):
            within += 1
        number, field = len(spans) - spans.count(0), self.format.messages_field
        if layout := self.layout:
            start = layout.start + sum(spans) + number * layout.gap
            message, lone = decode(self.body[start : start + span]), None
        else:
            fields = split(self.format, self.body)
            message, lone = decode(fields.messages[number]), fields.lone
        part = [each for each in self.format.parts(message) if isinstance(each, Part)][within]
        if lone is str:
            return field, part
        return f"{field}{part.path}" if lone else f"{field}[{number}]{part.path}", part
