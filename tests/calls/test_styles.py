"""Every calling style gives one complete span, and the caller and provider see no difference."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from opentelemetry.trace import SpanKind, StatusCode

from tests.calls import styles
from tests.calls.apis import (
    BETA_MESSAGES,
    CHAT,
    MAIN_APIS,
    MESSAGE,
    MESSAGE_START,
    MESSAGES,
    QUESTION,
    RESPONSE,
    RESPONSES,
    TEXT,
    TOKENS,
    event,
)
from tests.calls.harness import Caller, instrumented, tokens_of
from tests.calls.server import document, events
from tests.calls.styles import drain, entered, result


@pytest.mark.parametrize("style", styles.WHOLE + styles.STREAMED)
def test_one_complete_span(caller, api, server, style):
    recording = caller.compare(style)
    span, attributes = recording.span, recording.span.attributes

    assert tokens_of(span) == TOKENS
    assert (span.name, span.kind) == (f"chat {api.request['model']}", SpanKind.CLIENT)
    assert span.status.status_code is StatusCode.UNSET
    assert attributes["gen_ai.provider.name"] == api.provider
    assert attributes["gen_ai.response.id"] == "reply-1"
    assert attributes["gen_ai.response.model"] == api.reply["model"]
    assert attributes["gen_ai.usage.input_tokens"] == TOKENS["input"]
    assert attributes["server.address"] == "127.0.0.1"
    assert attributes["server.port"] == server.server_port
    assert attributes["prefixcache.turn"] == 1
    assert {"prefixcache.hash.system", "prefixcache.hash.tail"} <= attributes.keys()
    assert ("prefixcache.ttft" in attributes) == (style in styles.STREAMED)
    assert "error.type" not in attributes
    assert recording.total("prefixcache.errors") == 0


@pytest.mark.parametrize("api", [MESSAGES, BETA_MESSAGES], ids=["messages", "beta"])
def test_text_stream(caller):
    async def scenario(api, calls):
        async with entered(calls.stream(**api.request)) as stream:
            return "".join(await drain(stream.text_stream))

    recording = caller.compare(scenario)
    assert recording.outcome == TEXT
    assert tokens_of(recording.span) == TOKENS
    assert recording.span.attributes["prefixcache.ttft"] > 0


@pytest.mark.parametrize("streamed", [False, True])
def test_the_tool_runner_gives_a_span_per_turn(server, asynchronous, streamed):
    def locate(city: str) -> str:
        """Find a city."""
        return "In Switzerland."

    async def locate_later(city: str) -> str:
        """Find a city."""
        return locate(city)

    async def scenario(api, calls):
        tool = (
            anthropic.beta_async_tool(locate_later, name="locate")
            if asynchronous
            else anthropic.beta_tool(locate)
        )
        return await result(
            calls.tool_runner(**api.request, tools=[tool], stream=streamed).until_done()
        )

    use = {"type": "tool_use", "id": "toolu_1", "name": "locate", "input": {"city": "Bern"}}
    whole = document(MESSAGE | {"content": [use], "stop_reason": "tool_use"})
    piecewise = events(
        event("message_start", message=MESSAGE_START),
        event("content_block_start", index=0, content_block=use),
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 9}),
        event("message_stop"),
    )
    first, second = (
        Caller(BETA_MESSAGES, server, asynchronous)
        .compare(scenario, piecewise if streamed else whole, MESSAGES.answer, calls=2)
        .spans
    )
    assert b"In Switzerland." in server.requests[1].body
    assert tokens_of(first) == tokens_of(second) == TOKENS
    assert [span.attributes["prefixcache.turn"] for span in (first, second)] == [1, 2]


def test_one_shot_iterables_reach_the_provider_whole(caller, api, server):
    def scenario_with(sequence):
        async def scenario(api, calls):
            request = api.streamed_request | {"tools": sequence([{"name": "locate"}])}
            # Even without us, `input` must be a list, and the beta method uses up its messages.
            if api.history == "messages" and api is not BETA_MESSAGES:
                request["messages"] = sequence(request["messages"])
            return await drain(await result(calls.create(**request)))

        return scenario

    once = caller.compare(scenario_with(iter)).span.attributes
    sent = json.loads(server.requests[0].body)
    listed = caller.compare(scenario_with(list)).span.attributes
    assert sent == json.loads(server.requests[0].body)
    for layer in ("tools", "system"):
        assert once[f"prefixcache.hash.{layer}"] == listed[f"prefixcache.hash.{layer}"]


def test_what_extra_body_overrides_is_what_is_seen(caller, api):
    async def scenario(api, calls):
        extra = {"model": "other-model", "stream": True}
        async with entered(
            calls.with_streaming_response.create(**api.request, extra_body=extra)
        ) as response:
            return await drain(response.iter_lines())

    span = caller.compare(scenario).span
    assert span.attributes["gen_ai.request.model"] == "other-model"
    assert span.name == "chat other-model"
    assert tokens_of(span) == TOKENS


@pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)
def test_any_base_url(caller, server):
    recording = caller.compare(styles.stream, url=f"{server.url}/gateway/team-1")
    assert server.requests[0].path.startswith("/gateway/team-1/v1/")
    assert tokens_of(recording.span) == TOKENS


@pytest.mark.parametrize(
    ("api", "call"),
    [
        (MESSAGES, lambda calls: calls.count_tokens(model="m", messages=[QUESTION])),
        (BETA_MESSAGES, lambda calls: calls.count_tokens(model="m", messages=[QUESTION])),
        (CHAT, lambda calls: calls.retrieve("reply-1")),
        (CHAT, lambda calls: calls.update("reply-1", metadata={})),
        (CHAT, lambda calls: calls.list()),
        (CHAT, lambda calls: calls.messages.list("reply-1")),
        (CHAT, lambda calls: calls._client.moderations.create(input="text")),
        (CHAT, lambda calls: calls._client.post("/threads/t/messages", cast_to=object, body={})),
        (RESPONSES, lambda calls: calls.input_tokens.count(model="m", input="text")),
        (RESPONSES, lambda calls: calls.retrieve("made-elsewhere")),
    ],
)
def test_other_endpoints_are_left_alone(caller, call):
    async def scenario(api, calls):
        return type(await result(call(calls)))

    caller.compare(scenario, document(RESPONSE | {"data": [], "input_tokens": 5}), calls=0)


def test_calls_from_many_threads(server):
    server.script(CHAT.answer)
    with instrumented() as recording, CHAT.client(server.url) as client:

        def call(_):
            return list(client.chat.completions.create(**CHAT.streamed_request))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, range(40)))
    assert [tokens_of(span) for span in recording.spans] == [TOKENS] * 40


@pytest.mark.parametrize("asynchronous", [True])
def test_concurrent_tasks_keep_their_own_requests(caller, api):
    async def scenario(api, calls):
        async def call(number):
            return await drain(await calls.create(**api.streamed_request | {"model": f"m{number}"}))

        return await asyncio.gather(*map(call, range(12)))

    def answer(request):
        model = json.loads(request.body)["model"].encode()
        stream = [step.replace(b"reply-1", model) for step in api.stream]
        return events(stream[0], 0.01, *stream[1:])

    with instrumented() as recording:
        caller.run(scenario, answer)
    assert len(recording.spans) == 12
    for span in recording.spans:
        assert span.attributes["gen_ai.request.model"] == span.attributes["gen_ai.response.id"]
        assert tokens_of(span) == TOKENS
