"""Bedrock's cache rules and framing, through the real boto3."""

import json

import anthropic
import boto3
import pytest
from botocore.exceptions import ClientError

from otel_prefixcache.testing import Failure, Reply, SimulatedProvider, ToolCall

CLAUDE = "us.anthropic.claude-sonnet-4-6"
NOVA = "us.amazon.nova-pro-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:"
POINT = {"cachePoint": {"type": "default"}}
HOUR = {"cachePoint": {"type": "default", "ttl": "1h"}}
ARGUMENTS = {"path": "a file with a long naïve name.py"}
REPLY = Reply("I will read that file first.", [ToolCall("read", ARGUMENTS)], "Let me think.")
TOOL = {"toolSpec": {"name": "read", "description": "d" * 8000, "inputSchema": {"json": {}}}}
MARKED = {"type": "text", "text": "a" * 8000, "cache_control": {"type": "ephemeral"}}


def text(letter, tokens=2000):
    return {"text": letter * 4 * tokens}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.fixture
def provider():
    return SimulatedProvider(reply=lambda body: REPLY, base_ttft=0, seconds_per_input_token=1e-6)


@pytest.fixture
def client(provider):
    return provider.bedrock()


@pytest.fixture
def send(client):
    """Sends a request and returns the tokens read and written."""

    def send(*messages, model=CLAUDE, **fields):
        usage = client.converse(modelId=model, messages=messages, **fields)["usage"]
        cached = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
        assert usage["totalTokens"] == usage["inputTokens"] + usage["outputTokens"] + sum(cached)
        return cached

    return send


@pytest.fixture(params=["in process", "loopback"])
def either_client(request, provider):
    if request.param == "in process":
        yield provider.bedrock()
        return
    with provider.serve() as url:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        yield boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


def test_converse_whole_and_streamed(either_client):
    request = {"modelId": CLAUDE, "messages": [user(text("a"), HOUR)]}
    whole = either_client.converse(**request)
    thinking, said, use = whole["output"]["message"]["content"]
    assert thinking["reasoningContent"]["reasoningText"]["text"] == REPLY.thinking
    assert (said["text"], use["toolUse"]["input"]) == (REPLY.text, ARGUMENTS)
    assert whole["usage"]["cacheDetails"] == [{"inputTokens": 2000, "ttl": "1h"}]

    events = list(either_client.converse_stream(**request)["stream"])
    deltas = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
    assert "".join(delta.get("text", "") for delta in deltas) == REPLY.text
    assert json.loads("".join(d["toolUse"]["input"] for d in deltas if "toolUse" in d)) == ARGUMENTS
    assert events[-2] == {"messageStop": {"stopReason": "tool_use"}}
    assert events[-1]["metadata"]["usage"]["cacheReadInputTokens"] == 2000


def test_invoke_model_whole_and_streamed(either_client):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user(MARKED)]}
    request = {"modelId": "anthropic.claude-sonnet-4-5-20250929-v1:0", "body": json.dumps(body)}
    whole = either_client.invoke_model(**request)
    message = anthropic.types.Message.model_validate_json(whole["body"].read())
    assert message.model == "claude-sonnet-4-5-20250929"
    headers = whole["ResponseMetadata"]["HTTPHeaders"]
    assert headers["x-amzn-bedrock-cache-write-input-token-count"] == "2000"

    stream = either_client.invoke_model_with_response_stream(**request)["body"]
    first, *_, last = (json.loads(event["chunk"]["bytes"]) for event in stream)
    assert first["message"]["usage"]["cache_read_input_tokens"] == 2000
    assert last["amazon-bedrock-invocationMetrics"]["cacheReadInputTokenCount"] == 2000


def test_anthropic_s_own_client_shares_the_cache_and_needs_markers_on_blocks(provider, send):
    send(user(text("a"), POINT))
    with provider.serve() as url:
        keys = {"aws_access_key": "simulated", "aws_secret_key": "simulated"}
        messages = anthropic.AnthropicBedrock(base_url=url, aws_region="us-east-1", **keys).messages
        request = {"model": CLAUDE, "max_tokens": 9, "messages": [user(MARKED)]}
        with messages.stream(**request) as events:
            assert events.get_final_message().usage.cache_read_input_tokens == 2000
        with pytest.raises(anthropic.BadRequestError, match="cache_control"):
            messages.create(**request, extra_body={"cache_control": {"type": "ephemeral"}})


