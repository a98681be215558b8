"""Results that a later request fetches: background responses and batches."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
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
from otel_prefixcache.wire.batches import (
    Counted,
    may_hold_replies,
    read_openai_results,
    read_result,
)
from otel_prefixcache.wire.framing import MAX_EVENT_BYTES
from otel_prefixcache.wire.values import model_of

BACKGROUND_URL: Final = re.compile(r"/responses/(?!input_tokens|compact)[^/?]+(?:/cancel)?(?:\?|$)")
BATCH_URL: Final = re.compile(r"/messages/batches/[^/]+/results|/files/[^/]+/content")
_ID_KEY: Final = b'"custom_id"'  # in every provider's results
_FIRST_LINE_PROBE: Final = 4096
_MOST_SUMS: Final = 64
_BLOCK_BYTES: Final = 1 << 20  # of a file that are read together
_INPUT: Final = attrgetter("input")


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
    """One model's results in a batch file."""

    def __init__(self, call: LiveCall) -> None:
        self.call = call
        self._calls = 0
        self._usage: Usage | None = None
        self._usd = self._uncached_usd = 0.0
        self._priced = False

    def add(self, calls: int, usage: Usage | None, cost: Cost | None) -> None:
        self._calls += calls
        if usage:
            self._usage = _total([self._usage or Usage(0), usage])
        if cost:
            self._priced = True
            self._usd += cost.usd
            self._uncached_usd += cost.uncached_usd or 0

    def end(self, recorder: Recorder) -> None:
        call = self.call
        try:
            call.reply = Reply(model=call.route.model, usage=self._usage)
            cost = Cost(usd=self._usd, wasted_usd=0, uncached_usd=self._uncached_usd)
            turn = recorder.engine.turn(call.exchange(ended=None))
            turn = replace(turn, calls=self._calls, cost=cost if self._priced else None)
            recorder.errors.guarded("telemetry", observers.notify, turn)
            recorder.emitter.describe(call.span, turn, call.session)
        finally:
            call.span.end(time.time_ns())


def _total(usages: list[Usage]) -> Usage:
    return Usage(
        input=sum([each.input for each in usages]),
        cache_read=_sum_if_any([each.cache_read for each in usages]),
        cache_creation=_sum_if_any([each.cache_creation for each in usages]),
        output=_sum_if_any([each.output for each in usages]),
        cache_creation_long=sum([each.cache_creation_long for each in usages]),
    )


def _sum_if_any(counts: list[int | None]) -> int | None:
    return None if counts.count(None) == len(counts) else sum(filter(None, counts))


def _adds_up(usage: Usage) -> bool:
    """Whether it costs as much inside a sum as alone."""
    cached = (usage.cache_read or 0) + (usage.cache_creation or 0)
    return cached <= usage.input and not usage.advisors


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
        self._recognised = False  # a line has shown that the file holds results
        self._replies = 0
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
        if not self._recognised:
            probe = held[:_FIRST_LINE_PROBE] + chunk[:_FIRST_LINE_PROBE]
            if len(probe) >= _FIRST_LINE_PROBE and _ID_KEY not in probe:
                self._held = None
                return
        for start in range(0, len(chunk), _BLOCK_BYTES):
            held += (block := chunk[start : start + _BLOCK_BYTES])
            if (len(held) >= _BLOCK_BYTES or not self._recognised) and b"\n" in block:
                self._read_whole_lines(held)
            elif len(held) > MAX_EVENT_BYTES:
                self._held = None
                self.recorder.errors.unreadable("reply")
            if self._held is None:
                return

    def finish(self, error: BaseException | None) -> None:
        try:
            if self._held:
                self._read_whole_lines(self._held)
            if self._held:
                self._read(bytes(self._held), whole=False)
        finally:
            self._end_sums()

    def _read_whole_lines(self, held: bytearray) -> None:
        end = held.rfind(b"\n") + 1
        lines, held[:end] = bytes(held[:end]), b""
        self._read(lines)

    def _read(self, lines: bytes, *, whole: bool = True) -> None:
        if self._recognised and not may_hold_replies(lines):
            return
        if (results := read_openai_results(lines)) is None:
            results = self._read_each(lines, whole=whole)
        elif not lines.isspace():
            self._recognised = True
        if not results:
            return
        first, self._replies = self._replies, self._replies + len(results)
        counted = self.recorder.background.count(self._key, self._replies)
        groups: dict[tuple[Api, str | None], list[Usage]] = defaultdict(list)
        for api, model, usage in results[max(0, counted - first) :]:
            if usage and _adds_up(usage):
                groups[api, model].append(usage)
            else:
                self._add(api, model_of(model), 1, usage)
        for (api, model), usages in groups.items():
            for alike in self._by_rates(name := model_of(model), sorted(usages, key=_INPUT)):
                self._add(api, name, len(alike), _total(alike))

    def _read_each(self, lines: bytes, *, whole: bool) -> list[Counted]:
        results: list[Counted] = []
        for line in filter(bytes.strip, lines.split(b"\n")):
            try:
                if found := read_result(line):
                    results.append((found[0], found[1].model, found[1].usage))
            except Unreadable:
                if not (whole and (self._recognised or _is_damaged(line))):
                    self._held = None
                    return []
                self.recorder.errors.unreadable("reply")
            self._recognised = True
        return results

    def _by_rates(self, model: str | None, by_size: list[Usage]) -> Iterator[list[Usage]]:
        """Runs of results that can be priced as one. A long prompt may have higher rates."""
        ends = (self._turn(model, 1, usage) for usage in (by_size[0], by_size[-1]))
        if len(set(map(self.recorder.prices.rates_of, ends))) == 1:
            yield by_size
        else:
            yield from self._by_rates(model, by_size[: len(by_size) // 2])
            yield from self._by_rates(model, by_size[len(by_size) // 2 :])

    def _turn(self, model: str | None, calls: int, usage: Usage | None) -> Turn:
        server, started, reply = self._server, self._started, Reply(usage=usage)
        return Turn(
            server=server, model=model, started=started, batch=True, calls=calls, reply=reply
        )

    def _add(self, api: Api, model: str | None, calls: int, usage: Usage | None) -> None:
        recorder = self.recorder
        cost = recorder.prices.price(self._turn(model, calls, usage))
        total = self._sums.get((model, cost is None))
        if total is None:
            if len(self._sums) >= _MOST_SUMS:
                self._end_sums()
            call = recorder.start(api, self._server, model, self._parent, alone=True)
            call.batch, call.timed = True, False
            total = self._sums[model, cost is None] = _Sum(call)
        total.add(calls, usage, cost)

    def _end_sums(self) -> None:
        sums, self._sums = self._sums, {}
        for total in sums.values():
            total.end(self.recorder)
