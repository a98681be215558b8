"""The simulated provider that tests and the demo talk to."""

import itertools
import re
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from random import Random
from typing import Any

import msgspec

from . import errors, transports
from .api import Api
from .cache import Plan, PrefixCache
from .cached_contents import CachedContents
from .chat_api import ChatApi
from .clock import Clock
from .converse_api import ConverseApi
from .exchange import JSON, Answer, Call, Failure, InvalidRequest, Json, Request, ScriptedReply
from .generate_content_api import GenerateContentApi
from .hosted_claude import InvokeApi, RawPredictApi
from .interactions_api import InteractionsApi
from .messages_api import MessagesApi
from .responses_api import ResponsesApi

_Scripted = str | ScriptedReply | Failure
_BASE_URL = "http://127.0.0.1:9"  # Never dialled: the transport answers in process.
# A response opens, and its cache entries become readable, just before its first token.
_OPENING_SHARE = 0.9


class SimulatedProvider:
    """The APIs of Anthropic, OpenAI, Bedrock and Gemini, each with its prompt cache.

    A token is four characters. The first one arrives after `base_ttft` seconds, plus
    `seconds_per_input_token` for each token not read from the cache. `reply` turns a request body
    into what the model says; by default each call gets a different sentence. `calls` holds the
    last `keep_calls` answered requests, and the cache at most `cache_entries` prefixes. With an
    `erratic_seed`, Gemini's implicit cache falls short at random, as the real one does.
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
        erratic_seed: int | None = None,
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
        luck = None if erratic_seed is None else Random(erratic_seed)
        cached_contents = CachedContents(self.clock)
        self._apis: list[Api | CachedContents] = [
            MessagesApi(),
            ChatApi(),
            ResponsesApi(),
            ConverseApi(),
            InvokeApi(),
            RawPredictApi(),
            GenerateContentApi(cached_contents, luck),
            InteractionsApi(luck),
            cached_contents,
        ]

    def script(self, *replies: _Scripted) -> None:
        """Answer the next requests with these, in order, before going back to `reply`."""
        self._script.extend(replies)

    def evict(self) -> None:
        """Empty the cache, as when a request is routed to another machine."""
        with self._lock:
            self._cache.clear()

    def transport(self, sdk: str | None = None) -> Any:
        """A transport for sync and async HTTP clients. Its waits advance `clock` and never sleep.

        Pass "anthropic", "openai" or "google-genai" if the SDKs use different HTTP libraries.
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

    def bedrock(self, **options: Any) -> Any:
        """A boto3 `bedrock-runtime` client that talks to this provider in process.

        It does not retry, because botocore would really sleep.
        """
        config = import_module("botocore.config").Config
        defaults = {
            "aws_access_key_id": "simulated",
            "aws_secret_access_key": "simulated",
            "region_name": "us-east-1",
            "endpoint_url": _BASE_URL,
        }
        # In the "auto" mode that a user's profile may set, botocore asks the metadata service.
        own = config(defaults_mode="standard", retries={"total_max_attempts": 1})
        own = own.merge(options.pop("config", None) or config())
        session = import_module("boto3").Session()
        client = session.client("bedrock-runtime", config=own, **defaults | options)
        # The public `before-send` event would answer too early for an instrumentor to see the call.
        client._endpoint.http_session = transports.BotocoreSession(self._answer, self.clock)
        return client

    def gemini(self, **options: Any) -> Any:
        """A `google.genai.Client` that talks to this provider in process, `aio` included."""
        sdk = "google-genai"
        transport = self.transport(sdk)
        http_options = {
            "base_url": _BASE_URL,
            "httpx_client": transports.http_client(sdk, transport, is_async=False),
            "httpx_async_client": transports.http_client(sdk, transport, is_async=True),
            **options.pop("http_options", {}),
        }
        defaults = {"api_key": "simulated", "vertexai": False, "http_options": http_options}
        return import_module("google.genai").Client(**defaults | options)

    def _client(self, sdk: str, name: str, base_url: str, options: Json) -> Any:
        http = transports.http_client(sdk, self.transport(sdk), is_async=name.startswith("Async"))
        defaults = {"api_key": "simulated", "base_url": base_url, "http_client": http}
        return getattr(import_module(sdk), name)(**defaults | options)

    def _answer(self, request: Request) -> Answer:
        api = self._route(request)
        if api is None:
            message = f"The simulated provider does not serve {request.method} {request.path}."
            return errors.anthropic(Failure(404, message))
        with self._lock:
            try:
                if isinstance(api, CachedContents):
                    return api.answer(request)
                plan = api.plan(request)
            except InvalidRequest as error:
                return api.error(error.failure)
            except (msgspec.DecodeError, AttributeError, KeyError, TypeError, ValueError) as error:
                return api.error(Failure(400, f"Malformed request: {error!r}"))
            call_id = api.id_prefix + next(self._ids)
            reply = self._next_reply(request.body, call_id)
            if isinstance(reply, Failure):
                return api.error(reply)
            call = self._run(api, call_id, request, plan, reply)
            response = api.respond(call)
        kind, chunks = _deliver(api, request, call, response)
        return Answer(200, {"content-type": kind, **api.headers(request, call)}, chunks)

    def _route(self, request: Request) -> Api | CachedContents | None:
        for api in self._apis:
            if match := re.search(f"{api.path}$", request.path):
                request.model_in_path = match.groupdict().get("model")
                return api if request.method == "POST" or isinstance(api, CachedContents) else None
        return None

    def _next_reply(self, body: Json, call_id: str) -> ScriptedReply | Failure:
        if self._script:
            reply = self._script.popleft()
        else:
            reply = self._reply(body) if self._reply else f"This is simulated reply {call_id}."
        return ScriptedReply(reply) if isinstance(reply, str) else reply

    def _run(
        self, api: Api, call_id: str, request: Request, plan: Plan, reply: ScriptedReply
    ) -> Call:
        now = self.clock.now()
        read = plan.served(self._cache.read(plan, now))
        ttft = self._base_ttft + (plan.tokens - read) * self._seconds_per_input_token
        self._cache.write(plan, now, readable_at=now + ttft * _OPENING_SHARE)
        call = Call(
            api=api.name,
            id=call_id,
            body=request.body,
            reply=reply,
            input_tokens=plan.tokens,
            cache_read=read,
            cache_creation=plan.written(read),
            cache_creation_long=plan.written(read, long_only=True),
            output_tokens=reply.tokens,
            ttft=ttft,
            duration=ttft + reply.tokens * self._seconds_per_output_token,
            model=request.model,
        )
        self.calls.append(call)
        return call


def _deliver(
    api: Api, request: Request, call: Call, response: Json
) -> tuple[str, list[tuple[float, bytes]]]:
    """The content type, and each chunk with the time that it is due."""
    if not api.streams(request):
        return JSON, [(call.duration, msgspec.json.encode(response))]
    opening, rest = api.stream(call, response)
    kind, chunks = api.frame(request, opening + rest)
    times = [call.ttft * _OPENING_SHARE] * len(opening) + [call.ttft] * (len(rest) - 1)
    times += [call.duration] * (len(chunks) - len(times))
    return kind, list(zip(times, chunks, strict=True))
