"""Judges the calls of all of a program's processes as they arrive, and saves no request."""

from msgspec.structs import replace

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.logs.collector import Collector
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.turn import SourceLine
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry.observers import Unseen


class Analysis:
    """Not thread-safe. Blame and prices are slow to load, so they wait until the program ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings  # with the program's own prices and cache rules added
        self.recording = Recording()
        self.unseen: set[Unseen] = set()
        self._collector: Collector | None = None
        self._origin_of: dict[int, Origin] = {}  # by the index of a call that missed
        self._origins: dict[Origin, Origin] = {}

    def take(self, event: Event) -> None:
        if event.task:
            self.recording.tasks.append(event.task)
        if event.batch:
            self.recording.calls.append(event.batch)
        if event.unseen:
            self.unseen.add(event.unseen)
        if not event.exchange:
            return
        if event.prices:
            self.settings = replace(self.settings, prices=self.settings.prices | event.prices)
        if self._collector is None:
            rules = self.settings.cache_rules | event.cache_rules
            self.settings = replace(self.settings, cache_rules=rules)
            self._collector = Collector(self.settings, self.recording)
        self._collector.take(event.exchange, event.unfinished)
        self.locate(len(self.recording.calls) - 1, event.origin)

    def locate(self, index: int, origin: Origin) -> None:
        """Say where in the program the recording's call of this index was made."""
        if self.recording.calls[index].miss:
            # An origin lists every file of the program, and most misses share one.
            self._origin_of[index] = self._origins.setdefault(origin, origin)

    def finish(self) -> Recording:
        """The turns, with each miss blamed on a line."""
        calls, blamer = self.recording.calls, Blamer()
        for index, origin in self._origin_of.items():
            if miss := calls[index].miss:
                source = blamer.blame(miss, origin)
                calls[index] = replace(calls[index], source=source, framework=origin.framework)

        def blame(index: int, found: Break) -> SourceLine | None:
            origin = self._origin_of.get(index)
            return blamer.blame(found, origin) if origin else None

        if self._collector:
            self._collector.finish(blame)
        return self.recording
