"""Gemini's implicit and explicit caches, through the real google-genai."""

import asyncio
import json
from statistics import quantiles
from urllib.request import urlopen

import pytest
from google import genai
from google.genai import errors

from otel_prefixcache.testing import Failure, Reply, SimulatedProvider, ToolCall
from tests.support.providers import instant_provider

FLASH, PRO, NEXT = "gemini-2.5-flash", "gemini-3.1-pro-preview", "gemini-4-pro"
ARGUMENTS = {"path": "a file with a long naïve name.py"}
REPLY = Reply("I will read that file first.", [ToolCall("read", ARGUMENTS)] * 2, "hmm " * 3000)
RESULT = {"role": "user", "parts": [{"function_response": {"name": "read", "response": {}}}]}
ROUTES = {"Gemini API": {}, "Vertex": {"vertexai": True, "project": "shop", "location": "global"}}


def user(letter, tokens):
    """A message of exactly this many tokens, its role included."""
    return {"role": "user", "parts": [{"text": letter * (4 * tokens - len("<user>"))}]}


@pytest.fixture
def provider():
    return instant_provider()


@pytest.fixture
def client(provider):
    return provider.gemini()


@pytest.fixture(params=ROUTES)
def served(request, provider):
    with provider.serve() as url:
        options = {"vertexai": False} | ROUTES[request.param]
        yield genai.Client(api_key="test", http_options={"base_url": url}, **options)


def read(client, model, *contents, **config):
    reply = client.models.generate_content(model=model, contents=list(contents), config=config)
    return reply.usage_metadata.cached_content_token_count


def test_generate_content_whole_and_streamed(provider, served):
    provider.script(REPLY, REPLY)
    config = {"thinking_config": {"include_thoughts": True}}
    request = {"model": PRO, "contents": [user("a", 5000)], "config": config}
    whole = served.models.generate_content(**request)
    chunks = list(served.models.generate_content_stream(**request))
    for parts in (whole.parts, [part for chunk in chunks for part in chunk.parts]):
        assert "".join(p.text for p in parts if p.thought) == REPLY.thinking
        assert "".join(p.text for p in parts if p.text and not p.thought) == REPLY.text
        calls = [
            (p.function_call.args, bool(p.thought_signature)) for p in parts if p.function_call
        ]
        assert calls == [(ARGUMENTS, True), (ARGUMENTS, False)]
    assert whole.usage_metadata.cached_content_token_count is None
    usage = chunks[-1].usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (5000, 4096)
    assert usage.thoughts_token_count == 3000
    assert usage.total_token_count == 8000 + usage.candidates_token_count


def test_a_stream_without_sse_is_one_array_and_fields_may_be_snake_case(provider):
    with provider.serve() as url:
        for field in ("systemInstruction", "system_instruction"):
            body = json.dumps({field: user("s", 3000), "contents": [user("a", 10)]}).encode()
            with urlopen(f"{url}/v1/models/{FLASH}:streamGenerateContent?key=test", body) as reply:
                chunks = json.load(reply)
    assert len(chunks) > 1
    assert chunks[-1]["usageMetadata"]["cachedContentTokenCount"] == 2048


def test_the_async_client_is_in_process_too(provider, client):
    provider.script("Scripted.")
    reply = asyncio.run(client.aio.models.generate_content(model=FLASH, contents="hello"))
    assert reply.text == "Scripted."


@pytest.mark.parametrize(
    ("model", "tokens", "cached"),
    [
        ("gemini-2.0-flash", 9000, None),
        (FLASH, 2047, None),
        (FLASH, 2048, 2048),
        (FLASH, 3500, 3072),
        (PRO, 4095, None),
        (PRO, 4096, 4096),
        (PRO, 8000, 6144),
    ],
)
def test_a_shared_prefix_is_read_in_steps_from_the_minimum(client, model, tokens, cached):
    assert read(client, model, user("a", tokens)) is None
    assert read(client, model, user("a", tokens), user("b", 3000)) == cached


@pytest.mark.parametrize(("added", "cached"), [(2049, 9000 - 2050), (2050, 9000)])
def test_gemini_4_bills_the_last_tokens_again_unless_enough_is_added(client, added, cached):
    read(client, NEXT, user("a", 9000))
    assert read(client, NEXT, user("a", 9000), user("b", added)) == cached


@pytest.mark.parametrize(
    ("config", "gap", "cached"),
    [
        ({"temperature": 0}, 599, 4096),
        ({}, 601, None),
        ({"system_instruction": "Be brief."}, 0, None),
        ({"tools": [{"function_declarations": [{"name": "read"}]}]}, 0, None),
        ({"http_options": {"headers": {"x-goog-api-key": "another"}}}, 0, None),
    ],
)
def test_what_loses_the_prefix(provider, client, config, gap, cached):
    read(client, FLASH, user("a", 5000))
    provider.clock.advance(gap)
    assert read(client, FLASH, user("a", 5000), **config) == cached


