"""Finds a prompt's blocks again in the bytes of its request."""

from msgspec import Raw, Struct

from otel_prefixcache.model.prompt import ROW_BYTES, Block, column, without_credentials
from otel_prefixcache.wire.dialect import Dialect, decode
from otel_prefixcache.wire.envelope import Frame, is_deferred, split, system_parts, tool_elements
from otel_prefixcache.wire.history import parts_of


class Body(Struct, frozen=True, gc=False):
    """A request's bytes, with what it takes to find any one block in them."""

    dialect: Dialect
    body: bytes
    start: int  # of the first message
    frame: Frame
    rows: bytes  # the whole prompt's
    bare_text: bool  # the messages were one string

    @property
    def size(self) -> int:
        return len(self.body)

    def block(self, index: int) -> Block:
        envelope = self.frame.envelope
        tool_count, in_envelope = envelope.tool_count, len(envelope.rows) // ROW_BYTES
        if index >= in_envelope:
            return self._message_block(index, in_envelope)
        if index >= tool_count:
            raw = self._field(self.dialect.system_field or "")
            path, value, *_ = system_parts(self.dialect, raw)[0][index - tool_count]
            return Block(path, value)
        tools = list(enumerate(tool_elements(self._field("tools"))))
        if len(tools) > tool_count:
            tools = [(i, raw) for i, raw in tools if not is_deferred(decode(raw))]
        number, raw = tools[index]
        return Block(f"tools[{number}]", without_credentials(decode(raw)))

    def _field(self, name: str) -> Raw | bytes:
        if place := self.frame.places.get(name):
            return self.body[place]
        rest = self.body[: self.start] + self.body[-self.frame.after_length :]
        raw: Raw = split(self.dialect, rest)[name]
        return raw

    def _message_block(self, index: int, in_envelope: int) -> Block:
        spans = column(self.rows, "span")[in_envelope : index + 1].tolist()
        later_blocks = 0
        while not (span := spans.pop()):
            later_blocks += 1
        number = len(spans) - spans.count(0)
        start = self.start + sum(spans) + number
        message = decode(self.body[start : start + span])
        path, value, *_ = parts_of(self.dialect, message)[later_blocks]
        field = self.dialect.messages_field
        path = field if self.bare_text else f"{field}[{number}]{path}"
        return Block(path, without_credentials(value))
