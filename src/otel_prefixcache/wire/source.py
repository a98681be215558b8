"""Finds a prompt's blocks again in the bytes of its request."""

from sys import getsizeof
from typing import Final

from msgspec import Raw, Struct

from otel_prefixcache.model.prompt import ROLES, ROW_BYTES, TOOL, column
from otel_prefixcache.model.scratch import once_per_call
from otel_prefixcache.wire.blocks import Part, WireBlock, decode, parsed
from otel_prefixcache.wire.dialect import Aside, RequestFormat
from otel_prefixcache.wire.fields import Split, items_of, setting_values, small_fields, split
from otel_prefixcache.wire.spelling import camel_case

_LONG_TEXT: Final = 8000  # characters


class Layout(Struct, frozen=True, gc=False):
    """Where the messages lie in a body, if that is known. It saves scanning them."""

    start: int
    stop: int
    gap: int  # bytes between one message and the next


class RequestBody(Struct, eq=False, gc=False):
    format: RequestFormat
    body: bytes
    rows: bytes  # the whole prompt's
    head_bytes: int  # of those rows, the envelope's
    layout: Layout | None = None
    other_fields: Split | None = None  # with a layout, if they are views of `body` and not copies
    # A block that its own call had to look at, as the next call that misses there will again.
    _kept: tuple[int, WireBlock] | None = None
    _size: int | None = None

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body

    @property
    def size(self) -> int:
        """What it keeps alive. Once a store has asked, it keeps no more."""
        if self._size is None:
            self._size = len(self.body) + (getsizeof(self._kept[1].text()) if self._kept else 0)
        return self._size

    @once_per_call
    def block(self, index: int) -> WireBlock:
        if self._kept and self._kept[0] == index:
            return self._kept[1]
        in_head = index < self.head_bytes // ROW_BYTES
        path, part = self._in_head(index) if in_head else self._in_messages(index)
        vocabulary = self.format.vocabulary
        block = WireBlock(path, vocabulary.without_credentials(part.value), vocabulary)
        if self._size is None and not self._kept and self._is_worth_keeping(part.value):
            self._kept = index, block
        return block

    def _is_worth_keeping(self, value: object) -> bool:
        """Text sent as `\\u` escapes is slow to decode, and then takes a third of the room."""
        text, _ = self.format.vocabulary.lone_text(value) or ("", "")
        is_long = len(text) >= _LONG_TEXT and not text.isascii()
        return is_long and 2 * getsizeof(text) <= len(self.body)

    def setting(self, path: str) -> str | None:
        others, format = self._fields().others, self.format
        values = setting_values(format, small_fields(format, others))
        for field, raw in zip(format.head, others, strict=False):
            if len(raw) and not field.itemwise and path.startswith(field.name):
                found = field.parts(decode(raw))
                values |= {each.path: each.value for each in found if isinstance(each, Aside)}
        return format.vocabulary.as_text(values[path]) if path in values else None

    @once_per_call
    def _fields(self) -> Split:
        """The fields. The messages are left out if the layout is there to find them by."""
        if self.other_fields:
            return self.other_fields
        body, layout = self.body, self.layout
        return split(self.format, body[: layout.start] + body[layout.stop :] if layout else body)

    def _in_head(self, index: int) -> tuple[str, Part]:
        tool_count = self.rows[: self.head_bytes][ROLES].count(TOOL)
        fields = self._fields()
        head = list(enumerate(self.format.head))
        if index >= tool_count:
            head, index = head[1:], index - tool_count
        for which, field in head:
            numbers = range(len(self._head_items(which)))
            if field.itemwise and len(numbers) == tool_count:  # one tool each: no other is parsed
                numbers, index = numbers[index : index + 1], 0
            for number in numbers:
                parts = self._head_parts(which, number)
                if index < len(parts):
                    place = f"[{number}]" if field.itemwise else ""
                    name = next((s for s in fields.spellings if camel_case(s) == field.name), None)
                    return f"{name or field.name}{place}{parts[index].path}", parts[index]
                index -= len(parts)
        raise IndexError(index)

    @once_per_call
    def _head_items(self, which: int) -> list[Raw]:
        return items_of(self.format.head[which], self._fields().others[which])

    @once_per_call
    def _head_parts(self, which: int, number: int) -> list[Part]:
        found = parsed(self.format.head[which].parts, self._head_items(which)[number])
        return [each for each in found if isinstance(each, Part)]

    def _in_messages(self, index: int) -> tuple[str, Part]:
        spans = column(self.rows, "span")[self.head_bytes // ROW_BYTES : index + 1].tolist()
        within = 0
        while not (span := spans.pop()):
            within += 1
        number, field = len(spans) - spans.count(0), self.format.messages_field
        parts, lone = self._message(number, sum(spans), span)
        part = parts[within]
        if lone is str:
            return field, part
        return f"{field}{part.path}" if lone else f"{field}[{number}]{part.path}", part

    @once_per_call
    def _message(self, number: int, spans_before: int, span: int) -> tuple[list[Part], type | None]:
        raw: Raw | memoryview
        if layout := self.layout:
            start = layout.start + spans_before + number * layout.gap
            raw, lone = memoryview(self.body)[start : start + span], None
        else:
            fields = self._fields()
            raw, lone = fields.messages[number], fields.lone
        return [each for each in parsed(self.format.parts, raw) if isinstance(each, Part)], lone
