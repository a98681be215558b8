"""Anthropic Messages: replies, whole and streamed, and threads kept on the server."""

from collections.abc import Mapping

from . import anthropic_rules, errors
from .api import Api
from .cache import Plan
from .exchange import Answer, Call, Events, Failure, Json, Request, dump, pieces
from .histories import Histories


class MessagesApi(Api):
    name = "messages"
    id_prefix = "msg_"
    path = "/messages"

    def __init__(self) -> None:
        self._threads: Histories[Json] = Histories()

    def plan(self, request: Request) -> Plan:
        betas = anthropic_rules.betas(request)
        return anthropic_rules.plan(self._whole(request.body), request.account, betas)

    def respond(self, call: Call) -> Json:
        reply = call.reply
        content: list[Json] = []
        if reply.thinking:
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": call.id})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        content += [
            {"type": "tool_use", "id": call.tool_call_id(n), "name": t.name, "input": t.arguments}
            for n, t in enumerate(reply.tool_calls)
        ]
        if call.body.get("thread"):
            whole = self._whole(call.body)
            thread = {name: whole.get(name) for name in ("tools", "system")}
            thread["messages"] = [*whole["messages"], {"role": "assistant", "content": content}]
            self._threads.keep(call.id, thread, call.input_tokens)
        return {
            "id": call.id,
            "type": "message",
            "role": "assistant",
            "model": call.model,
            "content": content,
            "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": call.uncached_tokens,
                "cache_creation_input_tokens": call.cache_creation,
                "cache_read_input_tokens": call.cache_read,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": call.cache_creation - call.cache_creation_long,
                    "ephemeral_1h_input_tokens": call.cache_creation_long,
                },
                "output_tokens": call.output_tokens,
            },
        }

    def stream(self, call: Call, response: Json) -> Events:
        usage = response["usage"]
        start = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events: list[Json] = []
        for index, block in enumerate(response["content"]):
            empty, deltas = _split(block)
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append(
            {
                "type": "message_delta",
                "delta": {"stop_reason": response["stop_reason"], "stop_sequence": None},
                "usage": {name: n for name, n in usage.items() if name != "cache_creation"},
            }
        )
        events.append({"type": "message_stop"})
        opening: list[Json] = [
            {"type": "message_start", "message": response | start},
            {"type": "ping"},
        ]
        return Events(opening, events)

    def error(self, failure: Failure) -> Answer:
        return errors.anthropic(failure)

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {"anthropic-workspace-id": request.account}

    def _whole(self, body: Json) -> Json:
        """The request with the tools, system prompt and messages that its thread holds."""
        previous = (body.get("thread") or {}).get("previous_message_id")
        if not previous:
            return body
        thread = self._threads.get(previous)
        return thread | body | {"messages": thread["messages"] + body["messages"]}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that fill it."""
    kind = block["type"]
    if kind == "tool_use":
        parts = pieces(dump(block["input"]))
        return block | {"input": {}}, [
            {"type": "input_json_delta", "partial_json": part} for part in parts
        ]
    deltas = [{"type": f"{kind}_delta", kind: part} for part in pieces(block[kind])]
    if kind == "text":
        return block | {"text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return block | {"thinking": "", "signature": ""}, [*deltas, signature]
