"""What only the calling process knows: which files are the program, and which line called."""

import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from msgspec import Struct

_PACKAGE = Path(__file__).parents[2]
_DEMO_AGENTS = _PACKAGE / "cli" / "demo" / "agents.py"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = {"site-packages", "dist-packages"}
_PLUMBING = {"anthropic", "openai", "wrapt", "httpx", "httpx2", "anyio", "opentelemetry"}


class Origin(Struct, frozen=True):
    frames: tuple[tuple[str, int], ...] = ()  # the program's own, innermost first
    modules: tuple[str, ...] = ()  # the program's own loaded files
    folder: str = "."

    @classmethod
    def here(cls, stack: Iterable[tuple[str, int]]) -> "Origin":
        frames = [(_absolute(file), line or 0) for file, line in stack if _rank(file)]
        own = [frame for frame in frames if _rank(frame[0]) == 2]
        # Reading __file__ as an attribute would make a lazy module load itself.
        loaded = (_file_of(module) for module in list(sys.modules.values()))
        modules = {_absolute(file) for file in loaded if file and _rank(file) == 2}
        try:
            folder = str(Path.cwd())
        except OSError:  # it was deleted
            folder = "."
        # A program that was installed has no frames outside site-packages.
        return cls(tuple(own or frames), tuple(sorted(modules)), folder)


def _file_of(module: object) -> str | None:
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
    """2 for the program's own file, 1 for an installed package's, 0 for one never to blame."""
    path = Path(file)
    if path == _DEMO_AGENTS:
        return 2
    if path.is_relative_to(_PACKAGE) or not path.is_file():
        return 0
    if _INSTALLED.intersection(path.parts):
        return 0 if _PLUMBING.intersection(path.parts) else 1
    return 0 if path.is_relative_to(_STANDARD_LIBRARY) else 2
