"""The real SDKs accept everything that the simulated provider says."""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from otel_prefixcache.testing import Failure, Reply, SimulatedProvider, ToolCall
from tests.support.programs import run
from tests.support.providers import instant_provider

LONG = "word " * 4000
ASK = [{"role": "user", "content": LONG}]
CLAUDE = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 99,
    "messages": ASK,
    "extra_body": {"cache_control": {"type": "ephemeral"}},
}
ARGUMENTS = {"path": "a file with a long naïve name.py", "line": 3}
REPLY = Reply("I will read that file first.", [ToolCall("read", ARGUMENTS)] * 2, "Let me think.")


@pytest.fixture
def provider():
    return SimulatedProvider(reply=lambda body: REPLY)


@pytest.mark.parametrize("stream", [False, True])
def test_messages(provider, stream):
    messages = provider.anthropic().messages
    if stream:
        with messages.stream(**CLAUDE) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**CLAUDE)
    anthropic.types.Message.model_validate(message.to_dict())
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text, first.input) == (REPLY.thinking, REPLY.text, ARGUMENTS)
    assert first.id != second.id
    assert (message.usage.cache_creation_input_tokens, message.usage.input_tokens) == (5000, 3)
    assert message.usage.output_tokens == provider.calls[0].output_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_chat(provider, stream):
    chat = provider.openai().chat.completions
    chat.create(model="gpt-4.1", messages=ASK)
    if stream:
        options = {"include_usage": True}
        with chat.stream(model="gpt-4.1", messages=ASK, stream_options=options) as events:
            completion = events.get_final_completion()
    else:
        completion = chat.create(model="gpt-4.1", messages=ASK)
    message = completion.choices[0].message
    assert message.content == REPLY.text
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [ARGUMENTS] * 2
    assert completion.usage.prompt_tokens_details.cached_tokens == 39 * 128


@pytest.mark.parametrize(("model", "shown"), [("gpt-5", ""), ("deepseek-reasoner", REPLY.thinking)])
def test_chat_shows_reasoning_except_on_openai_models(provider, model, shown):
    create = provider.openai().chat.completions.create
    whole = create(model=model, messages=ASK)
    deltas = [chunk.choices[0].delta for chunk in create(model=model, messages=ASK, stream=True)]
    assert getattr(whole.choices[0].message, "reasoning_content", "") == shown
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == shown
    assert whole.usage.completion_tokens_details.reasoning_tokens == 4


def test_a_chat_stream_has_no_usage_unless_asked(provider):
    chunks = list(provider.openai().chat.completions.create(model="o3", messages=ASK, stream=True))
    assert chunks
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)


@pytest.mark.parametrize("stream", [False, True])
def test_responses(provider, stream):
    responses = provider.openai().responses
    request = {"model": "gpt-5.6", "input": LONG, "reasoning": {"summary": "auto"}}
    if stream:
        with responses.stream(**request) as events:
            response = events.get_final_response()
    else:
        response = responses.create(**request)
    assert response.output_text == REPLY.text
    assert json.loads(response.output[3].arguments) == ARGUMENTS
    assert response.output[0].summary[0].text == REPLY.thinking
    assert response.usage.output_tokens_details.reasoning_tokens == 4
    assert response.usage.input_tokens_details.cache_write_tokens == response.usage.input_tokens - 3


def test_gathered_async_calls_overlap(provider):
    async def main():
        claude, gpt = provider.async_anthropic(), provider.async_openai()
        await gpt.responses.create(model="gpt-5.6", input="hello")
        await claude.messages.create(**CLAUDE | {"model": "claude-opus-5"})
        await asyncio.gather(*(claude.messages.create(**CLAUDE) for _ in range(3)))
        async with claude.messages.stream(**CLAUDE) as events:
            await events.get_final_message()

    asyncio.run(main())
    assert [call.cache_read for call in provider.calls][2:] == [0, 0, 0, 5000]


