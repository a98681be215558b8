"""Sends a prompt through each library, to the simulated provider."""

import base64
import random

from benchmarks.shapes.catalogue import prose

_MARKER = {"cache_control": {"type": "ephemeral"}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def _tools(prompt):
    tools = [(f"tool_{n}", prose(n, 400)) for n in range(prompt.tools)]
    if prompt.tool_order is not None:
        random.Random(prompt.tool_order).shuffle(tools)
    return tools


def _turns(prompt, assistant="assistant"):
    return [(("user", assistant)[n % 2], text) for n, text in enumerate(prompt.texts)]


def _given(**arguments):
    return {name: value for name, value in arguments.items() if value}


def _messages(prompt):
    messages = [{"role": r, "content": [{"type": "text", "text": t}]} for r, t in _turns(prompt)]
    messages[-1]["content"][0] |= _MARKER
    if prompt.file:
        data = base64.b64encode(prompt.file).decode()
        source = {"type": "base64", "media_type": "application/pdf", "data": data}
        messages[0]["content"].insert(0, {"type": "document", "source": source})
    return _given(
        model="claude-sonnet-5-5",
        max_tokens=100,
        system=prompt.system and [{"type": "text", "text": prompt.system} | _MARKER],
        tools=[{"name": n, "description": d, "input_schema": _SCHEMA} for n, d in _tools(prompt)],
        messages=messages,
    )


def _chat(prompt):
    messages = [{"role": role, "content": text} for role, text in _turns(prompt)]
    if prompt.file:
        file = {"type": "file", "file": {"file_data": base64.b64encode(prompt.file).decode()}}
        messages[0]["content"] = [file, {"type": "text", "text": prompt.texts[0]}]
    functions = [{"name": n, "description": d, "parameters": _SCHEMA} for n, d in _tools(prompt)]
    return _given(
        model="gpt-4.1",
        tools=[{"type": "function", "function": function} for function in functions],
        messages=[{"role": "system", "content": prompt.system}, *messages],
    )


def _converse(prompt):
    messages = [{"role": role, "content": [{"text": text}]} for role, text in _turns(prompt)]
    messages[-1]["content"].append(_CACHE_POINT)
    if prompt.file:
        document = {"format": "pdf", "name": "file", "source": {"bytes": prompt.file}}
        messages[0]["content"].insert(0, {"document": document})
    specs = [
        {"toolSpec": {"name": name, "description": about, "inputSchema": {"json": _SCHEMA}}}
        for name, about in _tools(prompt)
    ]
    return _given(
        modelId="us.anthropic.claude-sonnet-4-6",
        system=prompt.system and [{"text": prompt.system}, _CACHE_POINT],
        toolConfig=specs and {"tools": specs},
        messages=messages,
    )


def _gemini(prompt):
    contents = [{"role": r, "parts": [{"text": t}]} for r, t in _turns(prompt, "model")]
    if prompt.file:
        inline = {"mime_type": "application/pdf", "data": prompt.file}
        contents[0]["parts"].insert(0, {"inline_data": inline})
    declared = [{"name": n, "description": d, "parameters": _SCHEMA} for n, d in _tools(prompt)]
    tools = declared and [{"function_declarations": declared}]
    config = _given(system_instruction=prompt.system, tools=tools)
    return {"model": "gemini-2.5-flash", "contents": contents, "config": config}


# For each library: its client, the method to call, and a prompt as that method's arguments.
ROUTES = {
    "anthropic": (lambda p: p.anthropic(), lambda client: client.messages.create, _messages),
    "openai": (lambda p: p.openai(), lambda client: client.chat.completions.create, _chat),
    "boto3": (lambda p: p.bedrock(), lambda client: client.converse, _converse),
    "google-genai": (lambda p: p.gemini(), lambda client: client.models.generate_content, _gemini),
}
