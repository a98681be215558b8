"""Each API's reply to a turn, as the chunks of its body. A stream has one event per chunk."""

from itertools import pairwise

from msgspec.json import encode

from benchmarks.overhead.requests import (
    CALLED_TOOL,
    anthropic_content,
    chat_message,
    converse_content,
    gemini_parts,
    response_items,
)
from otel_prefixcache.testing.simulator.bedrock import frame

DELTAS = 200
_ARGUMENT_DELTAS = 5
_CREATED = 1_772_323_200


def chunks_of(turn, arguments):
    whole, events = {
        "messages": (_message, _message_events),
        "chat": (_completion, _completion_chunks),
        "responses": (_response, _response_events),
        "litellm": (_message, _message_events),
        "converse": (_converse, _converse_events),
        "gemini": (_generated, _generated_chunks),
    }[turn.cell.api]
    reply = whole(turn, arguments)
    if not turn.cell.streamed:
        return [encode(reply)]
    if turn.cell.api == "converse":
        return [frame(*event) for event in events(turn, reply)]
    if turn.cell.api == "gemini":
        return [b"data: %b\r\n\r\n" % encode(chunk) for chunk in events(turn, reply)]
    if turn.cell.api == "chat":
        return [b"data: %b\n\n" % data for data in (*map(encode, events(turn, reply)), b"[DONE]")]
    return [
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
        for event in events(turn, reply)
    ]


def _pieces(text, count):
    cuts = (len(text) * index // count for index in range(count + 1))
    return [text[start:end] for start, end in pairwise(cuts)]


def _text_deltas(turn):
    said = turn.generated
    return _pieces(said.reply, DELTAS - (_ARGUMENT_DELTAS if said.call_id else 0))


def _argument_deltas(turn):
    return _pieces(encode(turn.generated.arguments).decode(), _ARGUMENT_DELTAS)


def _message(turn, arguments):
    usage = turn.usage
    return {
        "model": arguments["model"].removeprefix("anthropic/"),
        "id": f"msg_{turn.id}",
        "type": "message",
        "role": "assistant",
        "content": anthropic_content(turn.generated),
        "stop_reason": "tool_use" if turn.generated.call_id else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": 0,
            "cache_creation_input_tokens": usage.written,
            "cache_read_input_tokens": usage.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.written,
                "ephemeral_1h_input_tokens": 0,
            },
            "output_tokens": usage.output,
            "service_tier": "standard",
        },
    }


def _message_events(turn, message):
    usage = message["usage"]
    start = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | start}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _text_deltas(turn)]
        else:
            empty = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": piece}
                for piece in _argument_deltas(turn)
            ]
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {name: count for name, count in usage.items() if name.endswith("_tokens")},
    }
    yield {"type": "message_stop"}


def _completion(turn, arguments):
    usage = turn.usage
    choice = {
        "index": 0,
        "message": chat_message(turn.generated) | {"refusal": None, "annotations": []},
        "finish_reason": "tool_calls" if turn.generated.call_id else "stop",
    }
    return {
        "id": f"chatcmpl-{turn.id}",
        "object": "chat.completion",
        "created": _CREATED,
        "model": arguments["model"],
        "service_tier": "default",
        "system_fingerprint": None,
        "choices": [choice],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {
                "cached_tokens": usage.read,
                "cache_write_tokens": usage.written,
                "audio_tokens": 0,
            },
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        },
    }


def _completion_chunks(turn, completion):
    envelope = completion | {"object": "chat.completion.chunk", "obfuscation": "x7Qp"}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return envelope | {"choices": [choice], "usage": None}

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    for piece in _text_deltas(turn):
        yield chunk({"content": piece})
    if call_id := turn.generated.call_id:
        function = {"name": CALLED_TOOL, "arguments": ""}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        yield chunk({"tool_calls": [call]})
        for piece in _argument_deltas(turn):
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    yield chunk({}, completion["choices"][0]["finish_reason"])
    yield envelope | {"choices": []}


def _response(turn, arguments):
    usage = turn.usage
    return {
        "id": f"resp_{turn.id}",
        "object": "response",
        "created_at": _CREATED,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "instructions": arguments["instructions"],
        "model": arguments["model"],
        "output": [
            {"id": f"item_{turn.id}{index}", "status": "completed"} | item
            for index, item in enumerate(response_items(turn.generated))
        ],
        "parallel_tool_calls": True,
        "previous_response_id": None,
        "reasoning": {"effort": "none", "summary": None},
        "service_tier": "default",
        "store": False,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tool_choice": "auto",
        "tools": arguments.get("tools", []),
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {
                "cached_tokens": usage.read,
                "cache_write_tokens": usage.written,
            },
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input + usage.output,
        },
        "metadata": {},
    }


def _response_events(turn, response):
    pending = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    events = [("created", pending), ("in_progress", pending)]
    for index, item in enumerate(response["output"]):
        events += [
            (kind, {"output_index": index} | fields) for kind, fields in _item_events(turn, item)
        ]
    events.append(("completed", {"response": response}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _item_events(turn, item):
    place, started = {"item_id": item["id"]}, item | {"status": "in_progress"}
    if item["type"] == "message":
        place["content_index"] = 0
        [part] = item["content"]
        yield "output_item.added", {"item": started | {"content": []}}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        for piece in _text_deltas(turn):
            yield "output_text.delta", place | {"delta": piece, "logprobs": [], "obfuscation": "x7"}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "output_item.added", {"item": started | {"arguments": ""}}
        for piece in _argument_deltas(turn):
            yield "function_call_arguments.delta", place | {"delta": piece, "obfuscation": "x7"}
        done = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | done
    yield "output_item.done", {"item": item}


def _converse(turn, _arguments):
    usage = turn.usage
    return {
        "metrics": {"latencyMs": 900},
        "output": {"message": {"role": "assistant", "content": converse_content(turn.generated)}},
        "stopReason": "tool_use" if turn.generated.call_id else "end_turn",
        "usage": {
            "inputTokens": 0,
            "cacheReadInputTokens": usage.read,
            "cacheWriteInputTokens": usage.written,
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
        },
    }


def _converse_events(turn, reply):
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            yield "contentBlockStart", place | {"start": start}
            deltas = [{"toolUse": {"input": piece}} for piece in _argument_deltas(turn)]
        else:
            deltas = [{"text": piece} for piece in _text_deltas(turn)]
        for delta in deltas:
            yield "contentBlockDelta", place | {"delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": reply["stopReason"]}
    yield "metadata", {"metrics": reply["metrics"], "usage": reply["usage"]}


def _generated(turn, arguments):
    usage, content = turn.usage, {"parts": gemini_parts(turn.generated), "role": "model"}
    return {
        "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.read,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.input + usage.output,
        },
        "modelVersion": arguments["model"],
        "responseId": turn.id,
    }


def _generated_chunks(turn, reply):
    """A tool call comes whole, in the last chunk, and only that has the whole usage."""
    so_far = dict.fromkeys(("promptTokenCount", "totalTokenCount"), turn.usage.input)
    for piece in _text_deltas(turn):
        candidate = {"content": {"parts": [{"text": piece}], "role": "model"}, "index": 0}
        yield reply | {"candidates": [candidate], "usageMetadata": so_far}
    [candidate] = reply["candidates"]
    content = {"parts": candidate["content"]["parts"][1:] or [{"text": ""}], "role": "model"}
    yield reply | {"candidates": [candidate | {"content": content}]}
