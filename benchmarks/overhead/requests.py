"""A turn as each API's arguments, with a cache marker that moves to the newest message."""

import json

MODELS = {
    "messages": "claude-sonnet-5-5",
    "chat": "gpt-5.6",
    "responses": "gpt-5.6",
    "litellm": "anthropic/claude-sonnet-4-6",
    "converse": "us.anthropic.claude-sonnet-4-6",
    "gemini": "gemini-2.5-flash",
}
CALLED_TOOL = "tool_0"
_ANTHROPIC_MARKER = {"cache_control": {"type": "ephemeral"}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_OPENAI_MARKER = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def arguments_of(turn):
    api = turn.cell.api
    if api in ("converse", "gemini"):  # a stream is another method
        return _converse(turn) if api == "converse" else _gemini(turn)
    writers = {"messages": _messages, "chat": _chat, "responses": _responses, "litellm": _litellm}
    arguments = writers[api](turn)
    if not arguments["tools"]:
        del arguments["tools"]
    if turn.cell.streamed:
        arguments["stream"] = True
    return {"model": MODELS[api]} | arguments


def anthropic_content(exchange):
    content = [_text(exchange.reply)]
    if exchange.call_id:
        call = {"id": exchange.call_id, "name": CALLED_TOOL, "input": exchange.arguments}
        content.append({"type": "tool_use"} | call)
    return content


def chat_message(exchange):
    message = {"role": "assistant", "content": exchange.reply}
    if exchange.call_id:
        call = {"id": exchange.call_id, "type": "function", "function": _function(exchange)}
        message["tool_calls"] = [call]
    return message


def response_items(exchange):
    part = _text(exchange.reply, "output_text") | {"annotations": []}
    items = [{"type": "message", "role": "assistant", "content": [part]}]
    if exchange.call_id:
        items.append({"type": "function_call", "call_id": exchange.call_id} | _function(exchange))
    return items


def converse_content(exchange):
    content = [{"text": exchange.reply}]
    if exchange.call_id:
        call = {"toolUseId": exchange.call_id, "name": CALLED_TOOL, "input": exchange.arguments}
        content.append({"toolUse": call})
    return content


def gemini_parts(exchange):
    parts = [{"text": exchange.reply}]
    if exchange.call_id:
        parts.append({"functionCall": {"name": CALLED_TOOL, "args": exchange.arguments}})
    return parts


def _text(text, kind="text"):
    return {"type": kind, "text": text}


def _function(exchange):
    return {"name": CALLED_TOOL, "arguments": json.dumps(exchange.arguments)}


def _mark(message, text_kind):
    """OpenAI takes a marker only on a content part, so a plain string becomes one."""
    field = "output" if "output" in message else "content"
    if isinstance(message[field], str):
        message[field] = [_text(message[field], text_kind)]
    message[field][-1] |= _OPENAI_MARKER


def _messages(turn):
    newest = [_text(turn.opener)]
    if turn.image:
        source = {"type": "base64", "media_type": "image/png", "data": turn.image}
        newest.insert(0, {"type": "image", "source": source})
    messages = [{"role": "user", "content": newest}]
    for exchange in turn.history:
        result = {"type": "tool_result", "tool_use_id": exchange.call_id}
        newest = [
            result | {"content": exchange.answer} if exchange.call_id else _text(exchange.answer)
        ]
        messages.append({"role": "assistant", "content": anthropic_content(exchange)})
        messages.append({"role": "user", "content": newest})
    newest[-1] |= _ANTHROPIC_MARKER
    return {
        "max_tokens": 4096,
        "system": [_text(turn.system) | _ANTHROPIC_MARKER],
        "tools": [{"name": n, "description": d, "input_schema": s} for n, d, s in turn.tools],
        "messages": messages,
    }


def _chat(turn):
    opener = [_text(turn.opener)]
    if turn.image:
        url = f"data:image/png;base64,{turn.image}"
        opener.insert(0, {"type": "image_url", "image_url": {"url": url}})
    messages = [{"role": "system", "content": turn.system}, {"role": "user", "content": opener}]
    for exchange in turn.history:
        result = {"role": "tool", "tool_call_id": exchange.call_id}
        sender = result if exchange.call_id else {"role": "user"}
        messages.append(chat_message(exchange))
        messages.append(sender | {"content": exchange.answer})
    _mark(messages[-1], "text")
    functions = [{"name": n, "description": d, "parameters": s} for n, d, s in turn.tools]
    return {
        "tools": [{"type": "function", "function": function} for function in functions],
        "messages": messages,
    } | ({"stream_options": {"include_usage": True}} if turn.cell.streamed else {})


def _litellm(turn):
    arguments = _chat(turn)
    newest = arguments["messages"][-1]
    newest["content"] = newest["content"][-1]["text"]
    for message in (arguments["messages"][0], newest):
        message |= _ANTHROPIC_MARKER
    return arguments


def _converse(turn):
    messages = [{"role": "user", "content": [{"text": turn.opener}]}]
    for exchange in turn.history:
        answer = {"text": exchange.answer}
        if exchange.call_id:
            answer = {"toolResult": {"toolUseId": exchange.call_id, "content": [answer]}}
        messages.append({"role": "assistant", "content": converse_content(exchange)})
        messages.append({"role": "user", "content": [answer]})
    messages[-1]["content"].append(_CACHE_POINT)
    tools = [
        {"toolSpec": {"name": n, "description": d, "inputSchema": {"json": s}}}
        for n, d, s in turn.tools
    ]
    return {
        "modelId": MODELS["converse"],
        "system": [{"text": turn.system}, _CACHE_POINT],
        "messages": messages,
    } | ({"toolConfig": {"tools": tools}} if tools else {})


def _gemini(turn):
    contents = [{"role": "user", "parts": [{"text": turn.opener}]}]
    for exchange in turn.history:
        result = {"name": CALLED_TOOL, "response": {"output": exchange.answer}}
        answer = {"functionResponse": result} if exchange.call_id else {"text": exchange.answer}
        contents.append({"role": "model", "parts": gemini_parts(exchange)})
        contents.append({"role": "user", "parts": [answer]})
    tools = [{"name": n, "description": d, "parameters_json_schema": s} for n, d, s in turn.tools]
    config = {
        "system_instruction": turn.system,
        "tools": [{"function_declarations": tools}] if tools else None,
        "automatic_function_calling": {"disable": True},
    }
    return {"model": MODELS["gemini"], "contents": contents, "config": config}


def _responses(turn):
    opener = [_text(turn.opener, "input_text")]
    if turn.image:
        url = f"data:image/png;base64,{turn.image}"
        opener.insert(0, {"type": "input_image", "image_url": url, "detail": "auto"})
    items = [{"role": "user", "content": opener}]
    for exchange in turn.history:
        if exchange.call_id:
            result = {"type": "function_call_output", "call_id": exchange.call_id}
            items += (*response_items(exchange), result | {"output": exchange.answer})
        else:
            items.append({"role": "assistant", "content": exchange.reply})
            items.append({"role": "user", "content": exchange.answer})
    _mark(items[-1], "input_text")
    return {
        "instructions": turn.system,
        "tools": [
            {"type": "function", "name": n, "description": d, "parameters": s, "strict": False}
            for n, d, s in turn.tools
        ],
        "input": items,
        "store": False,
    }
