"""Bedrock Converse and ConverseStream."""

from collections.abc import Mapping

from . import bedrock, errors
from .api import Api
from .cache import Plan
from .exchange import Call, Events, InvalidRequest, Json, Request, dump, pieces


class ConverseApi(Api):
    name = "converse"
    path = r"/model/(?P<model>.+)/converse(-stream)?"
    error = staticmethod(errors.bedrock)

    def plan(self, request: Request) -> Plan:
        return bedrock.plan(request, _as_messages(request.body))

    def respond(self, call: Call) -> Json:
        reply = call.reply
        content: list[Json] = []
        if reply.thinking:
            reasoning = {"text": reply.thinking, "signature": call.id}
            content.append({"reasoningContent": {"reasoningText": reasoning}})
        if reply.text:
            content.append({"text": reply.text})
        content += [
            {"toolUse": {"toolUseId": call.tool_call_id(n), "name": t.name, "input": t.arguments}}
            for n, t in enumerate(reply.tool_calls)
        ]
        return {
            "metrics": {"latencyMs": round(call.duration * 1000)},
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "usage": _usage(call),
        }

    def stream(self, call: Call, response: Json) -> Events:
        events: list[Json] = []
        for index, block in enumerate(response["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                events.append({"contentBlockStart": place | {"start": start}})
            events += [{"contentBlockDelta": place | {"delta": delta}} for delta in _deltas(block)]
            events.append({"contentBlockStop": place})
        events.append({"messageStop": {"stopReason": response["stopReason"]}})
        events.append({"metadata": {name: response[name] for name in ("metrics", "usage")}})
        return Events([{"messageStart": {"role": "assistant"}}], events)

    def streams(self, request: Request) -> bool:
        return request.path.endswith("-stream")

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        return bedrock.EVENT_STREAM, [bedrock.frame(*item) for e in events for item in e.items()]

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {"x-amzn-requestid": call.id}


def _usage(call: Call) -> Json:
    usage: Json = {
        "inputTokens": call.uncached_tokens,
        "outputTokens": call.output_tokens,
        "totalTokens": call.input_tokens + call.output_tokens,
    }
    if call.cache_read or call.cache_creation:
        for unit in ("Tokens", "TokenCount"):
            usage[f"cacheReadInput{unit}"] = call.cache_read
            usage[f"cacheWriteInput{unit}"] = call.cache_creation
    if call.cache_creation:
        long = call.cache_creation_long
        written = {"1h": long, "5m": call.cache_creation - long}
        usage["cacheDetails"] = [{"inputTokens": n, "ttl": ttl} for ttl, n in written.items() if n]
    return usage


def _deltas(block: Json) -> list[Json]:
    if "text" in block:
        return [{"text": piece} for piece in pieces(block["text"])]
    if "toolUse" in block:
        return [{"toolUse": {"input": piece}} for piece in pieces(dump(block["toolUse"]["input"]))]
    reasoning = block["reasoningContent"]["reasoningText"]
    deltas = [{"text": piece} for piece in pieces(reasoning["text"])]
    return [{"reasoningContent": d} for d in (*deltas, {"signature": reasoning["signature"]})]


def _as_messages(body: Json) -> Json:
    """The Messages request that Bedrock makes of this one."""
    seen: list[Json] = []

    def convert(blocks: list[Json]) -> list[Json]:
        start = len(seen)
        for block in blocks:
            if "cachePoint" not in block:
                seen.append(_as_block(block))
            elif seen:
                seen[-1]["cache_control"] = {"ttl": block["cachePoint"].get("ttl", "5m")}
            else:
                raise InvalidRequest("There is nothing to cache before the first cache point.")
        return seen[start:]

    config = body.get("toolConfig") or {}
    choice = next(iter((config.get("toolChoice") or {"auto": {}}).items()))
    return {
        "tools": convert(config.get("tools") or []),
        "system": convert(body.get("system") or []),
        "messages": [m | {"content": convert(m["content"])} for m in body.get("messages") or ()],
        "tool_choice": {"type": choice[0], **choice[1]},
        **(body.get("additionalModelRequestFields") or {}),
    }


def _as_block(block: Json) -> Json:
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"toolSpec": spec}:
            tool = {name: value for name, value in spec.items() if name != "inputSchema"}
            return tool | {"input_schema": spec["inputSchema"]["json"]}
        case {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}:
            return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        case {"toolResult": {"toolUseId": call_id, "content": content, **rest}}:
            result = {"type": "tool_result", "tool_use_id": call_id}
            failed = {"is_error": True} if rest.get("status") == "error" else {}
            return result | failed | {"content": [_as_block(part) for part in content]}
        case {"reasoningContent": reasoning}:
            return {"type": "thinking", **reasoning.get("reasoningText", reasoning)}
    return {"type": next(iter(block), None), **block}
