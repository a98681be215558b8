"""Replies as the providers write them."""

import base64
import json
import struct
import zlib

import httpx2

CLAUDE = "claude-sonnet-4-6"
ASK = {"max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}


def message(read=4000, written=500, model=CLAUDE, **fields):
    usage = {"input_tokens": 20, "output_tokens": 7}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": usage,
    } | fields


def message_events(whole):
    ending = {key: whole.get(key) for key in ("stop_reason", "stop_details")}
    return [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def response(response_id="resp_1", read=2048, status="completed", **fields):
    usage = {"input_tokens": 3000, "input_tokens_details": {"cached_tokens": read}}
    return {
        "id": response_id,
        "object": "response",
        "model": "gpt-4o",
        "status": status,
        "output": [],
        "usage": usage | {"output_tokens": 9} if status == "completed" else None,
    } | fields


def response_events(whole):
    return [
        {"type": "response.created", "response": whole | {"status": "in_progress", "usage": None}},
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.completed", "response": whole},
    ]


class _Pieces(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, body, size):
        self.pieces = [body[i : i + size] for i in range(0, len(body), size)]

    def __iter__(self):
        yield from self.pieces

    async def __aiter__(self):
        for piece in self.pieces:
            yield piece


def in_pieces(body, content_type, size=37):
    return httpx2.Response(200, headers={"content-type": content_type}, stream=_Pieces(body, size))


def sse(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return in_pieces(text.encode(), "text/event-stream")


def frame(headers, payload):
    """One message of Amazon's event stream."""
    packed = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + packed + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def frames(events):
    headers = {":event-type": "chunk", ":message-type": "event"}
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return b"".join(frame(headers, {"bytes": text, "p": "abc"}) for text in encoded)


def tokens(turn):
    return tuple(turn.get(f"tokens.{kind}") for kind in ("input", "cache_read", "output"))


def lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects).encode()
