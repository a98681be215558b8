"""Model calls made with a plain HTTP library: the same results, one span, the right numbers."""

import asyncio
import gc
import gzip
import io

import aiohttp
import httpx
import pytest
import requests
from opentelemetry import trace
from opentelemetry.instrumentation.utils import (
    suppress_http_instrumentation,
    suppress_instrumentation,
)
from urllib3.util import Retry

from otel_prefixcache.telemetry import observers
from tests.calls.apis import CHAT, MAIN_APIS, MESSAGES, NO_TLS, TOKENS
from tests.calls.harness import instrumented, tokens_of
from tests.calls.server import DROP, HANG, Answer, document, events
from tests.calls.styles import drain, entered, result, take
from tests.routes.clients import AIOHTTP, HTTPX, LIBRARIES, PATHS, encoded
from tests.routes.harness import assert_three_turns, compare
from tests.support.programs import free_port, wait_until
from tests.support.providers import instant_provider

KEY = "sk-ant-api03-Zq8Lr2VxT9mKp4WnB7cYd1HsJ6fGu3Ae5oRi0XtQ"
BEGUN = [*MESSAGES.opening, MESSAGES.tokens[0]]


@pytest.fixture(params=LIBRARIES, ids=lambda library: library.name)
def library(request):
    return request.param


@pytest.fixture
def url(server):
    return server.url + PATHS["messages"]


def zipped(answer):
    body = gzip.compress(b"".join(answer.steps))
    steps = [body[:30], body[30:]]
    return Answer(steps, 200, answer.content_type, {"content-encoding": "gzip"})


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_each_way_to_read_a_reply(server, url, library, streamed, compressed, subtests):
    body = MESSAGES.streamed_request if streamed else MESSAGES.request
    answer = events(*MESSAGES.stream) if streamed else document(MESSAGES.reply)
    for name, read in library.readers.items():

        async def scenario(read=read):
            async with library.post(url, body) as response:
                return type(response), await result(read(response))

        with subtests.test(name):
            span = compare(server, scenario, zipped(answer) if compressed else answer).span
            assert tokens_of(span) == TOKENS
            assert span.name == "chat claude-sonnet-5-5"
            assert ("prefixcache.ttft" in span.attributes) == streamed
            assert "error.type" not in span.attributes


@pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)
def test_each_api(server, library, api):
    url = f"{server.url}{PATHS[api.name]}?secret=hunter2"
    span = compare(server, lambda: library.fetch(url, api.streamed_request), api.answer).span
    assert tokens_of(span) == TOKENS
    assert span.attributes["gen_ai.provider.name"] == api.provider
    assert "hunter2" not in span.to_json()


def test_the_first_token_is_timed_as_it_arrives(server, url, library):
    server.script(events(*MESSAGES.opening, 0.05, *MESSAGES.tokens, 0.05, *MESSAGES.closing))
    with instrumented() as recording:
        asyncio.run(library.fetch(url, MESSAGES.streamed_request))
    span = recording.span
    ttft, seconds = span.attributes["prefixcache.ttft"], (span.end_time - span.start_time) / 1e9
    assert 0.05 <= ttft < seconds


def test_an_error_status(server, url, library):
    refusal = document({"error": {"type": "overloaded_error"}}, 529)
    span = compare(server, lambda: library.fetch(url, MESSAGES.request), refusal).span
    assert (span.attributes["error.type"], tokens_of(span)) == ("529", {})


def test_a_refused_connection(server, library):
    url = f"http://127.0.0.1:{free_port()}/v1/messages"
    recording = compare(server, lambda: library.fetch(url, MESSAGES.request), fails=True)
    assert recording.span.attributes["error.type"] == type(recording.outcome).__name__


@pytest.mark.parametrize(
    ("answer", "timeout"),
    [
        (Answer([HANG], status=None), 0.1),
        (Answer([b'{"id": "re', DROP]), 10),
        (events(*BEGUN, DROP), 10),
        (events(*BEGUN, HANG), 0.1),
    ],
    ids=["no headers", "dropped whole", "dropped stream", "stalled stream"],
)
def test_a_reply_that_breaks_off(server, url, library, answer, timeout):
    def scenario():
        return library.fetch(url, MESSAGES.streamed_request, timeout=timeout)

    span = compare(server, scenario, answer, fails=True).span
    assert ("Timeout" in span.attributes["error.type"]) == (timeout < 1)


def test_an_error_event(server, url, library):
    answer = events(*BEGUN, MESSAGES.error_event)
    span = compare(server, lambda: library.fetch(url, MESSAGES.streamed_request), answer).span
    assert span.attributes["error.type"] == "overloaded_error"


