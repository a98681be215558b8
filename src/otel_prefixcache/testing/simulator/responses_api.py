"""OpenAI Responses: replies, whole and streamed, and the history kept on the server."""

import time
from collections.abc import Iterator, Mapping

from . import errors, openai_rules
from .api import Api
from .cache import Plan
from .exchange import Call, Events, Json, Request, dump, pieces
from .histories import Histories
from .openai_rules import Block


class ResponsesApi(Api):
    name = "responses"
    id_prefix = "resp_"
    path = "/responses"
    error = staticmethod(errors.openai)

    def __init__(self) -> None:
        self._histories: Histories[list[Block]] = Histories()

    def plan(self, request: Request) -> Plan:
        body = request.body
        # Instructions belong to one request: a later one does not inherit them.
        instructions = body.get("instructions")
        head = [{"role": "developer", "content": instructions}] if instructions else []
        return openai_rules.plan(request, [*openai_rules.render(head), *self._history(body)])

    def respond(self, call: Call) -> Json:
        body, output = call.body, _output(call)
        conversation = _conversation(body)
        if conversation or body.get("store") is not False:
            history = [*self._history(body), *openai_rules.render(output)]
            self._histories.keep(conversation or call.id, history, call.input_tokens)
        return {
            "id": call.id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "model": body["model"],
            "instructions": body.get("instructions"),
            "previous_response_id": body.get("previous_response_id"),
            "conversation": {"id": conversation} if conversation else None,
            "output": output,
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools", []),
            "usage": {
                "input_tokens": call.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": call.cache_read,
                    "cache_write_tokens": call.cache_creation,
                    "cache_write_tokens_details": {
                        "ttl_30m_tokens": call.cache_creation - call.cache_creation_long,
                        "ttl_12h_tokens": call.cache_creation_long,
                    },
                },
                "output_tokens": call.output_tokens,
                "output_tokens_details": {"reasoning_tokens": call.reply.thinking_tokens},
                "total_tokens": call.input_tokens + call.output_tokens,
            },
        }

    def stream(self, call: Call, response: Json) -> Events:
        pending: Json = response | {"status": "in_progress", "output": [], "usage": None}
        events: list[Json] = [
            {"type": "response.created", "response": pending},
            {"type": "response.in_progress", "response": pending},
        ]
        for index, item in enumerate(response["output"]):
            events += [
                {"type": f"response.{kind}", "output_index": index} | fields
                for kind, fields in _item_events(item)
            ]
        events.append({"type": "response.completed", "response": response})
        for number, event in enumerate(events):
            event["sequence_number"] = number
        return Events(events[:2], events[2:])

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {"openai-organization": request.account}

    def _history(self, body: Json) -> list[Block]:
        items = body.get("input") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        previous = body.get("previous_response_id")
        if _conversation(body) in self._histories:  # Any other name opens a new conversation.
            previous = _conversation(body)
        return [*(self._histories.get(previous) if previous else ()), *openai_rules.render(items)]


def _conversation(body: Json) -> str:
    conversation = body.get("conversation") or ""
    return str(conversation["id"] if isinstance(conversation, dict) else conversation)


def _output(call: Call) -> list[Json]:
    items: list[Json] = []
    if call.reply.thinking:
        summarised = (call.body.get("reasoning") or {}).get("summary")
        summary = [{"type": "summary_text", "text": call.reply.thinking}] if summarised else []
        reasoning: Json = {"id": f"rs_{call.id}", "type": "reasoning", "summary": summary}
        items.append(reasoning | {"encrypted_content": call.sealed_thinking})
    if call.reply.text:
        part = {"type": "output_text", "text": call.reply.text, "annotations": []}
        message = {"id": f"msg_{call.id}", "type": "message", "role": "assistant"}
        items.append(message | {"content": [part]})
    items += [
        {
            "id": f"fc_{call.id}_{index}",
            "type": "function_call",
            "call_id": call.tool_call_id(index),
            "name": tool.name,
            "arguments": dump(tool.arguments),
        }
        for index, tool in enumerate(call.reply.tool_calls)
    ]
    return [item | {"status": "completed"} for item in items]


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    place: Json = {"item_id": item["id"]}
    started = item | {"status": "in_progress"}
    if item["type"] == "message":
        part = item["content"][0]
        place["content_index"] = 0
        yield "output_item.added", {"item": started | {"content": []}}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        for piece in pieces(part["text"]):
            yield "output_text.delta", place | {"delta": piece, "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    elif item["type"] == "reasoning":
        place["summary_index"] = 0
        yield "output_item.added", {"item": started | {"summary": []}}
        for part in item["summary"]:
            yield "reasoning_summary_part.added", place | {"part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield "reasoning_summary_text.delta", place | {"delta": piece}
            yield "reasoning_summary_text.done", place | {"text": part["text"]}
            yield "reasoning_summary_part.done", place | {"part": part}
    else:
        yield "output_item.added", {"item": started | {"arguments": ""}}
        for piece in pieces(item["arguments"]):
            yield "function_call_arguments.delta", place | {"delta": piece}
        done = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | done
    yield "output_item.done", {"item": item}
