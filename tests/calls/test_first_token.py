"""TTFT runs from the call's start to the first generated token, whatever comes before or after."""

import time

import httpx2
import pytest

from tests.calls import styles
from tests.calls.apis import CHAT, MESSAGES, PLACE, RESPONSES, chunk, event
from tests.calls.harness import instrumented
from tests.calls.server import Answer, events
from tests.support.providers import LOOPBACK, mock_http


def block(**content):
    return event("content_block_start", index=0, content_block=content)


def delta(**content):
    return event("content_block_delta", index=0, delta=content)


def item(**content):
    return event("response.output_item.added", output_index=0, item=content)


CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": ""}}
GENERATED = {
    "messages-text": MESSAGES.tokens[0],
    "messages-space": delta(type="text_delta", text=" "),
    "messages-thinking": delta(type="thinking_delta", thinking="Hm"),
    "messages-tool": block(type="tool_use", id="t", name="f", input={}),
    "messages-server_tool": block(type="server_tool_use", id="t", name="web_search", input={}),
    "messages-text_in_start": block(type="text", text="Hi"),
    "chat-text": CHAT.tokens[0],
    "chat-text_with_role": chunk({"role": "assistant", "content": "Hi"}),
    "chat-tool": chunk({"content": None, "tool_calls": [CALL]}),
    "chat-refusal": chunk({"refusal": "No"}),
    "chat-reasoning": chunk({"content": "", "reasoning": "Hm"}),
    "chat-reasoning_content": chunk({"content": None, "reasoning_content": "Hm"}),
    "chat-audio": chunk({"audio": {"transcript": "Hi"}}),
    "responses-text": RESPONSES.tokens[0],
    "responses-tool": item(type="function_call", call_id="c", name="f", arguments=""),
    "responses-refusal": event("response.refusal.delta", **PLACE, delta="No"),
    "responses-reasoning": event("response.reasoning_summary_text.delta", **PLACE, delta="Hm"),
}
NOT_GENERATED = {
    "messages": [
        block(type="thinking", thinking="", signature=""),
        delta(type="thinking_delta", thinking=""),
        delta(type="signature_delta", signature="c2ln"),
        delta(type="text_delta", text=""),
    ],
    "chat": [
        chunk(prompt_filter_results=[{"prompt_index": 0}]),
        chunk({"content": None, "tool_calls": [], "reasoning_content": ""}),
        chunk({}),
    ],
    "responses": [
        item(type="reasoning", id="r", summary=[]),
        event("response.output_text.delta", **PLACE, delta=""),
    ],
}
APIS = {api.name: api for api in (MESSAGES, CHAT, RESPONSES)}
PAUSE = 0.02


def span_of(api, stream):
    headers = {"content-type": "text/event-stream"}
    http = mock_http(lambda _: httpx2.Response(200, headers=headers, content=stream))
    client = api.client(LOOPBACK, http_client=http)
    with instrumented() as recording:
        list(api.resource(client).create(**api.streamed_request))
    return recording.span


@pytest.mark.parametrize("case", GENERATED)
def test_the_first_generated_token_stops_the_clock(case):
    api = APIS[case.split("-")[0]]
    marks = []

    def stream():
        marks.append(time.perf_counter())
        yield from api.opening + NOT_GENERATED[api.name]
        time.sleep(PAUSE)
        marks.append(time.perf_counter())
        yield GENERATED[case]
        time.sleep(PAUSE)
        yield from api.tokens + api.closing

    span = span_of(api, stream())
    answered, sent = marks
    ttft = span.attributes["prefixcache.ttft"]
    assert sent - answered <= ttft <= (span.end_time - span.start_time) / 1e9 - PAUSE


@pytest.mark.parametrize("name", APIS)
def test_a_stream_that_generates_nothing_has_no_ttft(name):
    api = APIS[name]
    closing = api.closing[-1:] if api is RESPONSES else api.closing
    span = span_of(api, iter(api.opening + NOT_GENERATED[name] + closing))
    assert "prefixcache.ttft" not in span.attributes


def test_retries_count_towards_it(caller, api):
    slow_refusal = Answer([b"{}"], 429, headers={"retry-after-ms": "50"})
    with instrumented() as recording:
        caller.run(styles.stream, slow_refusal, events(*api.stream), max_retries=1)
    assert recording.span.attributes["prefixcache.ttft"] >= 0.05
