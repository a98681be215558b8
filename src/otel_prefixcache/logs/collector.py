"""The way from exchanges to a recording, for `run`, `demo` and captures alike."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.verdict.replay.remedies import Blame, with_remedies
from otel_prefixcache.engine.verdict.replay.trace import MEMORY, Trace
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.settings import Settings


def engine_for(settings: Settings, recording: Recording) -> Engine:
    """An engine whose faults become the recording's warnings."""
    return Engine(
        memory=int(settings.max_memory_mb * 2**20),
        rules=settings.cache_rules,
        hash_key=settings.hash_key,
        on_error=lambda stage, error: _warn_of(recording, stage, error, "left calls unjudged"),
    )


def _warn_of(recording: Recording, stage: str, error: Exception, result: str) -> None:
    # The error's message is left out, because it can quote the prompt.
    warning = f"an internal error ({type(error).__name__}, in {stage}) {result}"
    if warning not in recording.warnings:
        recording.warnings.append(warning)


class Collector:
    """Judges calls that could have shared a cache. Several may fill one recording, in turn."""

    def __init__(self, settings: Settings, recording: Recording | None = None) -> None:
        self.recording = recording or Recording()
        self._engine = engine_for(settings, self.recording)
        self._trace: Trace | None = Trace(RuleBook(settings.cache_rules))
        self._strict = settings.strict

    def take(self, exchange: Exchange, unfinished: Iterable[Exchange] = ()) -> Turn:
        """Appends the turn to the recording's calls."""
        prompt = None
        with suppress(Exception):  # `turn` then reads it again, and reports the fault
            prompt = self._engine.read(exchange)
        turn = self._engine.turn(exchange, prompt, unfinished)
        if self._trace and prompt:
            with self._planning():
                self._trace.add(len(self.recording.calls), turn, prompt, exchange)
        self.recording.calls.append(turn)
        return turn

    def finish(self, blame: Blame | None = None) -> Recording:
        """Gives the calls their remedies, from which the report makes the fix plan."""
        if self._trace and self._trace.overflowed:
            self.recording.warnings.append(
                f"the prompts changed too much to be replayed in {MEMORY >> 20} MB, so the fix "
                "plan has no predictions. Give it fewer calls at a time"
            )
        elif self._trace:
            with self._planning():
                with_remedies(self.recording.calls, self._trace, blame)
        self._trace = None
        return self.recording

    @contextmanager
    def _planning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._strict or isinstance(error, MemoryError):
                raise
            self._trace = None
            _warn_of(self.recording, "replay", error, "left the fix plan without predictions")
