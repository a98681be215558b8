"""Judges the calls of all of a program's processes as they arrive, and saves no request."""

from msgspec.structs import replace

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.settings import Settings


class Analysis:
    """Not thread-safe. Blame and prices are slow to load, so they wait until the program ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings  # with the program's own prices and cache rules added
        self._engine: Engine | None = None
        self._recording = Recording()
        self._misses: list[tuple[int, Break, Origin]] = []  # each with its call's index
        self._origins: dict[Origin, Origin] = {}

    def take(self, event: Event) -> None:
        if event.task:
            self._recording.tasks.append(event.task)
        if not event.exchange:
            return
        if event.prices:
            self.settings = replace(self.settings, prices=self.settings.prices | event.prices)
        self._engine = self._engine or self._start_engine(event)
        turn = self._engine.turn(event.exchange, unfinished=event.unfinished)
        if turn.verdict and turn.verdict.miss:
            # An origin lists every file of the program, and most misses share one.
            origin = self._origins.setdefault(event.origin, event.origin)
            self._misses.append((len(self._recording.calls), turn.verdict.miss, origin))
        self._recording.calls.append(turn)

    def finish(self) -> Recording:
        """The turns, with each miss blamed on a line."""
        calls, blamer = self._recording.calls, Blamer()
        for index, miss, origin in self._misses:
            calls[index] = replace(calls[index], source=blamer.blame(miss, origin))
        return self._recording

    def _start_engine(self, first_call: Event) -> Engine:
        rules = self.settings.cache_rules | first_call.cache_rules
        self.settings = replace(self.settings, cache_rules=rules)
        return Engine(
            memory=int(self.settings.max_memory_mb * 2**20),
            rules=rules,
            hash_key=self.settings.hash_key,
            on_error=self._warn,
        )

    def _warn(self, stage: str, error: Exception) -> None:
        # The error's message is left out, because it can quote the prompt.
        warning = f"an internal error ({type(error).__name__}, in {stage}) left calls unjudged"
        if warning not in self._recording.warnings:
            self._recording.warnings.append(warning)
