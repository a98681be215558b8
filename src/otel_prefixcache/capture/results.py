"""Results that a later request fetches: background responses and batches."""

import re
import time
from typing import Final

from msgspec import json
from msgspec.structs import replace
from opentelemetry import context

from otel_prefixcache.capture.lifetime import Listener
from otel_prefixcache.capture.live_call import LiveCall
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.model.exchange import Api, Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import Cost, Turn
from otel_prefixcache.telemetry import observers
from otel_prefixcache.wire import Unreadable
from otel_prefixcache.wire.batches import read_result
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES

BACKGROUND_URL: Final = re.compile(r"/responses/(?!input_tokens|compact)[^/?]+(?:/cancel)?(?:\?|$)")
BATCH_URL: Final = re.compile(r"/messages/batches/[^/]+/results|/files/[^/]+/content")
_ID_KEY: Final = b'"custom_id"'  # in every provider's results
_FIRST_LINE_PROBE: Final = 4096
_MOST_SUMS: Final = 64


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
        elif reply.background and reply.usage and not self.recorder.background.count(reply.id):
            call = self.recorder.start(
                "responses", self._server, reply.model, context.get_current(), alone=self._alone
            )
            call.reply, call.timed = reply, False  # another process sent the request
            self.recorder.finish(call)


class _Sum:
    """One model's results in a batch file. Each is priced alone, since size changes the rate."""

    def __init__(self, call: LiveCall) -> None:
        self.call = call
        self._calls = 0
        self._usage = Usage(0)
        self._usd = self._uncached_usd = 0.0
        self._billed = self._priced = False

    def add(self, usage: Usage | None, cost: Cost | None) -> None:
        self._calls += 1
        if usage:
            self._billed, total = True, self._usage
            self._usage = Usage(
                input=total.input + usage.input,
                cache_read=_plus(total.cache_read, usage.cache_read),
                cache_creation=_plus(total.cache_creation, usage.cache_creation),
                output=_plus(total.output, usage.output),
                cache_creation_long=total.cache_creation_long + usage.cache_creation_long,
            )
        if cost:
            self._priced = True
            self._usd += cost.usd
            self._uncached_usd += cost.uncached_usd or 0

    def end(self, recorder: Recorder) -> None:
        call = self.call
        try:
            call.reply = Reply(model=call.route.model, usage=self._usage if self._billed else None)
            cost = Cost(usd=self._usd, wasted_usd=0, uncached_usd=self._uncached_usd)
            turn = recorder.engine.turn(call.exchange(ended=None))
            turn = replace(turn, calls=self._calls, cost=cost if self._priced else None)
            recorder.errors.guarded("telemetry", observers.notify, turn)
            recorder.emitter.describe(call.span, turn, call.session)
        finally:
            call.span.end(time.time_ns())


def _plus(total: int | None, more: int | None) -> int | None:
    return total if more is None else (total or 0) + more


def _is_damaged(line: bytes) -> bool:
    """A result's line that is not JSON, as against a line of some other file."""
    try:
        json.decode(line)
    except (ValueError, RecursionError):
        return line.startswith(b"{") and _ID_KEY in line
    return False


class BatchResults(Listener):
    """A batch's results, or any other file. Lines that were read before are not counted again."""

    def __init__(self, recorder: Recorder, server: Server, url: str) -> None:
        super().__init__(recorder)
        self._server = server
        self._key = f"{server.address}{url}"
        self._parent = context.get_current()
        self._started = time.time()
        self._line = 0
        # By model, and by whether the price is known, so that a sum's cost covers all of it.
        self._sums: dict[tuple[str | None, bool], _Sum] = {}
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
            if len(probe) >= _FIRST_LINE_PROBE and _ID_KEY not in probe:
                self._held = None
                return
        held += chunk
        if b"\n" in chunk:
            *lines, rest = bytes(held).split(b"\n")
            self._held = bytearray(rest)
            self._read(lines)
        elif len(held) > MAX_EVENT_BYTES:
            self._held = None
            self.recorder.errors.unreadable("reply")

    def finish(self, error: BaseException | None) -> None:
        try:
            if self._held:
                self._read([bytes(self._held)], whole=False)
        finally:
            self._end_sums()

    def _read(self, lines: list[bytes], *, whole: bool = True) -> None:
        results, first = [], self._line
        for line in filter(bytes.strip, lines):
            try:
                results.append(read_result(line))
            except Unreadable:
                if not (whole and (self._line or _is_damaged(line))):
                    self._held = None
                    return
                results.append(None)
                self.recorder.errors.unreadable("reply")
            self._line += 1
        counted = self.recorder.background.count(self._key, self._line)
        for result in filter(None, results[max(0, counted - first) :]):
            self._add(*result)

    def _add(self, api: Api, reply: Reply) -> None:
        recorder, model = self.recorder, reply.model
        cost = recorder.prices.price(
            Turn(server=self._server, model=model, started=self._started, batch=True, reply=reply)
        )
        total = self._sums.get((model, cost is None))
        if total is None:
            if len(self._sums) >= _MOST_SUMS:
                self._end_sums()
            call = recorder.start(api, self._server, model, self._parent, alone=True)
            call.batch, call.timed = True, False
            total = self._sums[model, cost is None] = _Sum(call)
        total.add(reply.usage, cost)

    def _end_sums(self) -> None:
        sums, self._sums = self._sums, {}
        for total in sums.values():
            total.end(self.recorder)
