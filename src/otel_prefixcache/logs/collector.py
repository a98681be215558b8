"""The way from exchanges to a recording, for `run`, `demo` and captures alike."""

from collections.abc import Iterable

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.settings import Settings


def engine_for(settings: Settings, recording: Recording) -> Engine:
    """An engine whose faults become the recording's warnings."""

    def warn(stage: str, error: Exception) -> None:
        # The error's message is left out, because it can quote the prompt.
        warning = f"an internal error ({type(error).__name__}, in {stage}) left calls unjudged"
        if warning not in recording.warnings:
            recording.warnings.append(warning)

    return Engine(
        memory=int(settings.max_memory_mb * 2**20),
        rules=settings.cache_rules,
        hash_key=settings.hash_key,
        on_error=warn,
    )


class Collector:
    """Judges calls that could have shared a cache. Several may fill one recording, in turn."""

    def __init__(self, settings: Settings, recording: Recording | None = None) -> None:
        self.recording = recording or Recording()
        self._engine = engine_for(settings, self.recording)

    def take(self, exchange: Exchange, unfinished: Iterable[Exchange] = ()) -> Turn:
        """Appends the turn to the recording's calls."""
        turn = self._engine.turn(exchange, unfinished=unfinished)
        self.recording.calls.append(turn)
        return turn
