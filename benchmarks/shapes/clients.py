"""Each way to send a prompt to the simulated provider.

A route is a context manager. It gives a function of a call's arguments, and of whether they ask
for a stream, that reads the whole reply.
"""

import asyncio
import json
from collections import deque
from contextlib import contextmanager

import aiohttp
import httpx
import requests

from benchmarks.shapes import prompts

ROUTES = {}  # each with the function that makes its arguments
_KEY = {"authorization": "Bearer unused"}


def route(name, arguments_of):
    def register(function):
        ROUTES[name] = contextmanager(function), arguments_of
        return function

    return register


def _sdk(create, stream=None):
    def send(arguments, streamed):
        reply = (stream or create if streamed else create)(**arguments)
        if streamed:
            deque(reply, 0)

    return send


@route("anthropic", prompts.messages)
def _anthropic(provider):
    yield _sdk(provider.anthropic().messages.create)


@route("openai", prompts.chat)
def _chat(provider):
    yield _sdk(provider.openai().chat.completions.create)


@route("openai-responses", prompts.responses)
def _responses(provider):
    yield _sdk(provider.openai().responses.create)


@route("boto3", prompts.converse)
def _boto3(provider):
    client = provider.bedrock()
    yield _sdk(client.converse, lambda **given: client.converse_stream(**given)["stream"])


@route("google-genai", prompts.generate_content)
def _generate_content(provider):
    with provider.gemini() as client:
        yield _sdk(client.models.generate_content, client.models.generate_content_stream)


# With no SDK, next to all of a call's work is the socket's and the JSON's, so these have both.


def _parse(line):
    if line.startswith(b"data: {"):
        json.loads(line[6:])


@route("httpx", prompts.interactions)
def _httpx(provider):
    def send(body, streamed):
        with client.stream("POST", "/v1beta/interactions", json=body) as response:
            if streamed:
                deque((_parse(line.encode()) for line in response.iter_lines()), 0)
            else:
                json.loads(response.read())

    with (
        provider.serve() as url,
        httpx.Client(base_url=url, headers=_KEY, trust_env=False) as client,
    ):
        yield send


@route("requests", prompts.chat)
def _requests(provider):
    def send(body, streamed):
        with client.post(f"{url}/v1/chat/completions", json=body, stream=streamed) as response:
            deque(map(_parse, response.iter_lines()), 0) if streamed else response.json()

    with provider.serve() as url, requests.Session() as client:
        client.headers.update(_KEY)
        client.trust_env = False
        yield send


@route("aiohttp", prompts.messages)
def _aiohttp(provider):
    async def connect():
        return aiohttp.ClientSession(url, headers=_KEY, read_bufsize=2**24)

    async def send(body, streamed):
        async with client.post("/v1/messages", json=body) as response:
            if not streamed:
                await response.json()
            async for line in response.content:
                _parse(line)

    with provider.serve() as url, asyncio.Runner() as runner:
        client = runner.run(connect())
        try:  # unlike `runner.run`, this passes the caller's context on
            yield lambda *given: runner.get_loop().run_until_complete(send(*given))
        finally:
            runner.run(client.close())
