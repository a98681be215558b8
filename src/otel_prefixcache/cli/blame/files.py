"""Tells the user's own files and notebook cells from everything else that is on a stack."""

import linecache
import os
import sys
import sysconfig
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

_PACKAGE = Path(__file__).parents[2]
_DEMO_AGENTS = _PACKAGE / "cli" / "demo" / "agents.py"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_LAUNCHERS = {
    Path(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(key)))
    for key in ("prefix", "user")
}
_INSTALLED = {"site-packages", "dist-packages"}
_DEBUGGERS = {"debugpy", "pydev"}  # editors keep theirs outside site-packages
_MOST_CELLS = 200  # the latest; each call under `run` carries them


class Cell(Struct, frozen=True):
    """A notebook cell that has run. No file holds its code."""

    file: str  # as on the stack
    number: int
    code: str


def is_own(file: str) -> bool:
    return file in _cell_numbers() or _is_own_file(file)


@cache
def _is_own_file(file: str) -> bool:
    path = Path(file)
    if path == _DEMO_AGENTS:
        return True
    return not (
        package_of(file)
        or path.is_relative_to(_PACKAGE)
        or path.is_relative_to(_STANDARD_LIBRARY)
        or (path.parent in _LAUNCHERS and path.suffix != ".py")
        or _DEBUGGERS.intersection(path.parts)
        # Path.is_file raises for a file that the program, after changing its user, may not see.
        or not os.path.isfile(file)  # noqa: PTH113
    )


@cache
def package_of(file: str) -> str:
    """The installed package that holds a file, or nothing."""
    return next((name for folder, name in pairwise(Path(file).parts) if folder in _INSTALLED), "")


@cache
def absolute(file: str) -> str:
    return file if file in _cell_numbers() else str(Path(file).absolute())


def own_modules() -> tuple[str, ...]:
    loaded = list(sys.modules.values())
    return _own_modules(len(loaded), _file_of(loaded[-1]))


@lru_cache(maxsize=1)
def _own_modules(_count: int, _latest: str | None) -> tuple[str, ...]:
    """Every call asks, so the answer is kept until the loaded modules change."""
    files = (_file_of(module) for module in list(sys.modules.values()))
    return tuple(sorted({absolute(file) for file in files if file and _is_own_file(file)}))


def _file_of(module: object) -> str | None:
    """Reading __file__ as an attribute would make a lazy module load itself."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) and file.endswith(".py") else None


def cells() -> tuple[Cell, ...]:
    """The latest first."""
    latest = sorted(_cell_numbers().items(), key=lambda pair: -pair[1])[:_MOST_CELLS]
    return tuple(Cell(file, number, "".join(linecache.getlines(file))) for file, number in latest)


def _cell_numbers() -> dict[str, int]:
    """IPython's own record, from which its tracebacks say "Cell In[3]"."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell and get_shell(), "compile", None)
    return getattr(compiler, "_filename_map", {})
