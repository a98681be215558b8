"""Hand-built conversations, sent on any API through the real SDK, and perhaps through a gateway.

`Agent` plays one fixed shape of session. Here a test writes each request's messages itself.
"""

import json
import random
from dataclasses import dataclass, field

from otel_prefixcache.testing import Reply, ToolCall
from tests.support.agents import HTTP, make_tool, prose
from tests.support.providers import endpoint_of

TOOLS = [make_tool(random.Random(name), name) for name in ("read", "write", "search")]


def words(topic, tokens):
    """The same filler for the same topic, and unlike that of any other."""
    return prose(random.Random(str(topic)), tokens)


class Marked(str):
    """A text that ends in a breakpoint, where the API has them."""


@dataclass(eq=False)
class Said:
    role: str  # system, user, assistant or tool
    blocks: list = field(default_factory=list)  # texts, or blocks as the API has them
    calls: list = field(default_factory=list)  # the ids of its tool calls, or the one it answers
    thinking: list = field(default_factory=list)  # as the API gave it


def system(*blocks):
    return Said("system", list(blocks))


def user(*blocks):
    return Said("user", list(blocks))


def assistant(*blocks):
    return Said("assistant", list(blocks))


def results(reply, tokens=600):
    return [Said("tool", [words(call, tokens)], [call]) for call in reply.calls]