def test_an_erratic_cache_repeats_with_its_seed_and_falls_short_like_the_recordings():
    def shortfalls(turns):
        provider = SimulatedProvider(erratic_seed=1)
        generate = provider.gemini().models.generate_content
        for turn in range(turns):
            generate(model=PRO, contents=[user("a", 16_384 + 2048 * turn // turns)])
        return [c.input_tokens - c.cache_read if c.cache_read else None for c in provider.calls]

    assert shortfalls(30) == shortfalls(30)
    sample = shortfalls(600)
    deciles = quantiles([tokens for tokens in sample if tokens is not None], n=10)
    assert sample.count(None) == pytest.approx(0.058 * 600, rel=0.3)
    assert (deciles[4], deciles[8]) == pytest.approx((1245, 3117), rel=0.15)


def test_signatures_are_required_and_are_input_until_the_next_question(provider, client):
    provider.script(REPLY)
    question = user("a", 5000)
    said = client.models.generate_content(model=PRO, contents=[question]).candidates[0].content
    read(client, PRO, question, said, RESULT)
    read(client, PRO, question, said, RESULT, user("b", 10))
    _, in_loop, after = (call.input_tokens for call in provider.calls)
    assert in_loop - after == 3000 - 10

    said.parts[1].thought_signature = None
    assert read(client, PRO, question, said, RESULT, user("b", 10)) == 4096
    with pytest.raises(errors.ClientError, match="thought_signature"):
        read(client, PRO, question, said, RESULT)


def test_an_explicit_cache_is_read_exactly_and_turns_the_implicit_one_off(provider, served):
    cache = served.caches.create(model=FLASH, config={"contents": [user("a", 3000)]})
    assert cache.usage_metadata.total_token_count == 3000
    assert [each.name for each in served.caches.list()] == [cache.name]
    for _ in range(2):
        assert read(served, FLASH, user("b", 5000), cached_content=cache.name) == 3000
    assert provider.calls[-1].input_tokens == 8000
    served.caches.delete(name=cache.name)
    with pytest.raises(errors.ClientError, match="PERMISSION_DENIED"):
        served.caches.get(name=cache.name)


def test_an_explicit_cache_lasts_an_hour_unless_extended(provider, client):
    config = {"contents": [user("a", 3000)]}
    left, extended = (client.caches.create(model=FLASH, config=config).name for _ in range(2))
    provider.clock.advance(3599)
    assert read(client, FLASH, "hello", cached_content=left) == 3000
    client.caches.update(name=extended, config={"ttl": "60s"})
    provider.clock.advance(2)
    assert read(client, FLASH, "hello", cached_content=extended) == 3000
    with pytest.raises(errors.ClientError, match="not found"):
        read(client, FLASH, "hello", cached_content=left)


def test_explicit_caches_that_the_api_refuses(client):
    config = {"contents": [user("a", 3000)]}
    for model, message in [(PRO, "too small"), (NEXT, "not supported")]:
        with pytest.raises(errors.ClientError, match=message):
            client.caches.create(model=model, config=config)
    name = client.caches.create(model=FLASH, config=config).name
    with pytest.raises(errors.ClientError, match="same model"):
        read(client, PRO, "hello", cached_content=name)
    with pytest.raises(errors.ClientError, match="system_instruction"):
        read(client, FLASH, "hello", cached_content=name, system_instruction="Be brief.")


def test_interactions_whole_and_streamed_with_history_on_the_server(provider, client):
    provider.script(REPLY, "Done.")
    first = client.interactions.create(model=PRO, input="a" * 20_000)
    _, said, call, _ = first.steps
    assert (said.content[0].text, call.arguments) == (REPLY.text, ARGUMENTS)
    assert (first.status, first.usage.total_cached_tokens) == ("requires_action", 0)

    result = {"type": "function_result", "call_id": call.id, "name": "read", "result": "ok"}
    request = {"model": PRO, "input": [result], "previous_interaction_id": first.id}
    events = list(client.interactions.create(**request, stream=True))
    deltas = [event.delta for event in events if event.event_type == "step.delta"]
    assert [delta.text for delta in deltas if delta.type == "text"] == ["Done."]
    usage = events[-1].interaction.usage
    assert (usage.total_cached_tokens, usage.total_input_tokens > 8000) == (4096, True)


def test_failures_take_google_s_shapes(provider, client):
    provider.script(Failure(503), Failure(400))
    with pytest.raises(errors.ServerError, match="UNAVAILABLE"):
        read(client, FLASH, "hello")
    with pytest.raises(Exception, match="invalid_request"):
        client.interactions.create(model=FLASH, input="hello")
