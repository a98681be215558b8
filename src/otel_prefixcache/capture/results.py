"""Results that a later request fetches: background responses and batches."""

import re
from typing import Any, Final

from opentelemetry import context

from otel_prefixcache.capture.lifetime import Listener
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.model.exchange import Api, Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import Unreadable
from otel_prefixcache.wire.batches import read_result
from otel_prefixcache.wire.streams import MAX_EVENT_BYTES

BACKGROUND_URL: Final = re.compile(r"/responses/(?!input_tokens|compact)[^/?]+(?:/cancel)?(?:\?|$)")
BATCH_URL: Final = re.compile(r"/messages/batches/[^/]+/results|/files/[^/]+/content")
_FIRST_LINE_PROBE: Final = 4096


def _record(
    recorder: Recorder, api: Api, server: Server, reply: Reply, *, batch: bool, alone: bool = True
) -> None:
    """A call whose request this process did not see."""
    call = recorder.start(api, server, reply.model, alone, context.get_current())
    call.reply, call.batch, call.timed = reply, batch, False
    recorder.finish(call)


class Retrieval(Listener):
    """A look at a stored response. The first to find a background one finished counts it."""

    def __init__(self, recorder: Recorder, server: Server, alone: bool) -> None:
        super().__init__(recorder)
        self._alone = alone
        self._server = server

    def finish(self, error: BaseException | None) -> None:
        reply = self.read_reply()
        if not reply.id or reply.pending:
            return
        if call := self.recorder.background.claim(reply.id):
            call.reply = reply
            self.recorder.finish(call)
        elif reply.background and reply.usage and self.recorder.background.first_sight(reply.id):
            _record(self.recorder, "responses", self._server, reply, batch=False, alone=self._alone)


class BatchResults(Listener):
    """A batch's results, or any other file. Lines that were read before are not counted again."""

    def __init__(self, recorder: Recorder, server: Server, url: str) -> None:
        super().__init__(recorder)
        self._server = server
        self._key = f"{server.address}{url}"
        self._line = 0
        self._held: bytearray | None = bytearray()  # None once this is known not to be results

    def feed(self, chunk: bytes) -> bytes:
        self.recorder.errors.guarded("reply", self._take, chunk)
        return chunk

    def _take(self, chunk: bytes) -> None:
        held = self._held
        if held is None:
            return
        if not self._line:
            probe = held[:_FIRST_LINE_PROBE] + chunk[:_FIRST_LINE_PROBE]
            if len(probe) >= _FIRST_LINE_PROBE and b'"custom_id"' not in probe:
                self._held = None
                return
        held += chunk
        if b"\n" in chunk:
            *lines, self._held = held.split(b"\n")
            self._read(lines)
        elif len(held) > MAX_EVENT_BYTES:
            self._held = None
            self.recorder.errors.unreadable("reply")

    def finish(self, error: BaseException | None) -> None:
        if self._held:
            self._read([self._held], whole=False)

    def _read(self, lines: list[Any], *, whole: bool = True) -> None:
        for line in filter(bytearray.strip, lines):
            try:
                result = read_result(bytes(line))
            except Unreadable:
                if not (self._line and whole):
                    self._held = None
                    return
                result = None
                self.recorder.errors.unreadable("reply")
            self._line += 1
            if self.recorder.background.first_sight(self._key, self._line) and result:
                _record(self.recorder, result[0], self._server, result[1], batch=True)
