"""Where a process joins `run`. opentelemetry-instrument loads this too, so it stays light.

Most processes that an agent starts are tools, which should not pay for our imports. So a process
joins when it imports a library that exists to call models, or else at its first request that
looks like a model call.
"""

import os
import re
from _thread import RLock
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

DOORS_VARIABLE = "OTEL_PREFIXCACHE_RUN_ADDRESS"
# A private folder, where a process that cannot send leaves a mark. sitecustomize.py repeats two
# of these names, because it must work where this file cannot be imported.
FOLDER_VARIABLE = "OTEL_PREFIXCACHE_RUN_FOLDER"
LOST_MARK, UNWATCHED_MARK = "lost-", "unwatched-"

MODEL_LIBRARIES = (
    "anthropic",
    "claude_agent_sdk",
    "dspy",
    "google.ai.generativelanguage_v1",
    "google.ai.generativelanguage_v1alpha",
    "google.ai.generativelanguage_v1beta",
    "google.cloud.aiplatform_v1",
    "google.cloud.aiplatform_v1beta1",
    "google.genai",
    "litellm",
    "openai",
    "xai_sdk",
)
# A rough copy of what wire.urls knows, which is too slow to import here.
MODEL_URL = (
    r"(messages|completions|responses|compact|converse(-stream)?|invoke[a-z-]*"
    r"|enerateContent|awPredict|interactions)/?($|[?#])"
)
# For each HTTP library, methods that run just before the one that capture hooks is looked up, and
# the place of the argument that is or has the URL.
_EARLY_STEPS = {
    "httpx": (("Client", "_build_request_auth", 0), ("AsyncClient", "_build_request_auth", 0)),
    "httpx2": (("Client", "_build_request_auth", 0), ("AsyncClient", "_build_request_auth", 0)),
    "aiohttp": (
        ("ClientSession", "post", 0),
        ("ClientSession", "request", 1),
        (None, "request", 1),
    ),
    "requests": (("Session", "get_adapter", 0),),
    "botocore.endpoint": (("Endpoint", "make_request", 1),),
}

_lock = RLock()
_attached = _joining = _joined = False


def attach() -> None:
    global _attached
    doors, folder = os.environ.get(DOORS_VARIABLE), os.environ.get(FOLDER_VARIABLE)
    if doors and folder and not _attached:
        import wrapt

        _attached, join = True, partial(_join, doors, folder)
        for package in MODEL_LIBRARIES:
            wrapt.register_post_import_hook(lambda _: join(), package)
        for package, steps in _EARLY_STEPS.items():
            wrapt.register_post_import_hook(partial(_lie_in_wait, join, steps), package)


def _lie_in_wait(join: Callable[[], None], steps: Any, module: ModuleType) -> None:
    if _joined:
        return
    for class_name, name, place in steps:
        owner = getattr(module, class_name, None) if class_name else module
        if not hasattr(owner, name):
            join()  # a version that we do not know
            return
        # A method's first argument is its instance.
        setattr(owner, name, _joining_first(join, getattr(owner, name), place + bool(class_name)))


def _joining_first(join: Callable[[], None], step: Any, place: int) -> Any:
    @wraps(step)
    def joining(*args: Any, **kwargs: Any) -> Any:
        if not _joined:
            given = args[place] if len(args) > place else kwargs.get("url")
            url = given.get("url") if isinstance(given, dict) else getattr(given, "url", given)
            if re.search(MODEL_URL, str(url)):
                join()
        return step(*args, **kwargs)

    return joining


def _join(doors: str, folder: str) -> None:
    global _joining, _joined
    # Imported before the lock is taken, since its holder must not wait for another thread's import.
    from otel_prefixcache.cli.run.sender import Sender
    from otel_prefixcache.cli.run.watch import watch
    from otel_prefixcache.telemetry import observers

    with _lock:  # other threads' first calls wait until the hooks are in
        if not _joining:
            _joining, sender = True, Sender(doors, folder)
            watch(sender.send)
            observers.watch_unseen(sender.send)
            _joined = True