def test_the_first_token_moves_the_clock_by_the_uncached_tokens(provider):
    waits = []
    for _ in range(2):
        start = provider.clock.now()
        with provider.anthropic().messages.stream(**CLAUDE) as events:
            next(iter(events.text_stream))
            waits.append(provider.clock.now() - start)
    assert waits == pytest.approx([0.2 + 5003 * 0.00005, 0.2 + 3 * 0.00005])


def test_the_server_answers_every_api_and_really_waits():
    provider = SimulatedProvider(base_ttft=0.05, seconds_per_input_token=0)
    with provider.serve() as url:
        claude = anthropic.Anthropic(base_url=url, api_key="test")
        gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="test")
        start = time.monotonic()
        claude.messages.create(**CLAUDE)
        with claude.beta.messages.stream(**CLAUDE) as events:
            assert events.get_final_message().usage.cache_read_input_tokens == 5000
        assert list(gpt.chat.completions.create(model="gpt-4.1", messages=ASK, stream=True))
        assert gpt.responses.create(model="gpt-4.1", input="hello").output_text
        assert time.monotonic() - start >= 0.2
    assert provider.clock.now() >= 0.2


def test_a_script_comes_first_and_a_failure_writes_nothing():
    provider = SimulatedProvider()
    provider.script(Failure(529), "Scripted.")
    messages = provider.anthropic().messages
    texts = [messages.create(**CLAUDE).content[0].text for _ in range(3)]
    assert texts[0] == "Scripted."
    assert texts[1] != texts[2]
    assert [call.cache_read for call in provider.calls] == [0, 5000, 5000]


def test_failures_take_each_provider_s_shape(provider):
    provider.script(Failure(529), Failure(429))
    with pytest.raises(anthropic.APIStatusError) as overloaded:
        provider.anthropic(max_retries=0).messages.create(**CLAUDE)
    with pytest.raises(openai.RateLimitError) as limited:
        provider.openai(max_retries=0).responses.create(model="gpt-5.6", input="hello")
    assert overloaded.value.body["error"]["type"] == "overloaded_error"
    assert limited.value.code == "rate_limit_exceeded"


def test_claude_on_vertex_has_a_cache_for_each_project():
    provider = instant_provider(reply=lambda body: REPLY)
    with provider.serve() as url:
        for project, token in [("shop", "first"), ("shop", "renewed"), ("depot", "renewed")]:
            messages = anthropic.AnthropicVertex(
                base_url=f"{url}/v1", region="global", project_id=project, access_token=token
            ).messages
            with messages.stream(**CLAUDE | {"model": "claude-sonnet-4-5@20250929"}) as events:
                assert events.get_final_message().model == "claude-sonnet-4-5-20250929"
        assert messages.create(**CLAUDE).content[1].text == REPLY.text
        provider.script(Failure(403))
        with pytest.raises(anthropic.PermissionDeniedError) as refused:
            messages.create(**CLAUDE)
    assert refused.value.body["error"]["status"] == "PERMISSION_DENIED"
    assert [call.cache_read for call in provider.calls] == [0, 5000, 0, 0]


def test_bad_requests_are_refused(provider):
    client = provider.openai()
    with pytest.raises(openai.BadRequestError, match="Malformed"):
        client.chat.completions.create(model="gpt-4.1", messages=["hello"])
    with pytest.raises(openai.NotFoundError, match="embeddings"):
        client.embeddings.create(model="small", input="hello")


def test_threads_get_unique_ids_and_the_record_is_bounded():
    provider = SimulatedProvider(keep_calls=5)
    create = provider.openai().responses.create
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: create(model="gpt-5.6", input="hello").id, range(100)))
    assert (len(ids), len(provider.calls)) == (100, 5)


def test_the_package_imports_the_simulator_and_sdks_only_on_use():
    code = "import sys, otel_prefixcache.testing; print(*sys.modules)"
    modules = run(sys.executable, "-c", code).stdout.split()
    assert not {"anthropic", "openai", "otel_prefixcache.testing.simulator"} & set(modules)
