"""Hand-written clients: the ways to send a request and read its reply, in each HTTP library.

A library's `post` yields the response with its body unread, and closes it afterwards.
"""

import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import aiohttp
import httpx
import httpx2
import requests
import urllib3

from tests.calls.apis import NO_TLS
from tests.calls.styles import drain, entered, result


@dataclass(frozen=True)
class Library:
    name: str
    client: Callable  # takes a time-out
    send: Callable  # returns the response, unread
    lines: Callable
    readers: dict  # each reads a whole body

    @asynccontextmanager
    async def post(self, url, body, headers=None, timeout=10):
        async with entered(self.client(timeout)) as client:
            response = await result(self.send(client, url, body, headers))
            try:
                yield response
            finally:
                await close(response)

    async def fetch(self, url, body, **options):
        async with self.post(url, body, **options) as response:
            return await result(next(iter(self.readers.values()))(response))


async def close(response):
    asynchronous = isinstance(getattr(response, "stream", None), ASYNC_STREAMS)
    await result(response.aclose() if asynchronous else response.close())


async def joined(chunks):
    return b"".join(await drain(chunks))


def _httpx(package, kind, prefix):
    def method(name, *args):
        return lambda response: getattr(response, prefix + name)(*args)

    return Library(
        f"{package.__name__}-{kind}",
        lambda timeout: getattr(package, kind)(verify=NO_TLS, trust_env=False, timeout=timeout),
        lambda client, url, body, headers: client.send(
            client.build_request("POST", url, json=body, headers=headers), stream=True
        ),
        method("iter_lines"),
        {
            "read": method("read"),
            "lines": lambda response: drain(method("iter_lines")(response)),
            "bytes": lambda response: joined(method("iter_bytes", 7)(response)),
        },
    )


def _session(timeout):
    session = requests.Session()
    session.trust_env = False
    session.request = partial(session.request, timeout=timeout)
    return session


def _in_pieces(raw, method):
    pieces = []
    while (piece := getattr(raw, method)(50, decode_content=True)) or not raw.isclosed():
        pieces.append(piece)
    return b"".join(pieces)


async def _chunks(response):
    return b"".join([chunk async for chunk, _ in response.content.iter_chunks()])


ASYNC_STREAMS = httpx.AsyncByteStream, httpx2.AsyncByteStream
HTTPX = [
    _httpx(package, kind, prefix)
    for package in (httpx, httpx2)
    for kind, prefix in (("Client", ""), ("AsyncClient", "a"))
]
REQUESTS = Library(
    "requests",
    _session,
    lambda client, url, body, headers: client.post(url, json=body, headers=headers, stream=True),
    lambda response: response.iter_lines(None),
    {
        "content": lambda response: response.content,
        "lines": lambda response: list(response.iter_lines()),
        "bytes": lambda response: b"".join(response.iter_content(7)),
        "raw": lambda response: response.raw.read(decode_content=True),
        "raw-pieces": lambda response: _in_pieces(response.raw, "read"),
    },
)
if hasattr(urllib3.HTTPResponse, "read1"):
    REQUESTS.readers["raw-read1"] = lambda response: _in_pieces(response.raw, "read1")
AIOHTTP = Library(
    "aiohttp",
    lambda timeout: aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)),
    lambda client, url, body, headers: client.post(url, json=body, headers=headers),
    lambda response: response.content,
    {
        "read": lambda response: response.read(),
        "lines": lambda response: drain(response.content),
        "bytes": lambda response: joined(response.content.iter_chunked(7)),
        "chunks": _chunks,
    },
)
LIBRARIES = [*HTTPX, REQUESTS, AIOHTTP]
PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}


def encoded(body):
    return json.dumps(body).encode()