def test_the_first_token_waits_for_the_uncached_tokens(provider, client):
    waits = []
    for _ in range(2):
        start = provider.clock.now()
        stream = client.converse_stream(modelId=CLAUDE, messages=[user(text("a"), POINT)])["stream"]
        next(event for event in stream if "contentBlockDelta" in event)
        waits.append(provider.clock.now() - start)
    assert waits == pytest.approx([2003e-6, 3e-6])


def test_only_a_point_caches_and_it_may_move(send):
    assert [send(user(text("a"))) for _ in range(2)] == [(0, 0), (0, 0)]
    assert send(user(text("a"), POINT)) == (0, 2000)
    assert send(user(text("a"), text("b", 50)), user(POINT, text("c"))) == (2000, 50)


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        (CLAUDE, 1024),
        ("global.anthropic.claude-opus-4-7", 4096),
        (f"{ARN}inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0", 4096),
        (f"{ARN}application-inference-profile/a1b2c3", 1024),
        (NOVA, 1000),
    ],
)
def test_minimums(send, model, minimum):
    assert send(user(text("a", minimum - 1), POINT), model=model) == (0, 0)
    assert send(user(text("a", minimum), POINT), model=model) == (0, minimum)


@pytest.mark.parametrize(
    ("model", "point", "lifetime"), [(CLAUDE, POINT, 300), (CLAUDE, HOUR, 3600), (NOVA, HOUR, 300)]
)
def test_lifetimes(provider, send, model, point, lifetime):
    reads = []
    for gap in (0, lifetime - 5, lifetime - 5, lifetime):
        provider.clock.advance(gap)
        reads.append(send(user(text("a"), point), model=model)[0])
    assert reads == [0, 2000, 2000, 0]


@pytest.mark.parametrize(("calls", "read"), [(9, 2000), (10, 0)])
def test_each_parallel_tool_call_is_a_position_of_the_lookback(send, calls, read):
    ids = [{"toolUseId": f"t{number}"} for number in range(calls)]
    uses = [{"toolUse": each | {"name": "read", "input": {}}} for each in ids]
    results = [{"toolResult": each | {"content": [{"json": {}}]}} for each in ids]
    send(user(text("a"), POINT))
    reply = {"role": "assistant", "content": uses}
    assert send(user(text("a")), reply, user(*results, POINT))[0] == read


def test_the_order_is_tools_system_messages(send):
    tools = {"toolConfig": {"tools": [TOOL, POINT]}}
    _, whole = send(user(text("m"), POINT), system=[text("s"), POINT], **tools)
    assert send(user(text("m"), POINT), system=[text("t"), POINT], **tools)[0] == whole - 4000


@pytest.mark.parametrize(("model", "keeps_system"), [(CLAUDE, True), (NOVA, False)])
def test_another_tool_choice(send, model, keeps_system):
    def turn(choice):
        config = {"tools": [TOOL], "toolChoice": {choice: {}}}
        system = [text("s"), POINT]
        return send(user(text("m"), POINT), model=model, system=system, toolConfig=config)

    _, whole = turn("auto")
    assert turn("any")[0] == (whole - 2000 if keeps_system else 0)


def test_nova_caches_at_most_twenty_thousand_tokens(send):
    assert send(user(text("a", 25_000), POINT), model=NOVA) == (0, 20_000)
    assert send(user(text("a", 25_000), text("b"), POINT), model=NOVA) == (20_000, 0)


@pytest.mark.parametrize(
    ("content", "fields", "code"),
    [
        ([text("a"), POINT] * 5, {}, "Validation"),
        ([text("a"), POINT, text("b"), HOUR], {}, "Validation"),
        ([POINT, text("a")], {}, "Validation"),
        ([text("a")], {"model": NOVA, "toolConfig": {"tools": [TOOL, POINT]}}, "Validation"),
        ([text("a"), POINT], {"model": "meta.llama3-70b-instruct-v1:0"}, "AccessDenied"),
    ],
)
def test_points_that_the_api_refuses(send, content, fields, code):
    with pytest.raises(ClientError, match=f"{code}Exception"):
        send(user(*content), **fields)


def test_a_failure_is_the_service_s_own_exception(provider, client):
    provider.script(Failure(429, "Slow down."))
    with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
        client.converse_stream(modelId=CLAUDE, messages=[user(text("a"))])
