"""One scripted agent that speaks every API, through the real SDKs, to the simulated provider.

Tests change its plain fields between turns. Each request also records where every part of the
prompt was written, which is the place that a miss should name.
"""

import copy
import json
import random
import string
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from typing import NamedTuple

import openai

from otel_prefixcache.testing import Reply, ToolCall
from tests.support.providers import endpoint_of


class Flavour(NamedTuple):
    api: str
    model: str
    regime: str  # anthropic, steps (before GPT-5.6) or breakpoints

    def __str__(self):
        return f"{self.api}-{self.regime}"


CLAUDE = Flavour("messages", "claude-sonnet-4-6", "anthropic")
FLAVOURS = [
    CLAUDE,
    *(Flavour(api, "gpt-4.1", "steps") for api in ("chat", "responses")),
    *(Flavour(api, "gpt-5.6", "breakpoints") for api in ("chat", "responses")),
]
OPENAI = FLAVOURS[1:]
MARKED = [flavour for flavour in FLAVOURS if flavour.regime != "steps"]
RESPONSES = [flavour for flavour in FLAVOURS if flavour.api == "responses"]
TIME = "2027-01-02T07:00:00Z"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}

_BASES = (base.__module__.partition(".")[0] for base in openai.DefaultHttpxClient.__mro__)
HTTP = import_module(next(name for name in _BASES if name.startswith("httpx")))  # the SDKs' own

_letters = random.Random(0)
_WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=3 + n % 5)) for n in range(900)]


def prose(rng, tokens):
    return " ".join(rng.choices(_WORDS, k=tokens))[: tokens * 4].strip() + "."


