"""An exception is raised in each of our functions in turn, and the application never notices."""

import asyncio
import gc
import gzip
import json
import re
import sys

import boto3
import httpx2
import openai
import pytest

import otel_prefixcache
from otel_prefixcache.testing import Failure, Reply, SimulatedProvider
from tests.calls.apis import MESSAGES
from tests.calls.conftest import server as server
from tests.calls.harness import instrumented
from tests.calls.server import events as sse_answer
from tests.calls.styles import drain, result, take
from tests.faults.injection import file_of, strike_each
from tests.routes.clients import AIOHTTP, HTTPX, REQUESTS
from tests.routes.test_bedrock import STYLES, converse, converse_stream, invoke_with_a_file
from tests.support.agents import FLAVOURS, Agent
from tests.support.providers import answering, endpoint_of
from tests.surfaces.replies import in_pieces, message, response, response_events, sse
from tests.surfaces.test_websocket import base_url as base_url

STAGES = {"capture", "wire", "engine", "telemetry"}


def requests_of(flavour):
    """A hit, a changed system prompt, and an edited tool result. Every other one streams."""
    provider = SimulatedProvider()
    agent = Agent(provider, flavour, size=40)
    for turn in range(5):
        agent.stream = turn % 2 == 1
        if turn == 2:
            agent.system.text = agent.system.text.replace("07:00:00", "07:00:09")
        elif turn == 3:
            agent.history[2].text = agent.history[2].text.replace("1.5", "1.50")
        agent.turn()
    return [call.body for call in provider.calls]


def application(flavour, requests):
    """Everything that the program and the provider see, less the provider's ids and times."""
    provider = SimulatedProvider(reply=lambda body: Reply("The same answer, every time."))
    provider.script(Failure(400))
    sdk, seen = "anthropic" if flavour.api == "messages" else "openai", []
    clients = getattr(provider, sdk)(), getattr(provider, f"async_{sdk}")()

    async def main():
        for number, request in enumerate([requests[0], *requests]):
            client = clients[number // 2 % 2]
            api = endpoint_of(client, flavour.api)
            try:
                reply = await result(api.create(**request))
                seen.append(await drain(reply) if request["stream"] else reply)
            except Exception as error:
                seen.append(error)

    with otel_prefixcache.session("task") as task:
        asyncio.run(main())
        task.succeeded()
    drawn = provider.calls[0].id[-16:-8]
    return re.sub(rf"{drawn}|_at=[\d.]+|created=\d+", "", repr(seen)), [
        call.body for call in provider.calls
    ]


def other_ways_to_a_result(socket_url):
    """A background response, a batch file, a compressed stream, a dropped one, and a WebSocket."""
    line = {"custom_id": "a", "result": {"type": "succeeded", "message": message()}}
    events = b"".join(b"data: %s\n\n" % json.dumps(e).encode() for e in response_events(response()))
    zipped = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    replies = [
        response(status="queued", background=True),
        response(background=True),
        response("resp_2", background=True),
        in_pieces(json.dumps(line).encode() + b"\n", "text/plain"),
        httpx2.Response(200, headers=zipped, content=iter([gzip.compress(events)])),
        sse(response_events(response())),
    ]
    client = answering(openai.OpenAI, *replies, base_url=socket_url)
    request = {"model": "gpt-4o", "input": "Hello"}
    seen = [client.responses.create(**request, background=True)]
    seen += [client.responses.retrieve(name) for name in ("resp_1", "resp_2")]
    with client.files.with_streaming_response.content("file-1") as file:
        seen += file.iter_lines()
    seen += client.responses.create(**request, stream=True)
    seen.append(next(client.responses.create(**request, stream=True)))
    gc.collect(1)
    with client.responses.connect() as connection:
        connection.response.create(**request)
        seen += [connection.recv().type for _ in range(3)]
    return repr(seen)


def other_libraries(server, reused):
    """A whole reply, a stream and a stream closed early in each HTTP library; then boto3."""
    url, seen = f"{server.url}/v1/messages?key=unused", []
    server.script(MESSAGES.answer)

    async def main():
        for library in (*HTTPX[:2], REQUESTS, AIOHTTP):
            seen.append(await library.fetch(url, MESSAGES.request))
            seen.append(await library.fetch(url, MESSAGES.streamed_request))
            async with library.post(url, MESSAGES.streamed_request) as response:
                seen.append(await take(library.lines(response), 2))
        server.script(sse_answer(0.005, *MESSAGES.stream))  # so that aiohttp has to wait for it
        seen.append(await AIOHTTP.fetch(url, MESSAGES.streamed_request))
        for style in (converse, converse_stream, invoke_with_a_file):
            server.script(STYLES[style])
            seen.append(await style(reused))

    asyncio.run(main())
    return seen


@pytest.mark.slow
def test_a_fault_in_the_other_libraries(server, caplog, subtests):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys)
    struck = strike_each(lambda: other_libraries(server, client), 0, caplog, subtests, "capture/")
    adapters = {
        f"capture/libraries/{name}.py" for name in ("httpx", "requests", "aiohttp", "botocore")
    }
    assert {file_of(code) for code in struck} >= {"capture/http_call.py", *adapters}


@pytest.mark.slow
@pytest.mark.parametrize("flavour", [FLAVOURS[0], FLAVOURS[1], FLAVOURS[4]], ids=str)
def test_a_fault_in_any_function(flavour, caplog, subtests):
    requests = requests_of(flavour)
    struck = strike_each(lambda: application(flavour, requests), len(requests), caplog, subtests)
    assert {file_of(code).split("/")[0] for code in struck} >= STAGES


@pytest.mark.slow
def test_a_fault_on_the_other_ways_to_a_result(base_url, caplog, subtests):
    struck = strike_each(lambda: other_ways_to_a_result(base_url), 0, caplog, subtests, "capture/")
    assert {file_of(code) for code in struck} >= {"capture/results.py", "capture/websocket.py"}


def test_a_price_list_that_cannot_be_loaded(monkeypatch, caplog):
    flavour = FLAVOURS[0]
    requests = requests_of(flavour)
    bare = application(flavour, requests)
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    with instrumented(strict=False) as recording:
        assert application(flavour, requests) == bare
        assert recording.total("prefixcache.turns") == len(requests) + 1
        assert recording.total("prefixcache.cost.usd") == 0
    assert caplog.text.count("Internal error") == 1
