"""What only the calling process knows: the program's code, its calling line and its framework."""

import asyncio
import sys
from collections.abc import Iterable
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

from msgspec import Struct

from otel_prefixcache.cli.blame import files
from otel_prefixcache.cli.blame.files import Cell, is_own, package_of
from otel_prefixcache.telemetry import observers
from otel_prefixcache.telemetry.observers import Stack

_FRAMEWORKS = {  # by the package that sends their requests
    "agno": "agno",
    "crewai": "crewai",
    "langchain_core": "langchain",
    "litellm": "litellm",
    "pydantic_ai": "pydantic_ai",
    "smolagents": "smolagents",
    "strands": "strands",
}
# These only carry a call, so a line that waits in one of them is making a call of its own.
_CLIENTS = {
    *("", "otel_prefixcache", "opentelemetry", "wrapt", "anthropic", "openai", "botocore"),
    *("aiobotocore", "httpx", "httpx2", "httpcore", "httpcore2", "aiohttp", "anyio"),
}
_EVENT_LOOP = asyncio.events.__file__, asyncio.runners.__file__
_MOST_TASKS = 200


class Origin(Struct, frozen=True):
    frames: Stack = ()  # the program's own, innermost first
    modules: tuple[str, ...] = ()  # the program's own loaded files
    folder: str = "."
    framework: str | None = None  # the one that made the call
    cells: tuple[Cell, ...] = ()  # the latest first

    @classmethod
    def here(cls, stack: Iterable[tuple[str, int]]) -> "Origin":
        """Ask as the call ends, while any thread or task that started it is still waiting."""
        stack = _with_those_who_await(tuple(stack))
        inside = _inside(stack)
        try:
            folder = str(Path.cwd())
        except OSError:  # it was deleted
            folder = "."
        return cls(
            _calling_frames(stack, inside),
            files.own_modules(),
            folder,
            _framework(inside),
            files.cells(),
        )


def _inside(stack: Stack) -> list[str]:
    """The files between the call and the program's innermost line."""
    return list(takewhile(lambda file: not is_own(file), (file for file, _ in stack)))


def _own(stack: Stack) -> Stack:
    return tuple((files.absolute(file), line or 0) for file, line in stack if is_own(file))


def _with_those_who_await(stack: Stack) -> Stack:
    """A client's coroutine can be a task of its own, as under `gather`, with no caller in sight."""
    in_task = _before_the_loop(stack)
    if in_task == stack or not _is_bare(in_task) or not asyncio._get_running_loop():
        return stack
    # This task is ending the call, so it made it or is reading its stream.
    ending = _before_the_loop(_stack_of(sys._getframe()))
    callers = tuple(dropwhile(lambda frame: frame[0] != observers.__file__, ending))
    task = asyncio.current_task()
    awaiting = {
        awaited: each
        for each in islice(asyncio.all_tasks(), _MOST_TASKS)
        if (future := getattr(each, "_fut_waiter", None))
        for awaited in getattr(future, "_children", [future])
    }
    while task := awaiting.pop(task, None):
        callers += _awaits(task)
    if _is_bare(callers):
        # `asyncio.wait` leaves no link to follow, but only one framework may be at work.
        waiting = (frame for other in _others() for frame in other)
        busy = {name: frame for frame in waiting if (name := _FRAMEWORKS.get(package_of(frame[0])))}
        callers += tuple(busy.values()) if len(busy) == 1 else ()
    return (*in_task, *callers, *stack[len(in_task) :])


def _is_bare(stack: Stack) -> bool:
    return not any(is_own(file) or package_of(file) not in _CLIENTS for file, _ in stack)


def _before_the_loop(stack: Stack) -> Stack:
    return tuple(takewhile(lambda frame: frame[0] not in _EVENT_LOOP, stack))


def _framework(inside: list[str]) -> str | None:
    found = [name for file in inside if (name := _FRAMEWORKS.get(package_of(file)))]
    # The others can call through LiteLLM, and then the user has their settings to hand.
    return min(found, key=lambda name: name == "litellm", default=None)


def _calling_frames(stack: Stack, inside: list[str]) -> Stack:
    in_task = _before_the_loop(stack)
    if len(inside) < len(in_task):
        return _own(stack)
    tasks = _tasks()
    if tasks and not _entered(stack) and not any(map(_own, tasks)) and _own(stack):
        return _own(stack)  # asyncio.run(library.run()), with no coroutine of the program's own
    # A library called from a thread or task of its own. The line that is waiting in that library
    # made the call, unlike one that only runs the event loop. Of several, any might have.
    libraries = {package_of(file) for file, _ in in_task} - _CLIENTS
    waiting = {
        own[0]: own
        for other in (stack, *_others())
        if _entered(other) in libraries and (own := _own(other))
    }
    return next(iter(waiting.values())) if len(waiting) == 1 else ()


def _entered(stack: Stack) -> str:
    """The installed package that the program's innermost line called."""
    called = takewhile(lambda file: file not in _EVENT_LOOP, reversed(_inside(stack)))
    return next(filter(None, map(package_of, called)), "")


def _others() -> list[Stack]:
    return [*_tasks(), *map(_stack_of, sys._current_frames().values())]


def _tasks() -> list[Stack]:
    running = asyncio.all_tasks() if asyncio._get_running_loop() else ()
    return [_awaits(task) for task in islice(running, _MOST_TASKS)]


def _stack_of(top: FrameType) -> Stack:
    return tuple((frame.f_code.co_filename, line) for frame, line in walk_stack(top))


def _awaits(task: "asyncio.Task[Any]") -> Stack:
    """The stack of a task that is not running."""
    frames = []
    coroutine: object = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append((frame.f_code.co_filename, frame.f_lineno))
        coroutine = getattr(coroutine, "cr_await", None)
    return tuple(reversed(frames))