def new_id(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


@dataclass(eq=False)
class Message:
    role: str  # system, user, assistant or tool
    text: str = ""
    call_id: str = ""  # the call that an assistant makes, or that a tool answers
    arguments: dict | None = None
    before: list = field(default_factory=list)  # Anthropic blocks, such as thinking or an image


class Place(NamedTuple):
    path: str
    value: object


class Agent:
    """`markers` names what ends in a breakpoint: tools, system, context, reply, history or tail.

    Agents with the same `head` seed share their tools, system prompt, context and tails.
    """

    def __init__(self, provider, flavour, seed=0, *, head=0, tail=False, size=900, **options):
        self.provider, self.flavour, self.model, self.size = provider, flavour, flavour.model, size
        self.client = _client(provider, flavour.api == "messages")
        self.rng, rng = random.Random(f"agent {seed}"), random.Random(f"head {head}")
        self.tools = [make_tool(rng, f"tool_{letter}") for letter in "abcdefg"]
        opening = f"You are an agent. Current time: {TIME}. Run {new_id(rng)}.\n"
        self.system = Message("system", opening + prose(rng, options.pop("system_size", 1300)))
        files = "".join(f"- src/{name}.py\n" for name in rng.sample(_WORDS, 14))
        self.context = Message("user", f"Files:\n{files}\n{prose(rng, 700)}")
        self.history = [Message("user", prose(self.rng, 40))]
        self.has_tail, self.tail = tail, None
        self.tail_style = "message"  # or "system", or "block": part of the last user message
        self.markers = {"system", "context", "history"}
        if flavour.regime == "breakpoints" and not tail:
            self.markers.remove("history")  # The implicit breakpoint is already there.
        self.marker = {"type": "ephemeral"}
        self.as_blocks = False  # Unmarked text goes as a string unless this is set.
        self.instructions = flavour.regime == "steps"  # They cannot carry a marker.
        self.stream = self.elsewhere = False
        self.fields, self.headers = {}, {}
        self.talks_every = 3  # Other replies are tool calls.
        self.says = None  # One reply for every turn, as a simple mock gives.
        self.keeps_replies = True  # Or else it writes its own, with call ids from a counter.
        self.turns, self.places = 0, {}
        assert options.keys() <= vars(self).keys()
        vars(self).update(options)

    def fork(self, seed):
        shared = {id(self.provider): self.provider, id(self.client): self.client}
        twin = copy.deepcopy(self, shared)
        twin.rng = random.Random(f"fork {seed}")
        return twin

    def run(self, turns):
        for _ in range(turns):
            self.turn()
        return self

    def run_elsewhere(self, turns):
        """Turns taken by another worker: they reach the provider, but not through an SDK here."""
        self.elsewhere = True
        self.run(turns)
        self.elsewhere = False
        return self

    def turn(self):
        """Send the prompt, then add the reply and what answers it."""
        talks = (self.turns + 1) % self.talks_every == 0
        arguments = {name: prose(self.rng, 3) for name in ("path", "query", "mode", "lang")}
        said = (self.says or prose(self.rng, 30)) if talks or self.rng.random() < 0.5 else ""
        if self.keeps_replies:
            self.send(Reply(said, [] if talks else [ToolCall("tool_a", arguments)]))
            call_id = "" if talks else self.provider.calls[-1].tool_call_id()
        else:
            self.send()
            call_id = "" if talks else f"call_{self.turns}"
        self.history.append(Message("assistant", said, call_id, None if talks else arguments))
        self.history.append(
            Message("user", prose(self.rng, self.size))
            if talks
            else Message("tool", self._tool_output(), call_id)
        )

    def send(self, reply="Done."):
        """Send the prompt as it stands."""
        self.provider.clock.advance(2)
        self.provider.script(reply)
        response = self.start()
        if self.stream:
            list(response)

    def start(self):
        """Make the call. A stream is returned unread."""
        self.turns += 1
        if self.has_tail:
            todo = prose(random.Random(self.turns), 500)
            role = "system" if self.tail_style == "system" else "user"
            self.tail = Message(role, f"Now: 2027-01-02T08:{self.turns % 60:02}:00Z\n{todo}")
        self.places = {}
        client, api = self.client, self.flavour.api
        body = getattr(self, f"_{api}_body")()
        if self.tail and self.tail_style == "block":
            _join_last_two(body.get("messages") or body["input"], api)
        body = {"model": self.model, "tools": self._tools(), "stream": self.stream} | body
        if self.elsewhere:
            # Straight to the transport, since any HTTP client's calls are seen.
            url = f"http://127.0.0.1:9/v1/{api.replace('chat', 'chat/completions')}"
            headers = client.auth_headers | self.headers
            request = HTTP.Request("POST", url, json=body | self.fields, headers=headers)
            response = self.provider.transport("openai").handle_request(request)
            assert response.read()
            assert response.status_code == 200
            return response
        endpoint = endpoint_of(client, api)
        return endpoint.create(**body, extra_body=self.fields, extra_headers=self.headers)

    def _tool_output(self):
        output = {"fetched_at": TIME, "request_id": new_id(self.rng), "score": 1.5}
        output |= {"files": self.rng.sample(_WORDS, 14), "body": prose(self.rng, self.size)}
        return json.dumps(output)

    def _messages(self):
        """Every message, and whether it ends in a breakpoint."""
        ends = {"system": self.system, "context": self.context, "tail": self.tail}
        ends["history"] = self.history[-1]
        ends["reply"] = self.history[-2] if len(self.history) > 1 else None
        marked = [ends.get(name) for name in self.markers if self.flavour.regime != "steps"]
        messages = [self.system, self.context, *self.history, self.tail]
        return [(message, message in marked) for message in messages if message]

    def _text(self, message, marked, path, kind="text"):
        if not (marked or self.as_blocks or message.before):
            self.places[message] = Place(path, message.text)
            return message.text
        self.places[message] = Place(f"{path}[{len(message.before)}].text", message.text)
        return [*message.before, {"type": kind, "text": message.text} | self._mark(marked)]

    def _mark(self, marked):
        if self.flavour.api == "messages":
            return {"cache_control": self.marker} if marked else {}
        return {"prompt_cache_breakpoint": {"mode": "explicit"}} if marked else {}

    def _tools(self):
        api, tools = self.flavour.api, []
        for index, tool in enumerate(self.tools):
            schema = "input_schema" if api == "messages" else "parameters"
            path = f"tools[{index}]" + ".function" * (api == "chat")
            self.places["description", index] = Place(f"{path}.description", tool["description"])
            self.places["schema", index] = Place(f"{path}.{schema}", None)
            tool = {schema if name == "schema" else name: value for name, value in tool.items()}
            if api == "messages":
                last = index == len(self.tools) - 1
                tools.append(tool | self._mark(last and "tools" in self.markers))
            else:
                tools.append({"type": "function"} | ({"function": tool} if api == "chat" else tool))
        return tools

    def _messages_body(self):
        (system, marked), *rest = self._messages()
        body = {"max_tokens": 4096, "system": self._text(system, marked, "system"), "messages": []}
        for index, (message, marked) in enumerate(rest):
            path = f"messages[{index}].content"
            if message.role == "tool":
                result = self._text(message, False, f"{path}[0].content")
                block = {"type": "tool_result", "tool_use_id": message.call_id, "content": result}
                content = [block | self._mark(marked)]
            elif message.call_id:
                content = message.before + [{"type": "text", "text": message.text}] * bool(
                    message.text
                )
                self.places[message] = Place(f"{path}[{len(content)}].input", None)
                use = {"id": message.call_id, "name": "tool_a", "input": message.arguments}
                content.append({"type": "tool_use"} | use)
            else:
                content = self._text(message, marked, path)
            role = "user" if message.role == "tool" else message.role
            body["messages"].append({"role": role, "content": content})
        return body

    def _chat_body(self):
        messages = []
        for index, (message, marked) in enumerate(self._messages()):
            content = self._text(message, marked, f"messages[{index}].content")
            messages.append({"role": message.role, "content": content if message.text else None})
            if message.role == "tool":
                messages[-1]["tool_call_id"] = message.call_id
            elif message.call_id:
                path = f"messages[{index}].tool_calls[0].function"
                call = {"id": message.call_id, "type": "function"}
                messages[-1]["tool_calls"] = [call | {"function": self._function(message, path)}]
        usage = {"stream_options": {"include_usage": True}} if self.stream else {}
        return {"messages": messages} | usage

    def _responses_body(self):
        body, items = {}, []
        for message, marked in self._messages():
            path = f"input[{len(items)}]"
            if message is self.system and self.instructions:
                self.places[message] = Place("instructions", message.text)
                body["instructions"] = message.text
            elif message.role == "tool":
                output = self._text(message, marked, f"{path}.output", "input_text")
                item = {"type": "function_call_output", "call_id": message.call_id}
                items.append(item | {"output": output})
            elif message.text:
                kind = "output_text" if message.role == "assistant" else "input_text"
                content = self._text(message, marked, f"{path}.content", kind)
                items.append({"role": message.role, "content": content})
            if message.role == "assistant" and message.call_id:
                call = {"type": "function_call", "call_id": message.call_id}
                items.append(call | self._function(message, f"input[{len(items)}]"))
        return body | {"input": items}

    def _function(self, message, path):
        arguments = json.dumps(message.arguments)
        self.places[message] = Place(f"{path}.arguments", arguments)
        return {"name": "tool_a", "arguments": arguments}


def _join_last_two(messages, api):
    if messages[-2].get("role") == "user":
        kind = "input_text" if api == "responses" else "text"
        last = messages.pop()
        messages[-1]["content"] = [
            block
            for content in (messages[-1]["content"], last["content"])
            for block in ([{"type": kind, "text": content}] if type(content) is str else content)
        ]


def make_tool(rng, name):
    properties = {word: {"type": "string"} for word in rng.sample(_WORDS, 5)}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": prose(rng, 15), "schema": schema}


@lru_cache(maxsize=2)
def _client(provider, is_anthropic):
    return provider.anthropic() if is_anthropic else provider.openai()
