"""What only the calling process knows: which files are the program, and which line called."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise, takewhile
from pathlib import Path

from msgspec import Struct

_PACKAGE = Path(__file__).parents[2]
_DEMO_AGENTS = _PACKAGE / "cli" / "demo" / "agents.py"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_NEVER_BLAMED, _LIBRARY, _OWN = range(3)
_INSTALLED = {"site-packages", "dist-packages"}
_PLUMBING = {"anthropic", "openai", "wrapt", "httpx", "httpx2", "anyio", "opentelemetry"}
_FRAMEWORKS = {
    **{
        name: name for name in ("strands", "agno", "litellm", "pydantic_ai", "crewai", "smolagents")
    },
    **dict.fromkeys(("langchain", "langchain_core"), "langchain"),
}


class Origin(Struct, frozen=True):
    frames: tuple[tuple[str, int], ...] = ()  # the program's own, innermost first
    modules: tuple[str, ...] = ()  # the program's own loaded files
    folder: str = "."
    framework: str | None = None  # the one that made the call

    @classmethod
    def here(cls, stack: Iterable[tuple[str, int]]) -> "Origin":
        stack = tuple(stack)
        frames = [(_absolute(file), line or 0) for file, line in stack if _rank(file)]
        own = [frame for frame in frames if _rank(frame[0]) == _OWN]
        try:
            folder = str(Path.cwd())
        except OSError:  # it was deleted
            folder = "."
        # A program that was installed has no frames outside site-packages.
        return cls(tuple(own or frames), _own_modules(len(sys.modules)), folder, _framework(stack))


def _framework(stack: Iterable[tuple[str, int]]) -> str | None:
    """The framework between the program and the call. Any other that it runs under sets nothing."""
    inside = takewhile(lambda file: _rank(file) != _OWN, (file for file, _ in stack))
    found = [name for file in inside if (name := _FRAMEWORKS.get(_package(file)))]
    # The others can call through LiteLLM, and then the user has their settings to hand.
    return min(found, key=lambda name: name == "litellm", default=None)


@cache
def _package(file: str) -> str:
    parts = Path(file).parts
    return next((name for folder, name in pairwise(parts) if folder in _INSTALLED), "")


@lru_cache(maxsize=1)
def _own_modules(_modules_loaded: int) -> tuple[str, ...]:
    """Every call asks, so the answer is kept until the number of modules changes."""
    files = (_file_of(module) for module in list(sys.modules.values()))
    return tuple(sorted({_absolute(file) for file in files if file and _rank(file) == _OWN}))


def _file_of(module: object) -> str | None:
    """Reading __file__ as an attribute would make a lazy module load itself."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) and file.endswith(".py") else None


@cache
def _absolute(file: str) -> str:
    return str(Path(file).absolute())


@cache
def _rank(file: str) -> int:
    path = Path(file)
    if path == _DEMO_AGENTS:
        return _OWN
    # Path.is_file raises for a file that the program, after changing its user, may not see.
    if path.is_relative_to(_PACKAGE) or not os.path.isfile(file):  # noqa: PTH113
        return _NEVER_BLAMED
    if _INSTALLED.intersection(path.parts):
        return _NEVER_BLAMED if _PLUMBING.intersection(path.parts) else _LIBRARY
    return _NEVER_BLAMED if path.is_relative_to(_STANDARD_LIBRARY) else _OWN
