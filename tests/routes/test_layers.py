"""A call that passes several hooked libraries is counted once, and a call inside it too."""

import asyncio
import sys

import httpx
import httpx2
import pytest
import requests

from tests.calls.apis import CHAT, MESSAGES, NO_TLS, TOKENS
from tests.calls.harness import instrumented, tokens_of
from tests.routes.clients import AIOHTTP, encoded
from tests.support.programs import ROOT, run

NOWHERE = "http://127.0.0.1:9/v1/chat/completions"


@pytest.fixture
def url(server):
    server.script(CHAT.answer)
    return f"{server.url}/v1/chat/completions"


def over_aiohttp(package, url):
    """A transport that sends through aiohttp, from another task, with a body of its own."""

    async def forward(request):
        reply = await asyncio.create_task(AIOHTTP.fetch(url, CHAT.request | {"user": "a"}))
        return package.Response(200, content=reply)

    return package.AsyncClient(transport=package.MockTransport(forward))


def test_httpx_over_aiohttp(url):
    with instrumented() as recording:
        asyncio.run(over_aiohttp(httpx, url).post(NOWHERE, json=CHAT.request))
    assert tokens_of(recording.span) == TOKENS


def test_an_sdk_over_httpx_over_aiohttp(server, url):
    client = CHAT.client(server.url, True, http_client=over_aiohttp(httpx2, url))
    with instrumented() as recording:
        asyncio.run(client.chat.completions.create(**CHAT.request))
    assert tokens_of(recording.span) == TOKENS


def test_an_sdk_whose_client_hands_the_request_to_another_library(server, url):
    class Handing(httpx2.Client):
        def send(self, request, **options):
            reply = requests.post(url, data=request.content)
            return httpx2.Response(200, json=reply.json(), request=request)

    with instrumented() as recording:
        client = CHAT.client(server.url, http_client=Handing(verify=NO_TLS))
        client.chat.completions.create(**CHAT.request)
    assert tokens_of(recording.span) == TOKENS


def test_a_call_that_middleware_makes_by_hand_is_another_call(server, url):
    def screen(request, call_next):
        requests.post(url, json=CHAT.request)
        response = call_next(request)
        requests.post(url, json=CHAT.request)
        return response

    server.script(CHAT.answer, MESSAGES.answer, CHAT.answer)
    with instrumented() as recording, MESSAGES.client(server.url, middleware=[screen]) as client:
        client.messages.create(**MESSAGES.request)
    assert [tokens_of(span) for span in recording.spans] == [TOKENS] * 3


def test_a_task_started_during_a_call_has_calls_of_its_own(url):
    async def main():
        tasks, done = [], asyncio.Event()

        async def later():
            await done.wait()
            await AIOHTTP.fetch(url, CHAT.request)

        async def answer(request):
            tasks.append(asyncio.create_task(later()))
            return httpx.Response(200, json=CHAT.reply)

        await httpx.AsyncClient(transport=httpx.MockTransport(answer)).post(
            NOWHERE, json=CHAT.request
        )
        done.set()
        await tasks[0]

    with instrumented() as recording:
        asyncio.run(main())
    assert len(recording.spans) == 2


def test_the_call_of_an_application_under_test_is_seen(url):
    """It gets a chat request, and sends the provider one with its own system prompt."""

    def application(environ, start_response):
        reply = requests.post(url, data=encoded(CHAT.request | {"model": "gpt-4o"})).content
        start_response("200 OK", [("content-type", "application/json")])
        return [reply]

    with instrumented() as recording:
        httpx.Client(transport=httpx.WSGITransport(application)).post(NOWHERE, json=CHAT.request)
    assert [span.name for span in recording.spans] == ["chat gpt-4o", "chat gpt-5.6"]


ONE_LIBRARY_TWO_NAMES = """
import httpx2
httpx2.alias_httpx()
import httpx
from tests.calls.harness import instrumented

before = dict(vars(httpx.Client))
with instrumented():
    assert dict(vars(httpx.Client)) != before
assert dict(vars(httpx.Client)) == before
print("restored")
"""


def test_httpx2_under_the_name_of_httpx_is_hooked_once():
    done = run(sys.executable, "-c", ONE_LIBRARY_TWO_NAMES, cwd=ROOT)
    assert done.stdout == "restored\n"
