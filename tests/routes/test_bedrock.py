"""Bedrock through boto3 and aiobotocore."""

import asyncio
import gc
import io
import json
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module

import aiobotocore.session
import boto3
import botocore.retries.standard
import pytest
from aiobotocore.config import AioConfig
from botocore.config import Config

from otel_prefixcache.testing import SimulatedProvider
from tests.calls.apis import MESSAGE, MESSAGES, TOKENS
from tests.calls.harness import instrumented, observing, tokens_of
from tests.calls.server import DROP, HANG, Answer, document
from tests.calls.styles import drain, entered, result, take
from tests.routes.harness import assert_three_turns, compare
from tests.support.programs import free_port, wait_until
from tests.support.providers import instant_provider
from tests.surfaces.replies import frame, frames

MODEL = "us.anthropic.claude-sonnet-4-6"
CONVERSE = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": "Which city?"}]}]}
BODY = json.dumps(
    {
        "anthropic_version": "bedrock-2023-05-31",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Which city?"}],
    }
).encode()
USAGE = {"inputTokens": 276, "outputTokens": 9, "totalTokens": 1509}
USAGE |= {"cacheReadInputTokens": 1024, "cacheWriteInputTokens": 200}
SAID = {"role": "assistant", "content": [{"text": "Zürich"}]}
REPLY = {"output": {"message": SAID}, "stopReason": "end_turn", "usage": USAGE}


def event(name, **fields):
    return frame({":message-type": "event", ":event-type": name}, fields)


def binary(*steps):
    return Answer(list(steps), content_type="application/vnd.amazon.eventstream")


BEGUN = [
    event("messageStart", role="assistant"),
    event("contentBlockDelta", contentBlockIndex=0, delta={"text": "Zürich"}),
]
STREAM = [*BEGUN, event("messageStop", stopReason="end_turn"), event("metadata", usage=USAGE)]
CLAUDE_EVENTS = [json.loads(each.partition(b"data: ")[2]) for each in MESSAGES.stream]


@cache
def sessions():
    return boto3.Session(), aiobotocore.session.get_session()


