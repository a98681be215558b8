"""Middleware that sends several billed requests inside one call gives a span for each."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from tests.support.providers import LOOPBACK, mock_http
from tests.surfaces.replies import ASK, CLAUDE, message, message_events, sse, tokens

FALLBACK = "claude-opus-4-8"
REFUSED = message(
    read=1000,
    stop_reason="refusal",
    stop_details={"type": "refusal", "fallback_credit_token": "credit"},
)
PAUSED = message(
    read=1000,
    stop_reason="pause_turn",
    stop_details={"type": "pause_turn", "resumption": {"type": "available", "token": "token"}},
)


def call(middleware, replies, stream, is_async=False):
    def answer(request):
        reply = replies.pop(0)
        if isinstance(reply, int):
            return httpx2.Response(reply, json={"error": {"type": "invalid_request_error"}})
        streamed = json.loads(request.content).get("stream")
        return sse(message_events(reply)) if streamed else httpx2.Response(200, json=reply)

    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = kind(
        api_key="dummy",
        base_url=LOOPBACK,
        http_client=mock_http(answer, is_async),
        middleware=[middleware],
    )

    async def consume():
        result = await client.beta.messages.create(model=CLAUDE, stream=stream, **ASK)
        return [event async for event in result] if stream else result

    if is_async:
        asyncio.run(consume())
    else:
        list(client.beta.messages.create(model=CLAUDE, stream=stream, **ASK))
    assert not replies


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_and_its_fallback(telemetry, stream, is_async):
    middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": FALLBACK}])
    call(middleware, [REFUSED, message(read=0, model=FALLBACK)], stream, is_async)
    assert [(turn["gen_ai.request.model"], *tokens(turn)) for turn in telemetry.turns] == [
        (CLAUDE, 1520, 1000, 7),
        (FALLBACK, 520, 0, 7),
    ]
    assert not any("http.request.resend_count" in turn for turn in telemetry.turns)
    assert sum(turn["gen_ai.usage.input_tokens"] for turn in telemetry.turns) == 2040


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_resumed_twice(telemetry, stream, is_async):
    middleware = anthropic.BetaAutoResumeMiddleware(max_resumes=3)
    call(middleware, [PAUSED, PAUSED, message()], stream, is_async)
    assert [turn["tokens.cache_read"] for turn in telemetry.turns] == [1000, 1000, 4000]
    assert telemetry.total("prefixcache.turns") == 3


def test_a_fallback_that_fails_leaves_the_first_request_counted(telemetry):
    middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": FALLBACK}])
    with pytest.raises(anthropic.PermissionDeniedError):
        call(middleware, [REFUSED, 403], stream=False)
    first, second = telemetry.turns
    assert (tokens(first), first.get("error.type")) == ((1520, 1000, 7), None)
    assert (tokens(second), second["error.type"]) == ((None, None, None), "403")


def test_another_request_that_middleware_makes_is_not_taken_for_the_call(telemetry):
    def count_first(request, send):
        if "count_tokens" not in request.options.url:
            client.messages.count_tokens(model=CLAUDE, messages=ASK["messages"])
        return send(request)

    replies = [{"input_tokens": 5}, message()]
    transport = mock_http(lambda _: httpx2.Response(200, json=replies.pop(0)))
    client = anthropic.Anthropic(
        api_key="dummy", base_url=LOOPBACK, http_client=transport, middleware=[count_first]
    )
    client.messages.create(model=CLAUDE, **ASK)
    assert [tokens(turn) for turn in telemetry.turns] == [(4520, 4000, 7)]
    assert telemetry.total("prefixcache.errors") == 0


def test_the_span_is_named_for_the_model_that_middleware_chose(telemetry):
    def route(request, send):
        request.options.json_data["model"] = FALLBACK
        return send(request)

    telemetry.instrument(genai_usage="always")
    transport = mock_http(lambda _: httpx2.Response(200, json=message()))
    client = anthropic.Anthropic(
        api_key="dummy", base_url=LOOPBACK, http_client=transport, middleware=[route]
    )
    client.messages.create(model=CLAUDE, **ASK)
    assert [span.name for span in telemetry.spans] == [f"chat {FALLBACK}"]
