"""The three APIs: how to call each, and one reply in both its forms, with the same token counts."""

import json
import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter

import anthropic
import httpx2
import openai

from tests.calls.server import document, events

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates is most of a test's time
TOKENS = {"input": 1500, "cache_read": 1024, "cache_creation": 200, "output": 9}
# The reply is JSON, for `parse`. It quotes what a careless reader would take for a field.
PIECES = ['{"answer": "Zü', "rich ☃ ", 'data: \\"usage\\": 7', '"}']
TEXT = "".join(PIECES)
SYSTEM = "Answer in JSON."
QUESTION = {"role": "user", "content": "Which city?"}


def event(kind, /, **fields):
    data = json.dumps({"type": kind, **fields}, ensure_ascii=False, separators=(",", ":"))
    return f"event: {kind}\ndata: {data}\n\n".encode()


def chunk(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    body = {"id": "reply-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-5.6"}
    data = json.dumps(body | {"choices": choices} | fields, ensure_ascii=False)
    return f"data: {data}\n\n".encode()


@dataclass(frozen=True)
class Api:
    name: str
    provider: str
    clients: tuple[type, type]  # sync, async
    address: Callable[[str], dict]
    resource: Callable
    request: dict
    history: str  # the request's field that holds the messages
    schema_option: str  # the keyword of `parse`
    reply: dict
    opening: list[bytes]  # events before the first token
    tokens: list[bytes]
    closing: list[bytes]
    error_event: bytes
    stream_options: dict

    def client(self, url, asynchronous=False, **options):
        http = (httpx2.AsyncClient if asynchronous else httpx2.Client)(
            verify=NO_TLS, trust_env=False
        )
        options = {
            "api_key": "unused",
            "max_retries": 0,
            "timeout": 10,
            "http_client": http,
        } | options
        return self.clients[asynchronous](**self.address(url), **options)

    @property
    def streamed_request(self):
        return self.request | self.stream_options | {"stream": True}

    @property
    def stream(self):
        return [*self.opening, *self.tokens, *self.closing]

    def answer(self, request):
        return (
            events(*self.stream) if json.loads(request.body).get("stream") else document(self.reply)
        )


MESSAGE = {
    "id": "reply-1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-5-5",
    "content": [{"type": "text", "text": TEXT}],
    "stop_reason": "end_turn",
    "stop_sequence": None,
    "usage": {
        "input_tokens": 276,
        "cache_read_input_tokens": 1024,
        "cache_creation_input_tokens": 200,
        "output_tokens": 9,
    },
}
MESSAGE_START = MESSAGE | {
    "content": [],
    "stop_reason": None,
    "usage": MESSAGE["usage"] | {"output_tokens": 1},
}
MESSAGES = Api(
    name="messages",
    provider="anthropic",
    clients=(anthropic.Anthropic, anthropic.AsyncAnthropic),
    address=lambda url: {"base_url": url},
    resource=attrgetter("messages"),
    request={
        "model": "claude-sonnet-5-5",
        "max_tokens": 64,
        "system": SYSTEM,
        "messages": [QUESTION],
    },
    history="messages",
    schema_option="output_format",
    reply=MESSAGE,
    opening=[
        event("message_start", message=MESSAGE_START),
        event("ping"),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
    ],
    tokens=[
        event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
        for piece in PIECES
    ],
    closing=[
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 9}),
        event("message_stop"),
    ],
    error_event=event("error", error={"type": "overloaded_error", "message": "Overloaded"}),
    stream_options={},
)

CHAT_USAGE = {
    "prompt_tokens": 1500,
    "completion_tokens": 9,
    "total_tokens": 1509,
    "prompt_tokens_details": {"cached_tokens": 1024, "cache_write_tokens": 200},
}
DONE = b"data: [DONE]\n\n"
CHAT = Api(
    name="chat",
    provider="openai",
    clients=(openai.OpenAI, openai.AsyncOpenAI),
    address=lambda url: {"base_url": f"{url}/v1"},
    resource=attrgetter("chat.completions"),
    request={"model": "gpt-5.6", "messages": [{"role": "system", "content": SYSTEM}, QUESTION]},
    history="messages",
    schema_option="response_format",
    reply={
        "id": "reply-1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-5.6",
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}
        ],
        "usage": CHAT_USAGE,
    },
    opening=[chunk({"role": "assistant", "content": "", "refusal": None}, usage=None)],
    tokens=[chunk({"content": piece}, usage=None) for piece in PIECES],
    closing=[chunk({}, "stop", usage=None), chunk(usage=CHAT_USAGE), DONE],
    error_event=b'data: {"error": {"type": "server_error", "message": "Overloaded"}}\n\n',
    stream_options={"stream_options": {"include_usage": True}},
)

PART = {"type": "output_text", "text": TEXT, "annotations": []}
ITEM = {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": [PART]}
PLACE = {"item_id": "m", "output_index": 0, "content_index": 0}
RESPONSE = {
    "id": "reply-1",
    "object": "response",
    "created_at": 1,
    "model": "gpt-5.6",
    "status": "completed",
    "error": None,
    "instructions": SYSTEM,
    "output": [ITEM],
    "tools": [],
    "usage": {
        "input_tokens": 1500,
        "input_tokens_details": {"cached_tokens": 1024, "cache_write_tokens": 200},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 1509,
    },
}
UNFINISHED = RESPONSE | {"status": "in_progress", "output": [], "usage": None}
FAILED = UNFINISHED | {"status": "failed", "error": {"code": "server_error", "message": "Down"}}
RESPONSES = Api(
    name="responses",
    provider="openai",
    clients=CHAT.clients,
    address=CHAT.address,
    resource=attrgetter("responses"),
    request={"model": "gpt-5.6", "instructions": SYSTEM, "input": [QUESTION]},
    history="input",
    schema_option="text_format",
    reply=RESPONSE,
    opening=[
        event("response.created", response=UNFINISHED),
        event("response.in_progress", response=UNFINISHED),
        event("response.output_item.added", output_index=0, item=ITEM | {"content": []}),
        event("response.content_part.added", **PLACE, part=PART | {"text": ""}),
    ],
    tokens=[
        event("response.output_text.delta", **PLACE, delta=piece, logprobs=[]) for piece in PIECES
    ],
    closing=[
        event("response.output_text.done", **PLACE, text=TEXT, logprobs=[]),
        event("response.output_item.done", output_index=0, item=ITEM),
        event("response.completed", response=RESPONSE),
    ],
    error_event=event("response.failed", response=FAILED),
    stream_options={},
)

AZURE = {
    "provider": "azure.ai.openai",
    "clients": (openai.AzureOpenAI, openai.AsyncAzureOpenAI),
    "address": lambda url: {"azure_endpoint": url, "api_version": "2025-04-01-preview"},
}
BETA_MESSAGES = replace(MESSAGES, name="beta-messages", resource=attrgetter("beta.messages"))
AZURE_CHAT = replace(CHAT, name="azure-chat", **AZURE)
MAIN_APIS = [MESSAGES, CHAT, RESPONSES]
ALL_APIS = [
    *MAIN_APIS,
    BETA_MESSAGES,
    AZURE_CHAT,
    replace(RESPONSES, name="azure-responses", **AZURE),
]
