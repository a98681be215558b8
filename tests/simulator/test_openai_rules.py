"""OpenAI's published caching rules, before and from GPT-5.6, on both of its APIs."""

import openai
import pytest

from otel_prefixcache.testing import Reply, SimulatedProvider, ToolCall

BOTH = pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5.6"])


def say(role, letter, tokens=2000, marked=False):
    """A message of exactly this many tokens, its role included."""
    part = {"type": "text", "text": letter * (4 * tokens - len(role) - 2)}
    if marked:
        part["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return {"role": role, "content": [part]}


@pytest.fixture
def provider():
    return SimulatedProvider()


@pytest.fixture(params=["chat", "responses"])
def send(request, provider):
    """Sends a request and returns the tokens read and written."""
    client = provider.openai()

    def send(model, *messages, **fields):
        if request.param == "chat":
            reply = client.chat.completions.create(
                model=model, messages=messages, extra_body=fields
            )
            details = reply.usage.prompt_tokens_details
        else:
            reply = client.responses.create(model=model, input=messages, extra_body=fields)
            details = reply.usage.input_tokens_details
        return details.cached_tokens, details.cache_write_tokens

    return send


@pytest.mark.parametrize(("model", "read"), [("gpt-4.1", 2944), ("gpt-5.5", 2048)])
def test_earlier_models_read_any_shared_prefix_in_steps(send, model, read):
    assert send(model, say("system", "a", 3000), say("user", "b")) == (0, 0)
    assert send(model, say("system", "a", 3000), say("user", "c")) == (read, 0)


@pytest.mark.parametrize(("tokens", "read"), [(1500, 0), (1882, 1536), (2559, 1536), (3421, 2560)])
def test_nano_reads_on_a_coarser_grid(send, tokens, read):
    send("gpt-5.4-nano", say("user", "a", tokens))
    assert send("gpt-5.4-nano", say("user", "a", tokens))[0] == read


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize(
    ("model", "context", "kept"),
    [
        ("gpt-5.2", None, False),
        ("gpt-5.2", "all_turns", True),
        ("gpt-5.6", None, True),
        ("gpt-5.6", "current_turn", False),
    ],
)
def test_reasoning_is_input_until_the_next_question(provider, model, context, kept, chained):
    create, history = provider.openai().responses.create, []

    def turn(item):
        history.append(item)
        link = {"previous_response_id": provider.calls[-1].id} if chained and provider.calls else {}
        items = [item] if chained else history
        reply = create(model=model, input=items, reasoning={"context": context}, **link)
        history.extend(reply.output)
        return provider.calls[-1]

    provider.script(Reply(tool_calls=[ToolCall("ls")], thinking="hmm " * 3000))
    first = turn(say("user", "a", 2048))
    second = turn({"type": "function_call_output", "call_id": first.tool_call_id(), "output": "ok"})
    third = turn(say("user", "b", 10))
    assert second.input_tokens - first.input_tokens == pytest.approx(3000, abs=60)
    assert third.input_tokens == pytest.approx(5150 if kept else 2150, abs=60)
    assert third.cache_read == pytest.approx(second.input_tokens if kept else 2048, abs=128)


@BOTH
@pytest.mark.parametrize(("tokens", "read"), [(1020, 0), (1024, 1024)])
def test_minimum(send, model, tokens, read):
    send(model, say("user", "a", tokens))
    assert send(model, say("user", "a", tokens))[0] == read


def test_the_implicit_breakpoint_ends_the_latest_user_message(send):
    assert send("gpt-5.6", say("user", "a")) == (0, 2000)
    later = say("assistant", "b", 10), say("user", "c", 90)
    assert send("gpt-5.6", say("user", "a"), *later) == (2000, 100)


def test_extending_the_last_message_misses(send):
    send("gpt-5.6", say("user", "a"))
    assert send("gpt-5.6", say("user", "a", 2010)) == (0, 2010)


@pytest.mark.parametrize(("marked", "read"), [(False, 0), (True, 2000)])
def test_a_shared_head_needs_a_write_at_its_end(send, marked, read):
    head = say("developer", "a", marked=marked)
    send("gpt-6", head, say("user", "b"))
    assert send("gpt-6", head, say("user", "c"))[0] == read


@pytest.mark.parametrize(("added", "read"), [(20, 2000), (21, 0)])
def test_the_implicit_lookback_is_twenty_earlier_message_ends(send, added, read):
    send("gpt-5.6", say("user", "a"))
    assert send("gpt-5.6", say("user", "a"), *[say("user", "b", 5)] * added)[0] == read


def test_explicit_mode_reads_and_writes_only_at_markers(send):
    options = {"prompt_cache_options": {"mode": "explicit"}}
    first, second = say("user", "a", marked=True), say("user", "b", 100, marked=True)
    assert send("gpt-5.6", say("user", "a"), **options) == (0, 0)
    assert send("gpt-5.6", first, **options) == (0, 2000)
    assert send("gpt-5.6", say("user", "a"), second, **options) == (0, 2100)
    assert send("gpt-5.6", first, say("user", "c"), **options) == (2000, 0)


@pytest.mark.parametrize(
    ("model", "fields", "lifetime"),
    [
        ("gpt-4.1", {"prompt_cache_retention": "in_memory"}, 600),
        ("gpt-4.1", {}, 1800),
        ("gpt-5.6", {}, 1800),
        ("gpt-5.6", {"prompt_cache_options": {"ttl": "12h"}}, 43200),
    ],
)
def test_lifetimes(provider, send, model, fields, lifetime):
    reads = []
    for gap in (0, lifetime - 5, lifetime - 5, lifetime):
        provider.clock.advance(gap)
        reads.append(send(model, say("user", "a", 2048), **fields)[0])
    assert reads == [0, 2048, 2048, 0]


@BOTH
@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"prompt_cache_key": "other"}, 0),
        ({"tools": [{"type": "function", "name": "ls"}]}, 0),
        ({"parallel_tool_calls": False}, 0),
        ({"reasoning_effort": "low", "reasoning": {"effort": "low"}}, 0),
        ({"verbosity": "low", "text": {"verbosity": "low"}}, 0),
        ({"service_tier": "flex"}, 0),
        ({"tool_choice": "none", "temperature": 0}, 2048),
    ],
)
def test_settings_in_the_prefix(send, model, change, read):
    send(model, say("user", "a", 2048))
    assert send(model, say("user", "a", 2048), **change)[0] == read


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_the_server_keeps_history_but_not_instructions(provider, link):
    create = provider.openai().responses.create

    def turn(previous, **fields):
        name = "conv_1" if link == "conversation" else previous and previous.id
        return create(model="gpt-5.6", input="a" * 8000, **{link: name}, **fields)

    second = turn(turn(None, instructions="Be brief."), instructions="Be brief.")
    turn(second)
    first, second, third = provider.calls
    assert second.cache_read == first.cache_creation
    assert second.input_tokens > first.input_tokens + 2000
    assert (third.cache_read, third.input_tokens > 6000) == (0, True)


def test_a_response_that_was_not_stored_cannot_be_continued(provider):
    create = provider.openai().responses.create
    first = create(model="gpt-5.6", input="hello", store=False)
    with pytest.raises(openai.BadRequestError, match="not found"):
        create(model="gpt-5.6", input="again", previous_response_id=first.id)
