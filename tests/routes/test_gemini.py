"""Gemini through google-genai, which sends with httpx2 or, when async, aiohttp."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from google import genai

from tests.calls.apis import NO_TLS
from tests.calls.harness import instrumented, observing, tokens_of
from tests.calls.server import DROP, HANG, document, events
from tests.calls.styles import drain, result
from tests.routes.clients import REQUESTS
from tests.routes.harness import assert_three_turns, compare
from tests.support.providers import instant_provider

MODEL = "gemini-2.5-flash"
KEY = "AIzaSyZq8Lr2VxT9mKp4WnB7cYd1HsJ6fGu3Ae5"
REQUEST = {"model": MODEL, "contents": "Which city?"}
TOKENS = {"input": 1500, "cache_read": 1024, "output": 9}
USAGE = {"promptTokenCount": 1500, "cachedContentTokenCount": 1024, "candidatesTokenCount": 9}


def piece(text, **candidate):
    content = {"role": "model", "parts": [{"text": text}]}
    return {"candidates": [{"content": content, **candidate}], "responseId": "reply-1"}


def event(body):
    return b"data: %s\r\n\r\n" % json.dumps(body).encode()


REPLY = piece("Zürich", finishReason="STOP") | {"usageMetadata": USAGE}
BEGUN = event(piece("In "))


@asynccontextmanager
async def client_of(asynchronous, url, vertexai=False, **options):
    options |= {"client_args": {"verify": NO_TLS}, "async_client_args": {"ssl": NO_TLS}}
    client = genai.Client(api_key=KEY, vertexai=vertexai, http_options={"base_url": url, **options})
    with client:
        async with client.aio:
            yield client.aio if asynchronous else client


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def asynchronous(request):
    return request.param


@pytest.fixture
def check(server, asynchronous):
    def check(style, *answers, calls=1, fails=False, **options):
        async def scenario():
            async with client_of(asynchronous, server.url, **options) as client:
                return await style(client)

        return compare(server, scenario, *answers, calls=calls, fails=fails)

    return check


async def generate(client):
    return (await result(client.models.generate_content(**REQUEST))).candidates


async def generate_stream(client):
    chunks = await drain(await result(client.models.generate_content_stream(**REQUEST)))
    return [chunk.candidates for chunk in chunks]


@pytest.mark.parametrize("vertexai", [False, True], ids=["gemini", "vertex"])
@pytest.mark.parametrize(
    ("style", "answer"),
    [(generate, document(REPLY)), (generate_stream, events(BEGUN, event(REPLY)))],
)
def test_each_method(check, style, answer, vertexai):
    span = check(style, answer, vertexai=vertexai).span
    assert tokens_of(span) == TOKENS
    assert span.attributes["gen_ai.request.model"] == MODEL
    assert span.attributes["gen_ai.provider.name"] == (
        "gcp.vertex_ai" if vertexai else "gcp.gemini"
    )
    assert ("prefixcache.ttft" in span.attributes) == (style is generate_stream)


def test_each_attempt_of_a_retry_has_its_span(check):
    busy = document({"error": {"code": 503, "status": "UNAVAILABLE"}}, 503)
    retry = {"attempts": 2, "initial_delay": 0.001, "jitter": 0.001}
    failed, answered = check(generate, busy, document(REPLY), calls=2, retry_options=retry).spans
    assert (failed.attributes["error.type"], tokens_of(answered)) == ("503", TOKENS)


@pytest.mark.parametrize("end", [DROP, HANG], ids=["dropped", "stalled"])
def test_a_stream_that_breaks_off(check, end):
    span = check(generate_stream, events(BEGUN, end), fails=True, timeout=300).span
    assert span.attributes["error.type"]


def test_counting_tokens_and_making_a_cache_are_not_calls(check):
    async def style(client):
        await result(client.models.count_tokens(**REQUEST))
        await result(client.caches.create(model=MODEL, config={"contents": "Rules"}))

    check(style, document({}), calls=0)


def test_a_key_in_the_query_keys_the_hashes_and_is_not_exported(server):
    async def both():
        url = f"{server.url}/v1beta/models/{MODEL}:generateContent?key={KEY}"
        await REQUESTS.fetch(url, {"contents": [{"parts": [{"text": "Which city?"}]}]})
        async with client_of(False, server.url) as client:
            await generate(client)

    server.script(document(REPLY))
    with instrumented() as recording, observing() as seen:
        asyncio.run(both())
    assert seen[0].exchange.secret == seen[1].exchange.secret is not None
    assert KEY not in "".join(span.to_json() for span in recording.spans)


async def by_chat(client, turn, system, history):
    config = {"system_instruction": system}
    chat = client.chats.create(model=MODEL, config=config, history=history[-1:] and history[-1])
    question = f"Question {turn}. " * 50
    if turn == 1:
        await drain(await result(chat.send_message_stream(question)))
    else:
        await result(chat.send_message(question))
    history.append(chat.get_history())


async def by_interactions(client, turn, system, history):
    request = {"model": MODEL, "system_instruction": system, "input": f"Question {turn}. " * 50}
    if history:
        request["previous_interaction_id"] = history[-1]
    if turn == 1:
        stream = await result(client.interactions.create(**request, stream=True))
        history.append((await drain(stream))[-1].interaction.id)
    else:
        history.append((await result(client.interactions.create(**request))).id)


@pytest.mark.parametrize("clock", [False, True], ids=["healthy", "timestamp"])
@pytest.mark.parametrize("ask", [by_chat, by_interactions])
def test_a_conversation_gets_its_verdict(asynchronous, ask, clock):
    async def talk(url):
        history = []
        async with client_of(asynchronous, url) as client:
            for turn in range(3):
                system = f"It is 2027-01-02T10:00:0{turn * clock}Z. " + "Mind the rules. " * 2000
                await ask(client, turn, system, history)

    provider = instant_provider()
    with provider.serve() as url, instrumented() as recording:
        asyncio.run(talk(url))
    assert_three_turns(recording, provider, clock)
