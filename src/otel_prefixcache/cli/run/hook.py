"""Where a process joins `run`. opentelemetry-instrument loads this too, so it stays light."""

import os
from functools import cache

DOORS_VARIABLE = "OTEL_PREFIXCACHE_RUN_ADDRESS"
# A private folder, where a process that cannot send leaves a mark. sitecustomize.py repeats two
# of these names, because it must work where this file cannot be imported.
FOLDER_VARIABLE = "OTEL_PREFIXCACHE_RUN_FOLDER"
LOST_MARK, UNWATCHED_MARK = "lost-", "unwatched-"


def attach() -> None:
    doors, folder = os.environ.get(DOORS_VARIABLE), os.environ.get(FOLDER_VARIABLE)
    if doors and folder:
        import wrapt

        # Most processes that an agent starts are tools, which should not pay for our imports.
        for package in ("anthropic", "openai"):
            wrapt.register_post_import_hook(lambda _: _start(doors, folder), package)


@cache
def _start(doors: str, folder: str) -> None:
    from otel_prefixcache.cli.run.sender import Sender
    from otel_prefixcache.cli.run.watch import watch

    watch(Sender(doors, folder).send)
