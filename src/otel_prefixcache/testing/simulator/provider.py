"""The simulated provider that tests and the demo talk to."""

import itertools
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import msgspec

from . import transports
from .cache import Plan, PrefixCache
from .chat_api import ChatApi
from .clock import Clock
from .exchange import Answer, Call, Failure, InvalidRequest, Json, ScriptedReply, account
from .messages_api import MessagesApi
from .responses_api import ResponsesApi

_Api = MessagesApi | ChatApi | ResponsesApi
_Scripted = str | ScriptedReply | Failure
_BASE_URL = "http://127.0.0.1:9"  # Never dialled: the transport answers in process.
_JSON = "application/json"
# A response opens, and its cache entries become readable, just before its first token.
_OPENING_SHARE = 0.9


class SimulatedProvider:
    """Anthropic Messages, Chat Completions and Responses, each with its prompt cache.

    A token is four characters. The first one arrives after `base_ttft` seconds, plus
    `seconds_per_input_token` for each token not read from the cache. `reply` turns a request body
    into what the model says; by default each call gets a different sentence. `calls` holds the
    last `keep_calls` answered requests, and the cache at most `cache_entries` prefixes.
    """

    def __init__(
        self,
        *,
        reply: Callable[[Json], _Scripted] | None = None,
        base_ttft: float = 0.2,
        seconds_per_input_token: float = 0.00005,
        seconds_per_output_token: float = 0.001,
        keep_calls: int = 1000,
        cache_entries: int = 50_000,
    ) -> None:
        self.clock = Clock()
        self.calls: deque[Call] = deque(maxlen=keep_calls)
        self._reply = reply
        self._base_ttft = base_ttft
        self._seconds_per_input_token = seconds_per_input_token
        self._seconds_per_output_token = seconds_per_output_token
        self._script: deque[_Scripted] = deque()
        self._cache = PrefixCache(cache_entries)
        self._lock = threading.RLock()
        instance = secrets.token_hex(4)
        self._ids = (f"{instance}{number:08d}" for number in itertools.count(1))
        self._apis: dict[str, _Api] = {
            "messages": MessagesApi(),
            "completions": ChatApi(),
            "responses": ResponsesApi(),
        }

    def script(self, *replies: _Scripted) -> None:
        """Answer the next requests with these, in order, before going back to `reply`."""
        self._script.extend(replies)

    def evict(self) -> None:
        """Empty the cache, as when a request is routed to another machine."""
        with self._lock:
            self._cache.clear()

    def transport(self, sdk: str | None = None) -> Any:
        """A transport for sync and async HTTP clients. Its waits advance `clock` and never sleep.

        Pass "anthropic" or "openai" if the two installed SDKs use different HTTP libraries.
        """
        sdk = sdk or ("anthropic" if find_spec("anthropic") else "openai")
        return transports.in_process(sdk, self._answer, self.clock)

    @contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Listen on loopback and yield the base URL. Waits are real, and `clock` counts them."""
        with self.clock.running(), transports.loopback(self._answer, port) as base_url:
            yield base_url

    def anthropic(self, **options: Any) -> Any:
        """An `anthropic.Anthropic` client that talks to this provider in process."""
        return self._client("anthropic", "Anthropic", _BASE_URL, options)

    def async_anthropic(self, **options: Any) -> Any:
        """An `anthropic.AsyncAnthropic` client that talks to this provider in process."""
        return self._client("anthropic", "AsyncAnthropic", _BASE_URL, options)

    def openai(self, **options: Any) -> Any:
        """An `openai.OpenAI` client that talks to this provider in process."""
        return self._client("openai", "OpenAI", f"{_BASE_URL}/v1", options)

    def async_openai(self, **options: Any) -> Any:
        """An `openai.AsyncOpenAI` client that talks to this provider in process."""
        return self._client("openai", "AsyncOpenAI", f"{_BASE_URL}/v1", options)

    def _client(self, sdk: str, name: str, base_url: str, options: Json) -> Any:
        http = transports.http_client(sdk, self.transport(sdk), is_async=name.startswith("Async"))
        defaults = {"api_key": "simulated", "base_url": base_url, "http_client": http}
        return getattr(import_module(sdk), name)(**defaults | options)

    def _answer(self, path: str, headers: Mapping[str, str], content: bytes) -> Answer:
        api = self._apis.get(path.rpartition("/")[2])
        if api is None:
            return _error(Failure(404, f"The simulated provider does not serve {path}."))
        with self._lock:
            try:
                body = msgspec.json.decode(content, type=Json)
                plan = api.plan(body, headers)
            except InvalidRequest as error:
                return _error(Failure(400, str(error)))
            except (msgspec.DecodeError, AttributeError, KeyError, TypeError) as error:
                return _error(Failure(400, f"Malformed request: {error!r}"))
            call_id = api.id_prefix + next(self._ids)
            reply = self._next_reply(body, call_id)
            if isinstance(reply, Failure):
                return _error(reply)
            call = self._run(api, call_id, body, plan, reply)
            response = api.respond(call)
        kind, chunks = self._deliver(api, call, response)
        scope = "anthropic-workspace-id" if api.name == "messages" else "openai-organization"
        return Answer(200, {"content-type": kind, scope: account(headers)}, chunks)

    def _next_reply(self, body: Json, call_id: str) -> ScriptedReply | Failure:
        if self._script:
            reply = self._script.popleft()
        else:
            reply = self._reply(body) if self._reply else f"This is simulated reply {call_id}."
        return ScriptedReply(reply) if isinstance(reply, str) else reply

    def _run(self, api: _Api, call_id: str, body: Json, plan: Plan, reply: ScriptedReply) -> Call:
        now = self.clock.now()
        read = self._cache.read(plan, now)
        ttft = self._base_ttft + (plan.tokens - read) * self._seconds_per_input_token
        self._cache.write(plan, now, readable_at=now + ttft * _OPENING_SHARE)
        call = Call(
            api=api.name,
            id=call_id,
            body=body,
            reply=reply,
            input_tokens=plan.tokens,
            cache_read=read,
            cache_creation=plan.written(read),
            cache_creation_long=plan.written(read, long_only=True),
            output_tokens=reply.tokens,
            ttft=ttft,
        )
        self.calls.append(call)
        return call

    def _deliver(
        self, api: _Api, call: Call, response: Json
    ) -> tuple[str, list[tuple[float, bytes]]]:
        """The content type, and each chunk with the time that it is due."""
        end = call.ttft + call.output_tokens * self._seconds_per_output_token
        if not call.body.get("stream"):
            return _JSON, [(end, msgspec.json.encode(response))]
        opening, rest = api.stream(call, response)
        chunks = [(call.ttft * _OPENING_SHARE, _frame(event)) for event in opening]
        chunks += [(call.ttft, _frame(event)) for event in rest[:-1]]
        chunks.append((end, _frame(rest[-1])))
        if isinstance(api, ChatApi):
            chunks.append((end, b"data: [DONE]\n\n"))
        return "text/event-stream", chunks


def _frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return b"%bdata: %b\n\n" % (name, msgspec.json.encode(event))


def _error(failure: Failure) -> Answer:
    kind = "invalid_request_error" if failure.status < 429 else "api_error"
    body = {"type": "error", "error": {"type": kind, "message": failure.message}}
    # The header keeps an SDK's retry from really sleeping through its back-off.
    headers = {"content-type": _JSON, "retry-after-ms": "1"}
    return Answer(failure.status, headers, [(0.0, msgspec.json.encode(body))])