@pytest.mark.parametrize("library", [HTTPX[1], AIOHTTP], ids=lambda library: library.name)
def test_a_cancelled_call(server, url, library):
    async def scenario():
        task = asyncio.create_task(library.fetch(url, MESSAGES.streamed_request))
        await asyncio.to_thread(server.hanging.wait, 10)
        await asyncio.sleep(0.02)
        task.cancel()
        await task

    span = compare(server, scenario, events(*BEGUN, HANG), fails=True).span
    assert span.attributes["error.type"] == "CancelledError"


def test_a_stream_closed_early_is_no_error(server, url, library):
    async def scenario():
        async with library.post(url, MESSAGES.streamed_request) as response:
            return await take(library.lines(response), 11)

    span = compare(server, scenario, events(*BEGUN, HANG)).span
    assert "error.type" not in span.attributes
    assert tokens_of(span)["cache_read"] == TOKENS["cache_read"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_stream_that_is_dropped_ends_when_it_is_collected(server, url, library):
    async def drop():
        async with entered(library.client(10)) as client:
            await result(library.send(client, url, MESSAGES.streamed_request, None))

    server.script(events(*BEGUN, HANG))
    with instrumented() as recording:
        asyncio.run(drop())
        gc.collect()
        wait_until(lambda: recording.spans, 5)  # it ends on another thread
        assert "error.type" not in recording.span.attributes


def test_a_wait_that_times_out_does_not_end_a_stream_that_goes_on(server, url):
    async def scenario():
        async with AIOHTTP.post(url, MESSAGES.streamed_request) as response:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(response.content.readline(), 0.01)
            return await drain(response.content)

    span = compare(server, scenario, events(0.15, *MESSAGES.stream)).span
    assert (tokens_of(span), span.attributes.get("error.type")) == (TOKENS, None)


def test_retries_inside_requests_are_one_call(server, url):
    async def scenario():
        with requests.Session() as session:
            retry = Retry(2, status_forcelist=[503], allowed_methods=None)
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            return session.post(url, json=MESSAGES.request).json()

    span = compare(server, scenario, document({}, 503), MESSAGES.answer).span
    assert (tokens_of(span), span.attributes["http.request.resend_count"]) == (TOKENS, 1)


def test_a_redirect_that_is_followed_is_one_call(server, url):
    async def with_httpx():
        with httpx.Client(verify=NO_TLS, trust_env=False, follow_redirects=True) as client:
            return client.post(url, json=MESSAGES.request).json()

    moved = Answer([], 307, headers={"location": "/new/v1/messages"})
    for scenario in (with_httpx, lambda: AIOHTTP.fetch(url, MESSAGES.request)):
        assert tokens_of(compare(server, scenario, moved, MESSAGES.answer).span) == TOKENS


@pytest.fixture
def exchanges():
    seen = []
    stop = observers.subscribe(lambda observation: seen.append(observation.exchange))
    yield seen
    stop()


def test_the_exchange_has_the_bytes_sent_and_the_sdks_secret(server, url, library, exchanges):
    server.script(MESSAGES.answer)
    headers = {"X-Api-Key": KEY, "Anthropic-Beta": "one"}
    with instrumented():
        asyncio.run(library.fetch(url, MESSAGES.request, headers=headers))
        with MESSAGES.client(server.url, api_key=KEY) as client:
            client.beta.messages.create(**MESSAGES.request, betas=["one"])
    by_hand, by_sdk = exchanges
    assert by_hand.request == server.requests[0].body
    assert by_hand.secret == by_sdk.secret is not None
    assert (by_hand.route, by_hand.server) == (by_sdk.route, by_sdk.server)


def test_other_kinds_of_body_and_address(server, url, exchanges):
    body = encoded(MESSAGES.request)

    async def scenario():
        for data in (body, body.decode(), io.BytesIO(body)):
            requests.post(url, data=data)
        async with aiohttp.ClientSession(f"{server.url}/v1/") as session:
            for data in (body, body.decode(), aiohttp.BytesPayload(body), io.BytesIO(body)):
                async with session.post("messages", data=data) as response:
                    await response.read()

    compare(server, scenario, MESSAGES.answer, calls=7)
    assert [each.request for each in exchanges] == [body] * 7


def test_httpx_bodies_that_are_not_bytes_and_gzipped_bodies_are_read(server, url, exchanges):
    body = encoded(MESSAGES.request)
    sized, packed = {"content-length": str(len(body))}, {"content-encoding": "gzip"}

    async def scenario():
        with httpx.Client(verify=NO_TLS) as client:
            client.post(url, content=io.BytesIO(body))
            client.post(url, content=[body[:9], body[9:]], headers=sized)
            client.post(url, content=gzip.compress(body, mtime=0), headers=packed)
        requests.post(url, data=gzip.compress(body, mtime=0), headers=packed)

    compare(server, scenario, document(MESSAGES.reply), calls=4)
    assert [each.request for each in exchanges] == [body] * 4


@pytest.mark.parametrize(("header", "calls"), [("Anthropic-Version", 2), ("Other-Version", 0)])
@pytest.mark.filterwarnings("error")
def test_an_unread_body_on_a_shared_path_is_told_by_its_header(server, url, header, calls):
    body = encoded(MESSAGES.request)
    headers = {header: "2023-06-01", "content-length": str(len(body))}

    class AsyncFile:
        async def seekable(self):
            return True

        async def __aiter__(self):
            yield body

    async def scenario():
        async with httpx.AsyncClient(verify=NO_TLS) as client:
            await client.post(url, content=AsyncFile(), headers=headers)
        async with aiohttp.ClientSession(headers=headers) as session:
            await (await session.post(url, data=AsyncFile())).read()

    recording = compare(server, scenario, MESSAGES.answer, calls=calls)
    assert [tokens_of(span) for span in recording.spans] == [TOKENS] * calls


def test_a_body_that_can_be_read_only_once_is_left_to_the_library():
    def answer(request):
        assert request.read() == encoded(CHAT.request)
        return httpx.Response(200, json=CHAT.reply)

    with instrumented() as recording, httpx.Client(transport=httpx.MockTransport(answer)) as client:
        client.post("http://127.0.0.1:9/v1/chat/completions", content=iter([encoded(CHAT.request)]))
    assert tokens_of(recording.span) == TOKENS


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/orders", MESSAGES.request),
        ("/v1/messages/count_tokens", MESSAGES.request),
        ("/channels/7/messages", {"text": "Lunch?"}),
        ("/surveys/7/responses", {"answers": [1, 2]}),
        ("/model/amazon.titan-embed-text-v2/invoke", {"inputText": "Lunch?"}),
    ],
)
def test_other_requests_are_left_alone(server, library, path, body):
    async def scenario():
        async with library.post(server.url + path, body) as response:
            parts = (getattr(response, name, None) for name in ("stream", "raw"))
            source = response.content if library is AIOHTTP else next(filter(None, parts))
            return type(source)

    compare(server, scenario, document(MESSAGES.reply), calls=0)


