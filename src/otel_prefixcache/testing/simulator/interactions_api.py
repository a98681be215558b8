"""Gemini's Interactions: replies, whole and streamed, and the history kept on the server."""

import time
from random import Random

from . import errors, gemini_rules
from .api import Api, server_sent
from .cache import Plan
from .exchange import Call, Events, Json, Request, dump, pieces
from .histories import Histories

_MEDIA = ("image", "audio", "video", "document")


class InteractionsApi(Api):
    name = "interactions"
    id_prefix = "v1_"
    path = "/interactions"
    error = staticmethod(errors.interactions)

    def __init__(self, luck: Random | None) -> None:
        self._luck = luck
        self._histories: Histories[list[Json]] = Histories()

    def plan(self, request: Request) -> Plan:
        # Tools and instructions belong to one request: a later one does not inherit them.
        body = request.body
        prompt = {
            "tools": body.get("tools"),
            "systemInstruction": {"parts": _parts(body.get("system_instruction") or [])},
            "contents": self._history(body),
        }
        texts = gemini_rules.render(request.model, prompt)
        return gemini_rules.implicit(request.model, request.account, texts, self._luck)

    def respond(self, call: Call) -> Json:
        steps = _steps(call)
        if call.body.get("store") is not False:
            history = [*self._history(call.body), *map(_as_content, steps)]
            self._histories.keep(call.id, history, call.input_tokens)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        return {
            "id": call.id,
            "object": "interaction",
            "model": call.model,
            "status": "requires_action" if call.reply.tool_calls else "completed",
            "created": now,
            "updated": now,
            "steps": steps,
            "usage": {
                "total_input_tokens": call.input_tokens,
                "input_tokens_by_modality": [{"modality": "text", "tokens": call.input_tokens}],
                "total_cached_tokens": call.cache_read,
                "total_output_tokens": call.output_tokens - call.reply.thinking_tokens,
                "total_thought_tokens": call.reply.thinking_tokens,
                "total_tool_use_tokens": 0,
                "total_tokens": call.input_tokens + call.output_tokens,
            },
        }

    def stream(self, call: Call, response: Json) -> Events:
        running = {"status": "in_progress"}
        started = {name: response[name] for name in ("id", "object", "model")} | running
        opening: list[Json] = [
            {"event_type": "interaction.created", "interaction": started},
            {"event_type": "interaction.status_update", "interaction_id": call.id, **running},
        ]
        events: list[Json] = []
        for index, step in enumerate(response["steps"]):
            empty, deltas = _split(step)
            events.append({"event_type": "step.start", "index": index, "step": empty})
            events += [{"event_type": "step.delta", "index": index, "delta": d} for d in deltas]
            events.append({"event_type": "step.stop", "index": index})
        ended = {name: value for name, value in response.items() if name != "steps"}
        events.append({"event_type": "interaction.completed", "interaction": ended})
        return Events(opening, events)

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        return server_sent(events, named_by="event_type", closing=b"event: done\ndata: [DONE]\n\n")

    def _history(self, body: Json) -> list[Json]:
        previous = body.get("previous_interaction_id")
        earlier = self._histories.get(previous) if previous else []
        return [*earlier, *map(_as_content, _items(body["input"]))]


def _items(value: str | Json | list[Json]) -> list[Json]:
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return [value] if isinstance(value, dict) else value


def _parts(content: str | Json | list[Json]) -> list[Json]:
    return [{"inlineData": item} if item["type"] in _MEDIA else item for item in _items(content)]


def _as_content(step: Json) -> Json:
    """A step, or a bare piece of the user's content, as generateContent would carry it."""
    kind = step["type"]
    if kind in ("user_input", "model_output"):
        role, parts = "user" if kind == "user_input" else "model", _parts(step["content"])
    elif kind == "thought":
        role, parts = "model", [{"thoughtSignature": step.get("signature")}]
    elif kind.endswith("_call"):
        role, parts = "model", [{"functionCall": step, "thoughtSignature": step.get("signature")}]
    elif kind.endswith("_result"):
        role, parts = "user", [{"functionResponse": step}]
    else:
        role, parts = "user", _parts(step)
    return {"role": role, "parts": parts}


def _steps(call: Call) -> list[Json]:
    reply = call.reply
    steps: list[Json] = []
    if reply.thinking or gemini_rules.version(call.model) >= 3:
        steps.append({"type": "thought", "signature": call.sealed_thinking})
    summaries = (call.body.get("generation_config") or {}).get("thinking_summaries")
    if reply.thinking and summaries == "auto":
        steps[0]["summary"] = _items(reply.thinking)
    if reply.text:
        steps.append({"type": "model_output", "content": _items(reply.text)})
    for index, tool in enumerate(reply.tool_calls):
        step = {"type": "function_call", "id": call.tool_call_id(index), "name": tool.name}
        steps.append({**step, "arguments": tool.arguments})
    return steps


def _split(step: Json) -> tuple[Json, list[Json]]:
    """A step as it starts, and the deltas that fill it."""
    if step["type"] == "function_call":
        arguments = {"type": "arguments_delta", "arguments": dump(step["arguments"])}
        return step | {"arguments": {}}, [arguments]
    if step["type"] == "thought":
        deltas = [{"type": "thought_summary", "content": text} for text in step.get("summary", ())]
        deltas.append({"type": "thought_signature", "signature": step["signature"]})
    else:
        deltas = [{"type": "text", "text": text} for text in pieces(step["content"][0]["text"])]
    return {"type": step["type"]}, deltas
