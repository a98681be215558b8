"""Anthropic's published caching rules, one test each."""

import anthropic
import pytest

from otel_prefixcache.testing import SimulatedProvider

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


def text(letter, tokens=2000):
    return {"type": "text", "text": letter * 4 * tokens}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def tool(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": "d" * 8000, "input_schema": schema}


@pytest.fixture
def provider():
    return SimulatedProvider()


@pytest.fixture
def send(provider):
    """Sends a request and returns the tokens read and written."""
    client = provider.anthropic()

    def send(*messages, model="claude-sonnet-4-6", extra_headers=None, **fields):
        usage = client.messages.create(
            model=model,
            max_tokens=99,
            messages=messages,
            extra_body=fields,
            extra_headers=extra_headers,
        ).usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens

    return send


def test_nothing_is_cached_without_a_marker(send):
    assert [send(user(text("a"))) for _ in range(2)] == [(0, 0), (0, 0)]


def test_a_moving_marker_reads_the_last_write(send):
    assert send(user(text("a") | MARK)) == (0, 2000)
    assert send(user(text("a"), text("b", 50) | MARK, text("c"))) == (2000, 50)


def test_the_top_level_marker_takes_the_last_block_and_a_string_is_a_block(send):
    assert send({"role": "user", "content": "a" * 8000}, **MARK) == (0, 2000)
    assert send(user(text("a")), user(text("b", 50)), **MARK) == (2000, 50)


def test_a_shared_prefix_that_never_ended_at_a_marker_is_not_read(send):
    send(user(text("a"), text("b") | MARK))
    assert send(user(text("a"), text("c") | MARK)) == (0, 4000)


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_the_lookback_is_twenty_positions_with_the_marker(send, added, read):
    send(user(text("a")), **MARK)
    assert send(user(text("a"), *[text("b", 1)] * added), **MARK)[0] == read


def test_parallel_tool_calls_are_one_position(send):
    uses = [{"type": "tool_use", "id": f"t{n}", "name": "ls", "input": {}} for n in range(30)]
    results = [{"type": "tool_result", "tool_use_id": use["id"], "content": "ok"} for use in uses]
    send(user(text("a")), **MARK)
    reply = {"role": "assistant", "content": uses}
    assert send(user(text("a")), reply, user(*results), **MARK)[0] == 2000


@pytest.mark.parametrize(("marker", "lifetime"), [(MARK, 300), (HOUR, 3600)])
def test_a_read_refreshes_the_lifetime(provider, send, marker, lifetime):
    reads = []
    for gap in (0, lifetime - 5, lifetime - 5, lifetime):
        provider.clock.advance(gap)
        reads.append(send(user(text("a") | marker))[0])
    assert reads == [0, 2000, 2000, 0]


def test_generation_uses_up_the_lifetime():
    provider = SimulatedProvider(seconds_per_output_token=400)
    for _ in range(2):
        provider.anthropic().messages.create(
            model="claude-opus-5", max_tokens=9, messages=[user(text("a") | MARK)]
        )
    assert provider.calls[1].cache_read == 0


def test_mixed_lifetimes_are_billed_and_expire_apart(provider, send):
    message = user(text("a") | HOUR, text("b", 500) | MARK)
    assert send(message) == (0, 2500)
    provider.clock.advance(301)
    assert send(message) == (2000, 500)
    assert [call.cache_creation_long for call in provider.calls] == [2000, 0]


@pytest.mark.parametrize("markers", [[MARK] * 5, [MARK, HOUR]])
def test_markers_that_the_api_refuses(send, markers):
    with pytest.raises(anthropic.BadRequestError, match="cache_control"):
        send(user(*(text("a") | marker for marker in markers)))


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        ("claude-sonnet-5-5", 512),
        ("claude-opus-5", 512),
        ("claude-sonnet-5", 1024),
        ("claude-opus-4-8", 1024),
        ("claude-opus-4-7", 2048),
        ("claude-opus-4-6", 4096),
        ("claude-haiku-4-5-20251001", 4096),
    ],
)
def test_minimums(send, model, minimum):
    assert send(user(text("a", minimum - 1) | MARK), model=model) == (0, 0)
    assert send(user(text("a", minimum) | MARK), model=model) == (0, minimum)


TOOLS = [tool("a"), tool("b", x={}, y={}) | MARK]


@pytest.mark.parametrize(
    ("change", "levels_kept"),
    [
        ({"model": "claude-sonnet-5"}, 0),
        ({"extra_headers": {"X-Api-Key": "another workspace"}}, 0),
        ({"tools": TOOLS[::-1]}, 0),
        ({"tools": [tool("a"), tool("b", y={}, x={}) | MARK]}, 0),
        ({"system": [text("t") | MARK]}, 1),
        ({"speed": "fast"}, 1),
        ({"tools": [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]}, 1),
        ({"tool_choice": {"type": "any"}}, 2),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"tail": [IMAGE]}, 2),
        ({"tail": [text("z")]}, 3),
        ({"output_config": {"effort": "high"}, "temperature": 0}, 3),
        ({"tools": [tool("c") | {"defer_loading": True}, *TOOLS]}, 3),
        ({"tools": [dict(reversed(each.items())) for each in TOOLS]}, 3),
        (
            {
                "system": [
                    {"type": "text", "text": "x-anthropic-billing-header: cch=1"},
                    text("s") | MARK,
                ]
            },
            3,
        ),
    ],
)
def test_invalidation_levels(send, change, levels_kept):
    def turn(tail=(), **fields):
        head = {"tools": TOOLS, "system": [text("s") | MARK]}
        return send(user(text("m") | MARK, *tail), **head | fields)

    _, whole = turn()
    assert turn(**change)[0] == [0, whole - 4000, whole - 2000, whole][levels_kept]


@pytest.mark.parametrize(("model", "kept"), [("claude-haiku-4-5", False), ("claude-opus-5", True)])
def test_older_models_strip_thinking_at_the_next_question(send, model, kept):
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s"}
    use = {"type": "tool_use", "id": "t", "name": "ls", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
    history = [user(text("a", 5000)), {"role": "assistant", "content": [thinking, use]}]
    history.append(user(result))
    _, written = send(*history, model=model, **MARK)
    read, _ = send(*history, user(text("b", 5)), model=model, **MARK)
    assert read == (written if kept else 0)


def test_an_entry_is_readable_once_its_writer_has_begun(provider, send):
    message = user(text("a") | MARK)
    writer = provider.anthropic().messages.create(
        model="claude-sonnet-4-6", max_tokens=9, messages=[message], stream=True
    )
    assert send(message) == (0, 2000)
    next(writer)
    assert send(message) == (2000, 0)


def test_eviction(provider, send):
    send(user(text("a") | MARK))
    provider.evict()
    assert send(user(text("a") | MARK)) == (0, 2000)


@pytest.mark.parametrize("provider", [SimulatedProvider(cache_entries=2)])
def test_a_full_cache_drops_the_least_recently_used(send):
    assert [send(user(text(letter) | MARK))[0] for letter in "abacab"] == [0, 0, 2000, 0, 2000, 0]


def test_a_thread_keeps_its_head_and_history_on_the_server(provider, send):
    send(user(text("a")), system=[text("s")], thread={"type": "create"}, **MARK)
    first = provider.calls[0]
    thread = {"type": "continue", "previous_message_id": first.id}
    assert send(user(text("b", 50)), thread=thread, **MARK) == (4000, first.output_tokens + 50)
