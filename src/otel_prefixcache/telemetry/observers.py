"""Finished calls, for tools in the same process: `run`, `demo` and the test guard."""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from traceback import walk_stack
from typing import Final

from msgspec import Struct

from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.settings import Settings

Stack = tuple[tuple[str, int], ...]
_MOST_FRAMES: Final = 100


class Observation(Struct, frozen=True, kw_only=True):
    exchange: Exchange
    stack: Stack  # the file and line of each frame that made the call, innermost first
    settings: Settings  # those that the program was instrumented with
    unfinished: Iterable[Exchange] = ()  # for `Engine.turn`


class Unseen(Struct, frozen=True):
    """A library in use whose model calls no hook reaches."""

    library: str
    way_round: str  # an instruction, in lower case
    proxy_sees: bool = False  # `run --proxy` does reach them

    def __str__(self) -> str:
        return f"{self.library} (to see them, {self.way_round})"


Observer = Callable[[Observation | Task | Turn], None]  # a Turn sums a batch file for one model
subscribed: Final[list[Observer]] = []
# Set while the instrumentor is waiting to be needed, under OTEL_SDK_DISABLED.
on_subscribe: Callable[[], None] | None = None
_unseen: Final[list[Unseen]] = []
_unseen_watchers: Final[list[Callable[[Unseen], None]]] = []


def subscribe(observer: Observer) -> Callable[[], None]:
    """Returns the function that ends the subscription."""
    subscribed.append(observer)
    if on_subscribe:
        on_subscribe()
    return lambda: subscribed.remove(observer)


def notify(event: Observation | Task | Turn) -> None:
    for observer in tuple(subscribed):
        observer(event)


def watch_unseen(watcher: Callable[[Unseen], None]) -> None:
    """For the rest of the process. The watcher hears first of those found already."""
    _unseen_watchers.append(watcher)
    for unseen in tuple(_unseen):
        watcher(unseen)


def notify_unseen(unseen: Unseen) -> bool:
    """Returns whether anyone is watching, and so will tell the user."""
    if unseen not in _unseen:
        _unseen.append(unseen)
        for watcher in tuple(_unseen_watchers):
            watcher(unseen)
    return bool(_unseen_watchers)


def calling_stack() -> Stack:
    frames = islice(walk_stack(sys._getframe(1)), _MOST_FRAMES)
    return tuple((frame.f_code.co_filename, line) for frame, line in frames)
