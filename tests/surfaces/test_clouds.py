import asyncio
import json

import anthropic
import httpx2
import pytest

from tests.support.providers import LOOPBACK, mock_http
from tests.surfaces.replies import (
    ASK,
    CLAUDE,
    frame,
    frames,
    in_pieces,
    message,
    message_events,
    sse,
    tokens,
)

AWS = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-6-v1:0"
CLOUDS = {
    "AnthropicBedrock": (AWS, BEDROCK_MODEL, "aws.bedrock"),
    "AnthropicBedrockMantle": (AWS, "anthropic.claude-sonnet-4-6", "aws.bedrock"),
    "AnthropicVertex": (
        {"region": "us-east5", "project_id": "dummy", "access_token": "dummy"},
        "claude-sonnet-4-6@20260217",
        "gcp.vertex_ai",
    ),
    "AnthropicFoundry": ({"api_key": "dummy"}, CLAUDE, "anthropic"),
}


def answer(request):
    events = message_events(message())
    if request.url.path.endswith("invoke-with-response-stream"):
        return in_pieces(frames(events), "application/vnd.amazon.eventstream")
    if json.loads(request.content).get("stream"):
        return sse(events)
    return httpx2.Response(200, json=message())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_cloud_call_gives_one_span(telemetry, cloud, stream, is_async):
    credentials, model, provider = CLOUDS[cloud]
    kind = getattr(anthropic, "Async" * is_async + cloud)
    client = kind(**credentials, base_url=LOOPBACK, http_client=mock_http(answer, is_async))

    async def call():
        result = await client.messages.create(model=model, stream=stream, **ASK)
        return [event async for event in result] if stream else result

    if is_async:
        result = asyncio.run(call())
    else:
        result = client.messages.create(model=model, stream=stream, **ASK)
    assert len(list(result)) == 6 if stream else result.content[0].text == "Hi"

    (turn,) = telemetry.turns
    assert tokens(turn) == (4520, 4000, 7)
    assert (turn["gen_ai.provider.name"], turn["gen_ai.request.model"]) == (provider, model)
    assert ("ttft" in turn) == stream
    assert "hash.tail" in turn
    assert telemetry.total("prefixcache.tokens", {"prefixcache.token.type": "cache_read"}) == 4000
    # 20 plain at $3, 4,000 read at $0.30, 500 written at $3.75 and 7 out at $15, per million.
    premium = 1.1 if provider == "aws.bedrock" else 1  # for staying within a region
    assert telemetry.total("prefixcache.cost.usd") == pytest.approx(0.00324 * premium)


def test_bedrock_with_middleware_is_counted_once(telemetry):
    client = anthropic.AnthropicBedrock(
        **AWS,
        base_url=LOOPBACK,
        http_client=mock_http(answer),
        middleware=[lambda request, call_next: call_next(request)],
    )
    assert len(list(client.messages.create(model=BEDROCK_MODEL, stream=True, **ASK))) == 6
    assert [tokens(turn) for turn in telemetry.turns] == [(4520, 4000, 7)]


def test_a_bedrock_exception_frame_is_the_error(telemetry):
    headers = {":exception-type": "throttlingException", ":message-type": "exception"}
    body = frames(message_events(message())[:3]) + frame(headers, {"message": "Slow down"})
    client = anthropic.AnthropicBedrock(
        **AWS,
        base_url=LOOPBACK,
        http_client=mock_http(lambda _: in_pieces(body, "application/vnd.amazon.eventstream")),
    )
    with pytest.raises(anthropic.APIError):
        list(client.messages.create(model=BEDROCK_MODEL, stream=True, **ASK))
    (turn,) = telemetry.turns
    assert turn["error.type"] == "throttlingException"


def test_a_change_of_model_in_the_url_is_seen(telemetry):
    client = anthropic.AnthropicBedrock(
        **AWS,
        base_url=LOOPBACK,
        http_client=mock_http(lambda _: httpx2.Response(200, json=message(read=0, written=4500))),
    )
    turns = [*ASK["messages"], {"role": "assistant", "content": "Hi"}, *ASK["messages"]]
    client.messages.create(model=BEDROCK_MODEL, **ASK)
    client.messages.create(model="us.anthropic.claude-opus-4-8", max_tokens=10, messages=turns)
    assert telemetry.turns[1]["miss.cause"] == "model_changed"