@asynccontextmanager
async def client_of(library, url, service="bedrock-runtime", attempts=1, timeout=10):
    settings = {"retries": {"mode": "standard", "total_max_attempts": attempts}}
    settings |= {"read_timeout": timeout, "proxies": {}}
    options = {"region_name": "us-east-1", "endpoint_url": url, "verify": False}
    options |= {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    if library == "boto3":
        yield sessions()[0].client(service, config=Config(**settings), **options)
        return
    if library == "aiobotocore-httpx":
        settings["http_session_cls"] = import_module("aiobotocore.httpxsession").HttpxSession
    async with sessions()[1].create_client(
        service, config=AioConfig(**settings), **options
    ) as made:
        yield made


@pytest.fixture(params=["boto3", "aiobotocore"])
def library(request):
    return request.param


@pytest.fixture
def check(server, library):
    def check(style, *answers, calls=1, fails=False, url=server.url, **options):
        async def scenario():
            async with client_of(library, url, **options) as client:
                return await style(client)

        return compare(server, scenario, *answers, calls=calls, fails=fails)

    return check


async def converse(client):
    return (await result(client.converse(**CONVERSE)))["output"]


async def converse_stream(client):
    stream = (await result(client.converse_stream(**CONVERSE)))["stream"]
    return type(stream), await drain(stream)


async def invoke(client):
    body = (await result(client.invoke_model(modelId=MODEL, body=BODY)))["body"]
    return type(body), await result(body.read())


async def invoke_with_a_file(client):
    body = (await result(client.invoke_model(modelId=MODEL, body=io.BytesIO(BODY))))["body"]
    return b"".join(await drain(body.iter_chunks(50)))


async def invoke_in_block(client):
    reply = await result(client.invoke_model(modelId=MODEL, body=BODY.decode()))
    async with entered(reply["body"]) as body:
        return await result(body.read())


async def invoke_stream(client):
    reply = await result(client.invoke_model_with_response_stream(modelId=MODEL, body=BODY))
    return await drain(reply["body"])


STYLES = {
    converse: document(REPLY),
    converse_stream: binary(*STREAM),
    invoke: document(MESSAGE),
    invoke_with_a_file: document(MESSAGE),
    invoke_in_block: document(MESSAGE),
    invoke_stream: binary(frames(CLAUDE_EVENTS)),
}


@pytest.mark.parametrize("style", STYLES)
def test_each_operation(check, style):
    span = check(style, STYLES[style]).span
    assert tokens_of(span) == TOKENS
    assert (span.name, span.attributes["gen_ai.provider.name"]) == (f"chat {MODEL}", "aws.bedrock")
    assert ("prefixcache.ttft" in span.attributes) == style.__name__.endswith("stream")
    assert (
        "prefixcache.hash.history" in span.attributes or "prefixcache.hash.tail" in span.attributes
    )


@pytest.mark.parametrize("library", ["aiobotocore-httpx"])
@pytest.mark.parametrize("style", [converse, invoke])
def test_aiobotocore_over_httpx(check, style):
    assert tokens_of(check(style, STYLES[style]).span) == TOKENS


THROTTLED = Answer(
    [b'{"message": "Slow down"}'], 429, headers={"x-amzn-errortype": "ThrottlingException"}
)


@pytest.mark.parametrize("style", [converse, converse_stream])
def test_retries_that_succeed_are_one_call(check, style, monkeypatch):
    monkeypatch.setattr(botocore.retries.standard.ExponentialBackoff, "delay_amount", lambda *_: 0)
    span = check(style, THROTTLED, THROTTLED, STYLES[style], attempts=3).span
    assert (tokens_of(span), span.attributes["http.request.resend_count"]) == (TOKENS, 2)
    assert "error.type" not in span.attributes


@pytest.mark.parametrize(
    ("style", "answer", "options"),
    [
        (converse, THROTTLED, {}),
        (converse, THROTTLED, {"url": f"http://127.0.0.1:{free_port()}"}),
        (converse, Answer([HANG], status=None), {"timeout": 0.1}),
        (converse, Answer([b'{"out', DROP]), {}),
        (converse_stream, binary(*BEGUN, DROP), {}),
        (converse_stream, binary(*BEGUN, HANG), {"timeout": 0.1}),
    ],
    ids=["status", "refused", "no headers", "dropped whole", "dropped stream", "stalled stream"],
)
def test_a_failure_is_named_as_the_caller_sees_it(check, style, answer, options):
    recording = check(style, answer, fails=True, **options)
    assert recording.span.attributes["error.type"] == type(recording.outcome).__name__


def test_an_exception_mid_stream(check):
    headers = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
    span = check(converse_stream, binary(*BEGUN, frame(headers, {})), fails=True).span
    assert span.attributes["error.type"] == "modelStreamErrorException"


def test_a_corrupt_frame(check):
    corrupt = BEGUN[1].replace(b"rich", b"rick")
    span = check(converse_stream, binary(BEGUN[0], corrupt, HANG), fails=True).span
    assert span.attributes["error.type"] == "ChecksumMismatch"


def test_a_frame_that_botocore_cannot_parse(check):
    headers = {":message-type": "event", ":event-type": "contentBlockDelta"}
    odd = frame(headers, {"delta": {"reasoningContent": {"redactedContent": "A"}}})
    recording = check(converse_stream, binary(*BEGUN, odd, HANG), fails=True)
    assert recording.span.attributes["error.type"] == type(recording.outcome).__name__


def test_a_stream_closed_early_is_no_error(check):
    async def style(client):
        stream = (await result(client.converse_stream(**CONVERSE)))["stream"]
        taken = await take(stream, 2)
        stream.close()
        return taken

    span = check(style, binary(*BEGUN, HANG)).span
    assert "error.type" not in span.attributes
    assert "prefixcache.ttft" in span.attributes


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_stream_that_is_dropped_ends_when_it_is_collected(server, library):
    async def drop():
        async with client_of(library, server.url) as client:
            await take((await result(client.converse_stream(**CONVERSE)))["stream"], 2)

    server.script(binary(*BEGUN, HANG))
    with instrumented() as recording:
        asyncio.run(drop())
        gc.collect()
        wait_until(lambda: recording.spans, 5)  # it ends on another thread
        assert "error.type" not in recording.span.attributes


def test_other_operations_are_left_alone(check):
    async def style(client):
        embedding = {"modelId": "amazon.titan-embed-text-v2:0", "body": '{"inputText": "Hi"}'}
        await result((await result(client.invoke_model(**embedding)))["body"].read())
        counted = {"converse": {"messages": CONVERSE["messages"]}}
        await result(client.count_tokens(modelId=MODEL, input=counted))

    check(style, document({}), calls=0)


def test_no_account_id_is_exported(check):
    arn = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{MODEL}"

    async def style(client):
        await result(client.converse(**CONVERSE | {"modelId": arn}))

    span = check(style, document(REPLY)).span
    assert "123456789012" not in span.to_json()
    assert span.attributes["prefixcache.cost.usd"] > 0


def test_a_long_term_api_key_keys_the_hashes_and_a_signature_does_not(monkeypatch):
    provider = SimulatedProvider()
    with instrumented(), observing() as seen:
        provider.bedrock().converse(**CONVERSE)
        monkeypatch.setenv(
            "AWS_BEARER_TOKEN_BEDROCK", "ABSKQmVkcm9ja0FQSUtleS14Zq8Lr2VxT9mKp4WnB7cY"
        )
        bearer = Config(signature_version="bearer")
        provider.bedrock(config=bearer, endpoint_url="https://127.0.0.1:9").converse(**CONVERSE)
    assert [each.exchange.secret is not None for each in seen] == [False, True]


@pytest.mark.parametrize("clock", [False, True], ids=["healthy", "timestamp"])
def test_a_conversation_gets_its_verdict(library, clock):
    point, messages = {"cachePoint": {"type": "default"}}, []

    async def talk(url):
        async with client_of(library, url) as client:
            for turn in range(3):
                system = f"It is 2027-01-02T10:00:0{turn * clock}Z. " + "Mind the rules. " * 600
                question = {"role": "user", "content": [{"text": f"Question {turn}. " * 50}]}
                marked = question | {"content": [*question["content"], point]}
                request = {"modelId": MODEL, "system": [{"text": system}]}
                request["messages"] = [*messages, marked]
                if turn == 1:
                    await drain((await result(client.converse_stream(**request)))["stream"])
                else:
                    await result(client.converse(**request))
                messages.extend([question, SAID])

    provider = instant_provider(reply=lambda _: "Zürich")
    with provider.serve() as url, instrumented() as recording:
        asyncio.run(talk(url))
    assert_three_turns(recording, provider, clock)
