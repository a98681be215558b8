"""Each API's reply reads the same however it is framed, labelled and cut."""

import json

import pytest

from otel_prefixcache.testing.simulator import ScriptedReply, SimulatedProvider, ToolCall
from otel_prefixcache.testing.simulator.exchange import Request
from otel_prefixcache.wire import reply_reader, urls

QUESTION = [{"role": "user", "content": "Hi"}]
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
CLAUDE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": QUESTION}
STREAMS = {
    "/v1/messages": {"model": "claude-x", "max_tokens": 9, "messages": QUESTION, "stream": True},
    "/v1/chat/completions": {
        "model": "gpt-5",
        "messages": QUESTION,
        "stream": True,
        "stream_options": {"include_usage": True},
    },
    "/v1/responses": {"model": "gpt-5", "input": "Hi", "stream": True},
    "/model/anthropic.claude-x/invoke-with-response-stream": CLAUDE,
    "/model/anthropic.claude-x/converse-stream": {
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}]
    },
    "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse": CONTENTS,
    "/v1beta/models/gemini-2.5-pro:streamGenerateContent": CONTENTS,
    "/v1beta/interactions": {"model": "gemini-2.5-pro", "input": "Hi", "stream": True},
}
ENDINGS = [
    "data: [DONE]\n\n",
    "[DONE]",
    'data: {"type":"message_stop"}\n\n',
    'data: {"type":"response.completed"}\n\n',
    '{"metadata":{"usage":{"inputTokens":1}}}',
    '}]},"finishReason":"STOP"}]',
    '{"event_type":"interaction.completed"}',
]
every_stream = pytest.mark.parametrize("path", STREAMS)


def answer(path, reply):
    """The API, the chunks of its answer, and the provider's own record of the call."""
    provider, body = SimulatedProvider(), json.dumps(STREAMS[path]).encode()
    provider.script(reply)
    chunks = [chunk for _, chunk in provider._answer(Request("POST", path, {}, body)).chunks]
    return urls.recognise(path).for_body(body).api, chunks, provider.calls[0]


def counts(reply):
    return reply.usage.input, reply.usage.output


@every_stream
@pytest.mark.parametrize("piece", [1, 50, 10**6])
@pytest.mark.parametrize(
    ("content_type", "streamed"), [(b"", True), (b"application/json", None), (b"text/plain", False)]
)
def test_the_bytes_say_how_a_reply_is_framed(path, piece, content_type, streamed):
    api, chunks, call = answer(path, ScriptedReply('Braces } and "quotes" é', [ToolCall("look")]))
    reader, body = reply_reader(api, content_type, streamed, float), b"".join(chunks)
    for start in range(0, len(body), piece):
        reader.feed(body[start : start + piece])
    reply = reader.finish()
    assert counts(reply) == (call.input_tokens, call.output_tokens)
    assert reply.lead == 'Braces } and "quotes" é'
    assert reply.call_id
    assert not reader.unreadable


@every_stream
@pytest.mark.parametrize("ending", ENDINGS)
def test_generated_text_that_looks_like_the_end_does_not_end_a_stream(path, ending, monkeypatch):
    for module in ("messages", "chat", "responses", "converse", "generate_content", "interactions"):
        name = f"otel_prefixcache.testing.simulator.{module}_api.pieces"
        monkeypatch.setattr(name, lambda text: [text, text])  # whole, in an event of its own
    said = ScriptedReply(ending, [ToolCall("look", {"finishReason": "STOP", "metadata": {}})])
    api, chunks, call = answer(path, said)
    reader, ended = reply_reader(api, b"", True, float), []
    for chunk in chunks:
        reader.feed(chunk)
        ended.append(reader.complete)
    closing = chunks[-1].strip() in (b"]", b"event: done\ndata: [DONE]")
    assert ended.index(True) == len(chunks) - 1 - closing
    assert counts(reader.finish()) == (call.input_tokens, call.output_tokens)


@every_stream
def test_a_stream_that_was_left_shows_how_it_began(path):
    text = "The first words of a reply, which goes on for some time. " * 8
    api, chunks, _ = answer(path, ScriptedReply(text))
    reader = reply_reader(api, b"", True, float)
    while reader.first_token is None:
        reader.feed(chunks.pop(0))
    unread = b"".join(chunks[:-3])
    reader.feed(unread[:7])
    assert reader.so_far(unread[7:]).lead[:100] == text[:100]


@pytest.mark.parametrize("path", [path for path in STREAMS if "streamGenerate" in path])
def test_a_gemini_stream_that_is_cut_short_has_not_read_nothing(path):
    api, chunks, _ = answer(path, ScriptedReply("Some words. " * 20))
    reader = reply_reader(api, b"", True, float)
    reader.feed(b"".join(chunks[:2]))
    assert reader.finish().usage is None
    assert not reader.unreadable


@pytest.mark.parametrize(
    ("extra", "tier"),
    [
        ({"trafficType": "ON_DEMAND"}, None),
        ({"trafficType": "ON_DEMAND_FLEX"}, "flex"),
        ({"trafficType": "PROVISIONED_THROUGHPUT"}, "provisioned_throughput"),
        ({"serviceTier": "standard"}, None),
        ({"serviceTier": "SERVICE_TIER_PRIORITY"}, "priority"),
    ],
)
def test_geminis_counts(extra, tier):
    usage = {"promptTokenCount": 90, "candidatesTokenCount": 5, "thoughtsTokenCount": 7}
    reader = reply_reader("generate_content", b"", False, float)
    reader.feed(json.dumps({"usageMetadata": usage | extra}).encode())
    reply = reader.finish()
    assert (*counts(reply), reply.usage.cache_read, reply.usage.tier) == (90, 12, 0, tier)
