"""Where a process joins `run`. opentelemetry-instrument loads this too, so it stays light."""

import os
from functools import cache

ADDRESS_VARIABLE = "OTEL_PREFIXCACHE_RUN_ADDRESS"


def attach() -> None:
    if address := os.environ.get(ADDRESS_VARIABLE):
        import wrapt

        # Most processes that an agent starts are tools, which should not pay for our imports.
        for package in ("anthropic", "openai"):
            wrapt.register_post_import_hook(lambda _: _start(address), package)


@cache
def _start(address: str) -> None:
    from otel_prefixcache.cli.run.sender import start

    start(address)