class Caller:
    """`marks` are the places that get a breakpoint unasked: "system" and "last".

    `inbound` edits each request body and `outbound` each reply, in place, as a gateway would.
    """

    def __init__(self, provider, flavour, *, stream=False, inbound=None, outbound=None, **options):
        self.provider, self.flavour, self.stream = provider, flavour, stream
        self.inbound, self.outbound = inbound, outbound
        self.model, self.tools, self.marker = flavour.model, TOOLS, {"type": "ephemeral"}
        self.marks = ("system", "last") if flavour.regime == "anthropic" else ("system",)
        self.named = False  # its calls are made inside a named session
        self.paths = {}  # where each message of the latest request stood
        assert options.keys() <= vars(self).keys()
        vars(self).update(options)
        make = provider.anthropic if flavour.api == "messages" else provider.openai
        gateway = HTTP.Client(transport=HTTP.MockTransport(self._relay), trust_env=False)
        self.client = make(http_client=gateway) if inbound or outbound else make()

    def ask(self, messages, says=None, *, calls=0, thinks="", **fields):
        """Returns the reply, ready to be appended."""
        number = len(self.provider.calls)
        says = ("" if calls else words(f"reply {number}", 40)) if says is None else says
        self.provider.clock.advance(2)
        self.provider.script(Reply(says, [ToolCall("read", {})] * calls, thinks))
        api = self.flavour.api
        endpoint = endpoint_of(self.client, api)
        response = endpoint.create(**self.body(messages), extra_body=fields)
        events = list(response) if self.stream else None
        ids = [self.provider.calls[-1].tool_call_id(index) for index in range(calls)]
        thinking = self._thinking(thinks, response, events) if thinks else []
        return Said("assistant", [says] if says else [], ids, thinking)

    def loop(self, history, turns, *, tokens=600, calls=1, **fields):
        """Adds so many rounds of tool calls to the history."""
        for _ in range(turns):
            reply = self.ask(history, calls=calls, **fields)
            history += [reply, *results(reply, tokens)]
        return history

    def chat(self, history, turns, *, tokens=600, **fields):
        """Adds so many answers to the history, each followed by a new question."""
        for _ in range(turns):
            reply = self.ask(history, **fields)
            history += [reply, user(words(("question", len(self.provider.calls)), tokens))]
        return history

    def body(self, messages):
        api = self.flavour.api
        head = next((i for i, said in enumerate(messages) if said.role != "system"), len(messages))
        ends = {"system": head - 1, "last": len(messages) - 1}
        marked = {ends[name] for name in self.marks}
        name = "input" if api == "responses" else "messages"
        body, self.paths = {"model": self.model, "stream": self.stream, name: []}, {}
        for index, said in enumerate(messages):
            blocks = self._blocks(said, index in marked)
            if api == "messages" and index < head:
                self.paths[said] = "system"
                body["system"] = body.get("system", []) + blocks
            else:
                self.paths[said] = f"{name}[{len(body[name])}]"
                body[name] += getattr(self, f"_{api}")(said, blocks)
        if self.tools:
            body["tools"] = list(map(self._tool, self.tools))
        if api == "chat" and self.stream:
            body["stream_options"] = {"include_usage": True}
        return body | ({"max_tokens": 500} if api == "messages" else {})

    def _blocks(self, said, marked):
        kind = "text"
        if self.flavour.api == "responses":
            kind = "output_text" if said.role == "assistant" else "input_text"
        marker = {
            "anthropic": {"cache_control": self.marker},
            "breakpoints": {"prompt_cache_breakpoint": {"mode": "explicit"}},
        }.get(self.flavour.regime, {})
        return [
            (block if type(block) is dict else {"type": kind, "text": str(block)})
            | (marker if type(block) is Marked or (marked and left == 0) else {})
            for left, block in zip(range(len(said.blocks))[::-1], said.blocks, strict=True)
        ]

    def _messages(self, said, blocks):
        if said.role == "tool":
            marker = {
                key: block.pop(key) for block in blocks for key in {"cache_control"} & {*block}
            }
            result = {"type": "tool_result", "tool_use_id": said.calls[0], "content": blocks}
            return [{"role": "user", "content": [result | marker]}]
        uses = [{"type": "tool_use", "id": id, "name": "read", "input": {}} for id in said.calls]
        return [{"role": said.role, "content": [*said.thinking, *blocks, *uses]}]

    def _chat(self, said, blocks):
        message = {"role": said.role, "content": blocks or None}
        if said.role == "tool":
            return [message | {"tool_call_id": said.calls[0]}]
        call = {"type": "function", "function": {"name": "read", "arguments": "{}"}}
        if said.calls:
            message["tool_calls"] = [call | {"id": id} for id in said.calls]
        return [message | ({"reasoning_content": said.thinking[0]} if said.thinking else {})]

    def _responses(self, said, blocks):
        if said.role == "tool":
            return [{"type": "function_call_output", "call_id": said.calls[0], "output": blocks}]
        call = {"type": "function_call", "name": "read", "arguments": "{}"}
        message = [{"role": said.role, "content": blocks}] if blocks else []
        return [*said.thinking, *message, *(call | {"call_id": id} for id in said.calls)]

    def _tool(self, tool):
        api = self.flavour.api
        schema = "input_schema" if api == "messages" else "parameters"
        tool = {schema if name == "schema" else name: value for name, value in tool.items()}
        if api == "messages":
            return tool
        return {"type": "function"} | ({"function": tool} if api == "chat" else tool)

    def _thinking(self, thinks, response, events):
        if self.flavour.api == "chat":
            return [thinks]
        if self.flavour.api == "messages":
            return [{"type": "thinking", "thinking": thinks, "signature": "c2lnbmVk"}]
        output = (events[-1].response if events else response).output
        return [item.model_dump(exclude_none=True) for item in output if item.type == "reasoning"]

    def _relay(self, request):
        body = json.loads(request.content)
        if self.inbound:
            self.inbound(body)
        answer = self.provider.transport("openai").handle_request(
            HTTP.Request("POST", request.url, json=body)
        )
        lines = answer.read().decode().split("\n")
        for index, line in enumerate(lines):
            field, brace, rest = line.partition("{")
            if self.outbound and brace:
                event = json.loads(brace + rest)
                self.outbound(event.get("message") or event.get("response") or event)
                lines[index] = field + json.dumps(event)
        headers = {"content-type": answer.headers["content-type"]}
        return HTTP.Response(answer.status_code, headers=headers, text="\n".join(lines))


def hoist_system_messages(body):
    """As a gateway or chat template does that allows only one system prompt."""
    messages = body.get("messages") or body["input"]
    late = [each for each in messages[1:] if each.get("role") == "system"]
    messages[1:] = [each for each in messages[1:] if each.get("role") != "system"]
    top = body.get("system") or messages[0]["content"]
    top += [block for each in late for block in each["content"]]