def test_an_upload_is_not_read(server, url):
    class Upload(io.BytesIO):
        def read(self, size=-1):
            assert 0 <= size < 2**20
            return super().read(size)

    async def scenario():
        return requests.post(url, data=Upload(b"GIF89a" * 1000)).status_code

    compare(server, scenario, document({}), calls=0)


def test_only_the_suppression_of_all_instrumentation_hides_a_call(server, url, library):
    server.script(MESSAGES.answer)
    with instrumented() as recording:
        with suppress_instrumentation():
            asyncio.run(library.fetch(url, MESSAGES.request))
        assert recording.started == 0
        with suppress_http_instrumentation():
            asyncio.run(library.fetch(url, MESSAGES.request))
    assert tokens_of(recording.span) == TOKENS


def test_uninstrument_puts_the_methods_back():
    owners = httpx.Client, httpx.AsyncClient, aiohttp.ClientSession, requests.adapters.HTTPAdapter
    before = [dict(vars(owner)) for owner in owners]
    with instrumented():
        assert all(dict(vars(owner)) != was for owner, was in zip(owners, before, strict=True))
    assert [dict(vars(owner)) for owner in owners] == before


def test_the_calls_span_is_current_only_while_it_is_sent():
    current = []

    def answer(request):
        current.append(trace.get_current_span().get_span_context())
        return httpx.Response(200, json=CHAT.reply)

    with instrumented() as recording, httpx.Client(transport=httpx.MockTransport(answer)) as client:
        client.post("http://127.0.0.1:9/v1/chat/completions", json=CHAT.request)
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert current == [recording.span.context]


@pytest.mark.parametrize("clock", [False, True], ids=["healthy", "timestamp"])
def test_a_conversation_gets_its_verdict(library, clock):
    provider, messages = instant_provider(), []
    with provider.serve() as url, instrumented() as recording:
        for turn in range(3):
            now = f"It is 2027-01-02T10:00:0{turn * clock}Z. "
            messages.append({"role": "user", "content": f"Question {turn}. " * 50})
            body = MESSAGES.request | {
                "system": now + "Mind the rules. " * 600,
                "messages": messages,
                "cache_control": {"type": "ephemeral"},
                "stream": turn == 1,
            }
            asyncio.run(library.fetch(f"{url}/v1/messages", body))
            messages.append({"role": "assistant", "content": "This is simulated reply"})
    assert_three_turns(recording, provider, clock)
