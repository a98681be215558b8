"""Events to a recording, with each miss blamed on a line."""

from collections.abc import Iterator

from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.logs import otlp
from otel_prefixcache.logs.recording import Call, Recording


def record(events: list[Event]) -> Recording:
    recording, blamer = Recording(), Blamer()
    for event in events:
        if event.task:
            recording.tasks.append(event.task)
        if turn := event.turn:
            miss = turn.verdict.miss if turn.verdict else None
            source = blamer.blame(miss, event.origin) if miss and event.origin else None
            recording.calls.append(Call.of(turn, source))
    return recording


def saved_lines(events: list[Event], recording: Recording, excerpts: bool) -> Iterator[bytes]:
    turns = [event.turn for event in events if event.turn]
    for turn, call in zip(turns, recording.calls, strict=True):
        yield otlp.turn_line(turn, call, excerpts)
    yield from map(otlp.task_line, recording.tasks)
