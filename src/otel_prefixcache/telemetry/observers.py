"""Finished calls, for tools in the same process: `run`, `demo` and the test guard."""

import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from typing import Final

from msgspec import Struct

from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.turn import Task, Turn

Stack = tuple[tuple[str, int], ...]
_MOST_FRAMES: Final = 100


class Observation(Struct, frozen=True):
    turn: Turn  # its miss holds the excerpt, whatever CAPTURE_EXCERPT says
    exchange: Exchange
    prompt: Prompt | None
    stack: Stack  # the file and line of each frame that made the call, innermost first


Observer = Callable[[Observation | Task], None]
subscribed: Final[list[Observer]] = []


def subscribe(observer: Observer) -> Callable[[], None]:
    """Returns the function that ends the subscription."""
    subscribed.append(observer)
    return lambda: subscribed.remove(observer)


def calling_stack() -> Stack:
    frames = islice(walk_stack(sys._getframe(1)), _MOST_FRAMES)
    return tuple((frame.f_code.co_filename, line) for frame, line in frames)
