"""LiteLLM's Rust route in each style and failure. test_litellm.py runs this in LiteLLM's venv."""

import asyncio
import gc
import time

import httpx
import litellm
import pytest
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from litellm.rust_bridge import catalog

from tests.calls.apis import MESSAGES, TOKENS
from tests.calls.conftest import server  # noqa: F401
from tests.calls.harness import instrumented, tokens_of
from tests.calls.server import DROP, HANG, Answer, document, events
from tests.calls.styles import drain
from tests.faults.injection import strike_each
from tests.routes.harness import compare
from tests.support.programs import free_port
from tests.support.providers import instant_provider

BEGUN = [*MESSAGES.opening, MESSAGES.tokens[0]]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def create(server):  # noqa: F811
    request = MESSAGES.request | {"model": "anthropic/claude-sonnet-4-6", "api_key": "unused"}
    return lambda **options: litellm.anthropic.messages.acreate(
        **request | {"api_base": server.url} | options
    )


@pytest.fixture
def check(server):  # noqa: F811
    return lambda *arguments, **options: compare(server, *arguments, **options).span


def test_no_other_model_route_has_moved_to_rust():
    """If one has, add it to the tests here: the hooks are written for any."""
    routes = catalog.Route.CHAT_COMPLETIONS, catalog.Route.RESPONSES, catalog.Route.MESSAGES
    in_rust = [route for route in routes if catalog.rust_might_handle(route, catalog.RULES)]
    assert in_rust == [catalog.Route.MESSAGES]


def test_the_route_passes_no_python_http_library(check, create, monkeypatch):
    monkeypatch.delattr(httpx.AsyncClient, "send")
    span = check(create, MESSAGES.answer)
    assert (tokens_of(span), span.name) == (TOKENS, "chat claude-sonnet-4-6")


def test_a_stream(check, create):
    async def scenario():
        return b"".join(await drain(await create(stream=True)))

    pieces = [step for each in MESSAGES.stream[3:] for step in (each, 0.005)]
    span = check(scenario, events(*MESSAGES.opening, 0.05, *pieces))
    assert tokens_of(span) == TOKENS
    assert span.attributes["prefixcache.ttft"] >= 0.05


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_of_the_callers_own_is_counted_once(check, create, stream):
    async def scenario():
        reply = await create(client=AsyncHTTPHandler(), stream=stream)
        return b"".join(await drain(reply)) if stream else reply

    assert tokens_of(check(scenario, MESSAGES.answer)) == TOKENS


def test_failures(check, create):
    async def read():
        await drain(await create(stream=True))

    refusal = document({"error": {"type": "invalid_request_error", "message": "No"}}, 400)
    assert check(create, refusal, fails=True).attributes["error.type"] == "BadRequestError"
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert check(lambda: create(api_base=nowhere), fails=True).attributes["error.type"]
    hang = Answer([HANG], status=None)
    assert (
        "Timeout" in check(lambda: create(timeout=0.1), hang, fails=True).attributes["error.type"]
    )
    cancelled = check(lambda: asyncio.wait_for(create(), 0.2), hang, fails=True)
    assert cancelled.attributes["error.type"] == "CancelledError"
    assert check(read, events(*BEGUN, 0.02, DROP), fails=True).attributes["error.type"]


def test_a_stream_closed_early(check, create):
    async def scenario():
        stream = await create(stream=True)
        await anext(stream)
        await stream.aclose()

    span = check(scenario, events(b"".join(BEGUN), HANG))
    assert "error.type" not in span.attributes
    assert tokens_of(span)["cache_read"] == TOKENS["cache_read"]


def test_a_stream_that_is_dropped(server, create):  # noqa: F811
    async def drop():
        await anext(await create(stream=True))

    server.script(events(b"".join(BEGUN), HANG))
    with instrumented() as recording:
        asyncio.run(drop())
        deadline = time.monotonic() + 5
        while not recording.spans and time.monotonic() < deadline:
            gc.collect()
        assert "error.type" not in recording.span.attributes


def test_a_fault_in_any_of_our_functions(server, create, caplog, subtests):  # noqa: F811
    async def both():
        return await create(), b"".join(await drain(await create(stream=True)))

    server.script(MESSAGES.answer)
    folder = "capture/libraries/litellm"
    assert strike_each(lambda: asyncio.run(both()), 0, caplog, subtests, folder)


def test_a_timestamp_is_found():
    async def talk(url):
        messages = []
        for second in (0, 0, 1):
            messages.append({"role": "user", "content": "Which city? " * 50})
            await litellm.anthropic.messages.acreate(
                model="anthropic/claude-sonnet-4-6",
                api_base=url,
                api_key="unused",
                max_tokens=9,
                system=f"It is 2027-01-02T10:00:0{second}Z. " + "Mind the rules. " * 600,
                messages=messages,
                cache_control={"type": "ephemeral"},
            )
            messages.append({"role": "assistant", "content": "Zürich"})

    provider = instant_provider(reply=lambda _: "Zürich")
    with provider.serve() as url, instrumented() as recording:
        asyncio.run(talk(url))
    found = [(turn["outcome"], turn.get("miss.change")) for turn in recording.turns]
    assert found == [("cold", None), ("hit", None), ("miss", "timestamp")]
