"""A call in no API's terms, and the arguments that make it in each."""

import base64
import json
import random
import string
from functools import cache
from typing import Any, NamedTuple

_MARKER = {"cache_control": {"type": "ephemeral"}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_TOOL = "tool_0"  # that every call is to


class File(NamedTuple):
    data: bytes

    @property
    def base64(self):
        return base64.b64encode(self.data).decode()


class Call(NamedTuple):
    id: str
    arguments: dict


class Result(NamedTuple):
    id: str
    value: Any  # a text, or what some APIs take as JSON

    @property
    def text(self):
        return self.value if isinstance(self.value, str) else json.dumps(self.value)


class Prompt(NamedTuple):
    system: str
    # The user's and the assistant's by turns, the user's first and last: texts, or lists of blocks.
    messages: list
    tools: int = 0
    tool_order: int | None = None  # a seed that shuffles the tools
    tool_fields: int = 1  # in each one's schema
    tool_note: str = ""  # ends each one's description
    # A history is sent inside `session(...)`, or one that changes all over would not be compared.
    named: bool = True
    events: int = 0  # with any, the reply is streamed, with about this many
    chunk: int = 0  # bytes that the stream is cut into, if not at its events
    reply: str = ""  # unless the next turn holds it
    crowd: int = 0  # more calls that go before the timed ones, to leave their sessions behind


@cache
def _words():
    letters = random.Random(0)
    words = ["".join(letters.choices(string.ascii_lowercase, k=2 + n % 7)) for n in range(3000)]
    return [*words, *["\n"] * 200]


@cache
def prose(seed, size):
    return " ".join(random.Random(seed).choices(_words(), k=size // 5))[:size].strip()


def _tools(prompt):
    fields = {f"path_{n}": {"type": "string"} for n in range(prompt.tool_fields)}
    schema = {"type": "object", "properties": fields}
    tools = [(f"tool_{n}", prose(n, 400) + prompt.tool_note, schema) for n in range(prompt.tools)]
    if prompt.tool_order is not None:
        random.Random(prompt.tool_order).shuffle(tools)
    return tools


def _functions(prompt):
    return [{"name": n, "description": d, "parameters": s} for n, d, s in _tools(prompt)]


def _turns(prompt, convert=lambda block: block, assistant="assistant"):
    for number, message in enumerate(prompt.messages):
        blocks = [message] if isinstance(message, str) else message
        yield ("user", assistant)[number % 2], [convert(block) for block in blocks]


def _given(**arguments):
    return {name: value for name, value in arguments.items() if value}


def messages(prompt):
    def convert(block):
        match block:
            case Call():
                return {"type": "tool_use", "id": block.id, "name": _TOOL, "input": block.arguments}
            case Result():
                return {"type": "tool_result", "tool_use_id": block.id, "content": block.text}
            case File():
                source = {"type": "base64", "media_type": "application/pdf", "data": block.base64}
                return {"type": "document", "source": source}
        return {"type": "text", "text": block}

    turns = [{"role": role, "content": blocks} for role, blocks in _turns(prompt, convert)]
    turns[-1]["content"][-1] |= _MARKER
    return _given(
        model="claude-sonnet-5-5",
        max_tokens=100,
        system=prompt.system and [convert(prompt.system) | _MARKER],
        tools=[{"name": n, "description": d, "input_schema": s} for n, d, s in _tools(prompt)],
        messages=turns,
        stream=bool(prompt.events),
    )


def chat(prompt):
    def turn(role, blocks):
        match blocks:
            case [str(text)]:
                return [{"role": role, "content": text}]
            case [Result(), *_]:
                return [{"role": "tool", "tool_call_id": b.id, "content": b.text} for b in blocks]
            case [Call(), *_]:
                return [{"role": role, "tool_calls": [*map(convert, blocks)]}]
        return [{"role": role, "content": [*map(convert, blocks)]}]

    def convert(block):
        match block:
            case Call():
                function = {"name": _TOOL, "arguments": json.dumps(block.arguments)}
                return {"id": block.id, "type": "function", "function": function}
            case File():
                return {"type": "file", "file": {"file_data": block.base64}}
        return {"type": "text", "text": block}

    turns = [message for each in _turns(prompt) for message in turn(*each)]
    return _given(
        model="gpt-4.1",
        tools=[{"type": "function", "function": function} for function in _functions(prompt)],
        messages=[{"role": "system", "content": prompt.system}, *turns],
        stream=bool(prompt.events),
        stream_options=prompt.events and {"include_usage": True},
    )


def responses(prompt):
    def turn(role, blocks):
        match blocks:
            case [str(text)]:
                return [{"role": role, "content": text}]
            case [Call() | Result(), *_]:
                return map(convert, blocks)
        return [{"role": role, "content": [*map(convert, blocks)]}]

    def convert(block):
        match block:
            case Call():
                called = {"name": _TOOL, "arguments": json.dumps(block.arguments)}
                return {"type": "function_call", "call_id": block.id, **called}
            case Result():
                return {"type": "function_call_output", "call_id": block.id, "output": block.text}
            case File():
                return {"type": "input_file", "file_data": block.base64}
        return {"type": "input_text", "text": block}

    return _given(
        model="gpt-5.6",
        instructions=prompt.system,
        tools=[{"type": "function", **function} for function in _functions(prompt)],
        input=[item for each in _turns(prompt) for item in turn(*each)],
        stream=bool(prompt.events),
    )


def converse(prompt):
    def convert(block):
        match block:
            case Call():
                return {"toolUse": {"toolUseId": block.id, "name": _TOOL, "input": block.arguments}}
            case Result():
                content = [{"text" if isinstance(block.value, str) else "json": block.value}]
                return {"toolResult": {"toolUseId": block.id, "content": content}}
            case File():
                return {"document": {"format": "pdf", "name": "a", "source": {"bytes": block.data}}}
        return {"text": block}

    turns = [{"role": role, "content": blocks} for role, blocks in _turns(prompt, convert)]
    turns[-1]["content"].append(_CACHE_POINT)
    specs = [
        {"toolSpec": {"name": name, "description": about, "inputSchema": {"json": schema}}}
        for name, about, schema in _tools(prompt)
    ]
    return _given(
        modelId="us.anthropic.claude-sonnet-4-6",
        system=prompt.system and [convert(prompt.system), _CACHE_POINT],
        toolConfig=specs and {"tools": specs},
        messages=turns,
    )


def generate_content(prompt):
    def convert(block):
        match block:
            case Call():
                return {"function_call": {"name": _TOOL, "args": block.arguments}}
            case Result():
                return {"function_response": {"name": _TOOL, "response": {"output": block.value}}}
            case File():
                return {"inline_data": {"mime_type": "application/pdf", "data": block.data}}
        return {"text": block}

    contents = [{"role": role, "parts": parts} for role, parts in _turns(prompt, convert, "model")]
    tools = prompt.tools and [{"function_declarations": _functions(prompt)}]
    config = _given(system_instruction=prompt.system, tools=tools)
    return {"model": "gemini-2.5-flash", "contents": contents, "config": config}


def interactions(prompt):
    def turn(role, blocks):
        if isinstance(blocks[0], Call | Result):
            return map(convert, blocks)
        kind = "user_input" if role == "user" else "model_output"
        return [{"type": kind, "content": [*map(convert, blocks)]}]

    def convert(block):
        match block:
            case Call():
                called = {"name": _TOOL, "arguments": block.arguments}
                return {"type": "function_call", "id": block.id, **called}
            case Result():
                return {"type": "function_result", "call_id": block.id, "result": block.text}
            case File():
                return {"type": "document", "mime_type": "application/pdf", "data": block.base64}
        return {"type": "text", "text": block}

    return _given(
        model="gemini-2.5-flash",
        system_instruction=prompt.system,
        tools=[{"type": "function", **function} for function in _functions(prompt)],
        input=[step for each in _turns(prompt) for step in turn(*each)],
        stream=bool(prompt.events),
    )
