"""Gemini's generateContent and streamGenerateContent, on the Gemini API and on Vertex."""

from random import Random

from . import errors, gemini_rules
from .api import Api, server_sent
from .cache import Plan
from .cached_contents import CachedContents
from .exchange import JSON, Call, Events, InvalidRequest, Json, Request, count_tokens, dump, pieces


class GenerateContentApi(Api):
    name = "generate_content"
    path = r"/models/(?P<model>[^/]+):(generateContent|streamGenerateContent)"
    error = staticmethod(errors.google)

    def __init__(self, caches: CachedContents, luck: Random | None) -> None:
        self._caches = caches
        self._luck = luck

    def plan(self, request: Request) -> Plan:
        body = gemini_rules.camel(request.body)
        if not body.get("contents"):
            raise InvalidRequest("contents is not specified")
        texts = gemini_rules.render(request.model, body)
        if "cachedContent" not in body:
            return gemini_rules.implicit(request.model, request.account, texts, self._luck)
        if any(body.get(name) for name in ("systemInstruction", "tools", "toolConfig")):
            fields = "system_instruction, tools or tool_config"
            raise InvalidRequest(f"CachedContent can not be used in a request setting {fields}.")
        cached = self._caches.size(body["cachedContent"], request)
        tokens = cached + count_tokens("".join(texts))
        return Plan(tokens, [], [], bills_writes=False, served=lambda _: cached)

    def respond(self, call: Call) -> Json:
        reply = call.reply
        calls: list[Json] = [
            {"functionCall": {"name": tool.name, "args": tool.arguments}}
            for tool in reply.tool_calls
        ]
        parts: list[Json] = [{"text": reply.text}, *calls] if reply.text or not calls else calls
        if reply.thinking or gemini_rules.version(call.model) >= 3:
            (calls or parts)[0]["thoughtSignature"] = call.sealed_thinking
        if reply.thinking and _shows_thoughts(call.body):
            parts.insert(0, {"text": reply.thinking, "thought": True})
        counts = {
            "promptTokenCount": call.input_tokens,
            "cachedContentTokenCount": call.cache_read,
            "candidatesTokenCount": call.output_tokens - reply.thinking_tokens,
            "thoughtsTokenCount": reply.thinking_tokens,
            "totalTokenCount": call.input_tokens + call.output_tokens,
        }
        usage: Json = {name: count for name, count in counts.items() if count}
        for name, count in (("prompt", call.input_tokens), ("cache", call.cache_read)):
            if count:
                usage[f"{name}TokensDetails"] = [{"modality": "TEXT", "tokenCount": count}]
        return _chunk(call, parts, usage, finishReason="STOP")

    def stream(self, call: Call, response: Json) -> Events:
        parts: list[Json] = []
        closing = {"text": ""}
        for part in response["candidates"][0]["content"]["parts"]:
            if "text" not in part:
                parts.append(part)
                continue
            kind = {"thought": True} if part.get("thought") else {}
            parts += [{"text": piece, **kind} for piece in pieces(part["text"])]
            if "thoughtSignature" in part:
                closing = part | closing
        # Only the last chunk has the whole usage.
        so_far = dict.fromkeys(("promptTokenCount", "totalTokenCount"), call.input_tokens)
        last = _chunk(call, [closing], response["usageMetadata"], finishReason="STOP")
        return Events([], [*(_chunk(call, [part], so_far) for part in parts), last])

    def streams(self, request: Request) -> bool:
        return request.path.endswith(":streamGenerateContent")

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        if request.query.get("alt") == "sse":
            return server_sent(events, newline="\r\n")
        items = [("\n,\r\n" if n else "[") + dump(event) for n, event in enumerate(events)]
        return JSON, [item.encode() for item in (*items, "\n]")]


def _shows_thoughts(body: Json) -> bool:
    for name in ("generationConfig", "thinkingConfig"):
        body = gemini_rules.camel(body).get(name) or {}
    return bool(gemini_rules.camel(body).get("includeThoughts"))


def _chunk(call: Call, parts: list[Json], usage: Json, **candidate: str) -> Json:
    return {
        "candidates": [{"content": {"parts": parts, "role": "model"}, **candidate, "index": 0}],
        "usageMetadata": usage,
        "modelVersion": call.model,
        "responseId": call.id,
    }
