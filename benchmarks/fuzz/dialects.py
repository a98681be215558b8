"""Conversations with the simulated provider in every dialect, as the bytes of each exchange."""

import json
from functools import cache

import httpx2

from benchmarks.fuzz import sdks
from benchmarks.fuzz.damage import Exchange
from benchmarks.overhead.cells import Cell
from benchmarks.overhead.conversations import Turn
from benchmarks.overhead.requests import arguments_of
from otel_prefixcache.testing import Reply, SimulatedProvider, ToolCall

_REPLY = Reply("Let me look.", [ToolCall("tool_0", {"path": "a.py"})])


def _converse(turn):
    body = arguments_of(turn)
    return f"/model/{body.pop('modelId')}/converse{'-stream' * turn.cell.streamed}", body


def _invoke(turn):
    body = arguments_of(turn) | {"anthropic_version": "bedrock-2023-05-31"}
    model, streamed = body.pop("model"), body.pop("stream", False)
    return f"/model/us.anthropic.{model}/invoke{'-with-response-stream' * streamed}", body


def _generate_content(turn):
    given = arguments_of(turn)
    method = "streamGenerateContent?alt=sse" if turn.cell.streamed else "generateContent"
    return f"/v1beta/models/{given['model']}:{method}", {
        "systemInstruction": {"parts": [{"text": turn.system}]},
        "tools": given["config"]["tools"],
        "contents": given["contents"],
    }


def _interaction(turn):
    def step(kind, text):
        return {"type": kind, "content": [{"type": "text", "text": text}]}

    steps = [step("user_input", turn.opener)]
    for each in turn.history:
        call = {"id": each.call_id, "name": "tool_0", "arguments": each.arguments}
        result = {"call_id": each.call_id, "name": "tool_0", "result": each.answer}
        steps += step("model_output", each.reply), {"type": "function_call"} | call
        steps.append({"type": "function_result"} | result)
    return "/v1beta/interactions", {
        "model": "gemini-2.5-flash",
        "system_instruction": turn.system,
        "input": steps,
        "stream": turn.cell.streamed,
    }


def _record(api, write, streamed):
    """Five turns that all miss, so that each is compared with the one before."""
    transport, exchanges = SimulatedProvider(reply=lambda _: _REPLY).transport(), []
    cell = Cell(api, "30KB", 0, streamed, fault="timestamp")
    for number in range(1, 6):
        path, body = write(Turn(cell, 1, number, timed=False))
        content = json.dumps(body).encode()
        request = httpx2.Request("POST", f"http://127.0.0.1{path}", content=content)
        response = transport.handle_request(request)
        chunks = list(response.stream)
        assert response.status_code == 200, (path, chunks)
        exchanges.append(Exchange(path, content, chunks, streamed))
    return exchanges


@cache
def conversations():
    """The SDKs have a target of their own, so the other dialects are listed twice."""
    writers = [
        ("converse", _converse),
        ("messages", _invoke),
        ("gemini", _generate_content),
        ("gemini", _interaction),
    ]
    newer = [_record(*writer, streamed) for writer in writers for streamed in (False, True)]
    return newer * 2 + sdks.conversations()


def is_binary(exchange):
    return exchange.streamed and exchange.path.startswith("/model/")


def content_type(exchange):
    if is_binary(exchange):
        return "application/vnd.amazon.eventstream"
    return "text/event-stream" if exchange.streamed else "application/json"
