"""Puts the calls of all captures in time order, then has them judged."""

from contextlib import closing
from pathlib import Path
from typing import Final

from msgspec import Struct, json
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otel_prefixcache.logs.captures.spool import Spool, Ticket
from otel_prefixcache.logs.collector import Collector
from otel_prefixcache.logs.files import DECODE_ERRORS
from otel_prefixcache.logs.http_calls import HttpCall
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.settings import Settings

_SAMPLE: Final = 16  # requests, which show whether a file's keys were sorted


class _Waiting(Struct, gc=False):
    exchange: Exchange  # without its request
    request: Ticket
    duration: float | None
    order: float | None  # when it started, or else the call before it in its file


class Timeline:
    """Recorders write a call when it ends, and files come in any order."""

    def __init__(self) -> None:
        self._requests = Spool()
        self._seen: set[tuple[str, float, int]] = set()
        self._file: list[_Waiting] = []
        self._sorted_keys = True  # the file's recorder sorts them
        # Calls that can be compared, by the untimed file that they are from, and `_sorted_keys`.
        self._groups: dict[tuple[Path | None, bool], list[_Waiting]] = {}

    def add(self, call: HttpCall) -> bool:
        """False if it proves to be no model call."""
        exchange = call.exchange()
        if exchange is None:
            return False
        request, started = exchange.request or b"", exchange.started
        if exchange.reply.id and started:
            identity = exchange.reply.id, started, xxh3_64_intdigest(request)
            if identity in self._seen:
                return True  # a copy, as when a folder holds a file and its archive
            self._seen.add(identity)
        if request and self._sorted_keys and len(self._file) < _SAMPLE:
            self._sorted_keys = call.parsed and _has_sorted_keys(request)
        order = started or (self._file[-1].order if self._file else None)
        without = replace(exchange, request=None)
        self._file.append(_Waiting(without, self._requests.put(request), call.duration, order))
        return True

    def end_file(self, path: Path) -> None:
        """Nothing says that a file with no times shared a cache with any other."""
        if calls := self._file:
            first = next((call.order for call in calls if call.order), None)
            for call in calls:
                call.order = call.order or first
            self._groups.setdefault((None if first else path, self._sorted_keys), []).extend(calls)
        self._file, self._sorted_keys = [], True

    def judge(self, settings: Settings, recording: Recording) -> None:
        doubtful = 0
        with closing(self._requests):
            for (_, sorted_keys), calls in self._groups.items():
                collector = Collector(settings, recording)
                for call in sorted(calls, key=lambda call: call.order or 0):
                    request = self._requests.get(call.request) or None
                    turn = collector.take(replace(call.exchange, request=request))
                    if turn.duration is None and call.duration:
                        recording.calls[-1] = replace(turn, duration=call.duration)
                    miss = turn.miss
                    doubtful += bool(sorted_keys and miss and miss.cause == "provider_miss")
                collector.finish()
        if doubtful:
            recording.warnings.append(
                f"the recorder sorted the requests' keys, so a change in their order cannot be "
                f"seen. It may be behind what is reported as provider_miss ({doubtful:,} in all)"
            )


def _has_sorted_keys(request: bytes) -> bool:
    try:
        value = json.decode(request)
        return json.encode(value) == json.encode(value, order="sorted")
    except DECODE_ERRORS:
        return False
