"""Anthropic Messages as the clouds serve it: Bedrock's InvokeModel and Vertex's rawPredict."""

import re
from base64 import b64encode
from collections.abc import Mapping

from . import anthropic_rules, bedrock, errors
from .cache import Plan
from .exchange import Answer, Call, Events, Failure, InvalidRequest, Json, Request, dump
from .messages_api import MessagesApi


class InvokeApi(MessagesApi):
    id_prefix = "msg_bdrk_"
    path = r"/model/(?P<model>.+)/invoke(-with-response-stream)?"
    error = staticmethod(errors.bedrock)

    def plan(self, request: Request) -> Plan:
        if not bedrock.is_claude(request.model):
            raise InvalidRequest("The simulated provider serves InvokeModel only for Claude.")
        if "cache_control" in request.body:
            raise InvalidRequest("cache_control: Extra inputs are not permitted")
        return bedrock.plan(request, request.body)

    def respond(self, call: Call) -> Json:
        name = re.search(r"claude.*?(?=(-v\d+(:\d+)?)?$)", call.model)
        return super().respond(call) | {"model": name[0] if name else "claude-sonnet-4-6"}

    def stream(self, call: Call, response: Json) -> Events:
        (start, _ping), rest = super().stream(call, response)
        rest[-1]["amazon-bedrock-invocationMetrics"] = {
            "inputTokenCount": call.uncached_tokens,
            "outputTokenCount": call.output_tokens,
            "invocationLatency": round(call.duration * 1000),
            "firstByteLatency": round(call.ttft * 1000),
            "cacheReadInputTokenCount": call.cache_read,
            "cacheWriteInputTokenCount": call.cache_creation,
        }
        return Events([start], rest)

    def streams(self, request: Request) -> bool:
        return request.path.endswith("-stream")

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        payloads = ({"bytes": b64encode(dump(event).encode()).decode()} for event in events)
        return bedrock.EVENT_STREAM, [bedrock.frame("chunk", payload) for payload in payloads]

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        counts = {
            "input": call.uncached_tokens,
            "output": call.output_tokens,
            "cache-read-input": call.cache_read,
            "cache-write-input": call.cache_creation,
        }
        headers = {f"x-amzn-bedrock-{name}-token-count": str(n) for name, n in counts.items()}
        if self.streams(request):
            headers = {"x-amzn-bedrock-content-type": "application/json"}
        return headers | {"x-amzn-requestid": call.id}


class RawPredictApi(MessagesApi):
    id_prefix = "msg_vrtx_"
    path = r"/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)"

    def plan(self, request: Request) -> Plan:
        body = request.body | {"model": request.model}
        betas = [*anthropic_rules.betas(request), *body.get("anthropic_beta", ())]
        return anthropic_rules.plan(body, request.account, betas, joins_tool_runs=False)

    def respond(self, call: Call) -> Json:
        return super().respond(call) | {"model": call.model.replace("@", "-")}

    def error(self, failure: Failure) -> Answer:
        """Google turns a request away itself, before Claude sees it, for access and quota."""
        by_google = failure.status in (401, 403, 404, 429)
        return errors.google(failure) if by_google else errors.anthropic(failure)

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {}
