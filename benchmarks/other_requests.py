"""The CPU that the hooks add to a request that is not a model call.

    python -m benchmarks.other_requests

Each hooked method is first replaced by one that does nothing, so only the hook is timed. A figure
is the best of several rounds, less the same with no hook.
"""

import asyncio
import inspect
import time

import aiohttp
import httpx
import requests
from aiobotocore.endpoint import AioEndpoint
from botocore.endpoint import Endpoint

from otel_prefixcache import PrefixCacheInstrumentor

URL = "http://127.0.0.1:9/v2/orders/4211/items?expand=all"
CALLS, ROUNDS = 20_000, 7


def steps_of(method):
    """For each library, the hooked methods that one request passes, and their arguments."""
    request = httpx.Request(method, URL, json={})
    prepared = requests.Request(method, URL, json={}).prepare()
    described = {"method": method, "url": URL, "body": b"{}"}

    def botocore(kind):
        return [(kind, "_send_request", described, None), (kind, "_get_response", None)]

    return {
        "httpx": [(httpx.Client, "_send_handling_auth", request)],
        "httpx, async": [(httpx.AsyncClient, "_send_handling_auth", request)],
        "requests": [(requests.adapters.HTTPAdapter, "send", prepared)],
        "aiohttp": [
            (aiohttp.ClientSession, "_request", method, URL),
            (aiohttp.ClientRequest, "send", None),
        ],
        "botocore": botocore(Endpoint),
        "aiobotocore": botocore(AioEndpoint),
    }


def nothing(*_):
    pass


async def nothing_async(*_):
    pass


async def microseconds(owner, name, *arguments):
    method, instance, best = getattr(owner, name), object(), float("inf")
    for _ in range(ROUNDS):
        started = time.process_time()
        for _ in range(CALLS):
            if (result := method(instance, *arguments)) is not None:
                await result
        best = min(best, time.process_time() - started)
    return best / CALLS * 1e6


async def every_library():
    return {
        (library, method): sum([await microseconds(*step) for step in steps])
        for method in ("GET", "POST")
        for library, steps in steps_of(method).items()
    }


def main():
    for steps in steps_of("GET").values():
        for owner, name, *_ in steps:
            asynchronous = inspect.iscoroutinefunction(getattr(owner, name))
            setattr(owner, name, nothing_async if asynchronous else nothing)
    bare = asyncio.run(every_library())
    PrefixCacheInstrumentor().instrument()
    hooked = asyncio.run(every_library())
    print("| Library | GET, µs | POST, µs |\n|---|---:|---:|")
    for library in steps_of("GET"):
        added = (hooked[library, method] - bare[library, method] for method in ("GET", "POST"))
        print(f"| {library} | {' | '.join(f'{each:.1f}' for each in added)} |")


if __name__ == "__main__":
    main()
