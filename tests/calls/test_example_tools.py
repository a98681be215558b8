"""The example agent's tool loop, which the small model behind llama-server never enters."""

import runpy
import sys

import pytest

from tests.calls.apis import DONE, MAIN_APIS, MESSAGE_START, RESPONSE, TOKENS, chunk, event
from tests.calls.harness import instrumented, tokens_of
from tests.calls.server import events
from tests.support.example import AGENT

FUNCTION = {"name": "count_stock", "arguments": '{"part": 7}'}
USE = {"type": "tool_use", "id": "call_1", "name": "count_stock", "input": {"part": 7}}
CALL = {"index": 0, "id": "call_1", "type": "function", "function": FUNCTION}
ITEM = {"type": "function_call", "call_id": "call_1", **FUNCTION}
TOOL_CALLS = {
    "messages": [
        event("message_start", message=MESSAGE_START),
        event("content_block_start", index=0, content_block=USE),
        event("content_block_stop", index=0),
        event("message_stop"),
    ],
    "chat": [chunk({"role": "assistant", "tool_calls": [CALL]}, "tool_calls"), DONE],
    "responses": [
        event("response.output_item.done", output_index=0, item=ITEM),
        event("response.completed", response=RESPONSE | {"output": [ITEM]}),
    ],
}


@pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)
def test_a_tool_result_goes_back_in_the_same_session(server, api, monkeypatch):
    server.script(events(*TOOL_CALLS[api.name]), api.answer)
    for sdk in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{sdk}_BASE_URL", server.url)
        monkeypatch.setenv(f"{sdk}_API_KEY", "unused")
    monkeypatch.setattr(sys, "argv", ["agent.py", "--api", api.name, "How many of part 7?"])
    with instrumented() as recording:
        runpy.run_path(str(AGENT), run_name="__main__")

    assert b"59 units" in server.requests[1].body
    assert [turn["turn"] for turn in recording.turns] == [1, 2]
    assert tokens_of(recording.spans[1]) == TOKENS
