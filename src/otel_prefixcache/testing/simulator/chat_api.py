"""OpenAI Chat Completions: replies, whole and streamed."""

import re
import time
from collections.abc import Mapping

from . import errors, openai_rules
from .api import Api, server_sent
from .cache import Plan
from .exchange import Call, Events, Json, Request, dump, pieces

# OpenAI only counts its reasoning here. Other servers send the text.
_HIDES_REASONING = re.compile(r"gpt-\d|\bo\d")


class ChatApi(Api):
    name = "chat"
    id_prefix = "chatcmpl-"
    path = "/completions"
    error = staticmethod(errors.openai)

    def plan(self, request: Request) -> Plan:
        return openai_rules.plan(request, list(openai_rules.render(request.body["messages"])))

    def respond(self, call: Call) -> Json:
        message: Json = {"role": "assistant", "content": call.reply.text or None}
        if call.reply.thinking and not _HIDES_REASONING.search(call.model):
            message["reasoning_content"] = call.reply.thinking
        if call.reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.tool_call_id(index),
                    "type": "function",
                    "function": {"name": tool.name, "arguments": dump(tool.arguments)},
                }
                for index, tool in enumerate(call.reply.tool_calls)
            ]
        finish = "tool_calls" if call.reply.tool_calls else "stop"
        return {
            "id": call.id,
            "object": "chat.completion",
            "created": int(time.time()),
            "model": call.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": call.input_tokens,
                "completion_tokens": call.output_tokens,
                "completion_tokens_details": {"reasoning_tokens": call.reply.thinking_tokens},
                "total_tokens": call.input_tokens + call.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": call.cache_read,
                    "cache_write_tokens": call.cache_creation,
                },
            },
        }

    def stream(self, call: Call, response: Json) -> Events:
        wants_usage = (call.body.get("stream_options") or {}).get("include_usage")
        envelope = {name: response[name] for name in ("id", "created", "model")}
        envelope["object"] = "chat.completion.chunk"
        if wants_usage:
            envelope["usage"] = None

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        choice = response["choices"][0]
        chunks = [
            chunk({name: part})
            for name in ("reasoning_content", "content")
            for part in pieces(choice["message"].get(name) or "")
        ]
        for index, tool in enumerate(choice["message"].get("tool_calls", ())):
            function = tool["function"]
            deltas = [tool | {"function": function | {"arguments": ""}}]
            deltas += [{"function": {"arguments": part}} for part in pieces(function["arguments"])]
            chunks += [chunk({"tool_calls": [{"index": index} | delta]}) for delta in deltas]
        chunks.append(chunk({}, choice["finish_reason"]))
        if wants_usage:
            chunks.append(envelope | {"choices": [], "usage": response["usage"]})
        return Events([chunk({"role": "assistant", "content": ""})], chunks)

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        return server_sent(events, closing=b"data: [DONE]\n\n")

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {"openai-organization": request.account}
