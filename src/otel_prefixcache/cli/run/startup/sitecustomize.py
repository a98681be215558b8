"""Python imports this at start-up, because `run` puts its folder first on PYTHONPATH.

Every Python that the program starts gets here, also one that lacks otel-prefixcache.
"""

import atexit
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_MODEL_CLIENTS = {"anthropic", "openai", "google.genai", "litellm", "dspy", "claude_agent_sdk"}


def _run_the_one_this_hides() -> None:
    here = Path(__file__).parent
    spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if Path(entry) != here])
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _mark_unwatched_libraries(folder: str) -> None:
    """Tells the command that this Python may have made calls. See hook.py for the names."""
    for package in _MODEL_CLIENTS.intersection(sys.modules):
        with suppress(OSError):
            Path(folder, "unwatched-" + package).mkdir()


def _join_the_run() -> None:
    try:
        from otel_prefixcache.cli.run.hook import attach

        attach()
    except ImportError:  # it is not installed here, or is too old, or this user may not read it
        if folder := os.environ.get("OTEL_PREFIXCACHE_RUN_FOLDER"):
            atexit.register(_mark_unwatched_libraries, folder)


try:
    _run_the_one_this_hides()
finally:
    _join_the_run()
