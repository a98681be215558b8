"""Makes one timed call through a real SDK, on a transport that never leaves the process."""

import asyncio
from collections import Counter, deque
from functools import wraps
from importlib import import_module
from inspect import iscoroutinefunction
from operator import attrgetter
from time import process_time
from typing import NamedTuple

import anthropic
import httpx2
import openai

_CREATE = {
    "messages": attrgetter("messages.create"),
    "chat": attrgetter("chat.completions.create"),
    "responses": attrgetter("responses.create"),
}
_CONVERTERS = {
    "anthropic._base_client": ("prepare_request_data", "async_prepare_request_data"),
    "openai.resources.chat.completions.completions": ("maybe_transform", "async_maybe_transform"),
    "openai.resources.responses.responses": ("maybe_transform", "async_maybe_transform"),
}


class Timing(NamedTuple):
    """Seconds of the process's CPU, on any thread.

    Two steps of the SDK's own are timed beneath the instrumentor, so that they can be left out of
    a difference. They are the same work in both calls, and their jitter on a large request is many
    times what is being measured.
    """

    total: float
    converting: float  # the SDK's walk over the arguments
    before_send: float  # less that walk, and less encoding the request


class Provider(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Answers with `chunks`. Make it before instrumenting, so that its timers lie innermost."""

    def __init__(self):
        self.chunks = []
        self.request_size = 0
        self.reached = 0.0
        self.spent = Counter()
        for name, functions in _CONVERTERS.items():
            for function in functions:
                self._time(import_module(name), function, "converting")
        for sdk in (anthropic, openai):
            self._time(sdk._base_client.BaseClient, "_build_request", "encoding")

    def handle_request(self, request):
        self.reached = process_time()
        self.request_size = len(request.content)
        kind = "text/event-stream" if len(self.chunks) > 1 else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, stream=_Body(self.chunks))

    async def handle_async_request(self, request):
        return self.handle_request(request)

    def _time(self, owner, name, step):
        function = getattr(owner, name)

        def timed(*args, **kwargs):
            start = process_time()
            result = function(*args, **kwargs)
            self.spent[step] += process_time() - start
            return result

        async def timed_async(*args, **kwargs):
            start = process_time()
            result = await function(*args, **kwargs)
            self.spent[step] += process_time() - start
            return result

        chosen = timed_async if iscoroutinefunction(function) else timed
        setattr(owner, name, wraps(function)(chosen))


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        return iter(self._chunks)

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


class Caller:
    def __init__(self, cell, provider, runner, anthropic_tracing):
        self._cell, self._provider, self._runner = cell, provider, runner
        http = httpx2.AsyncClient if cell.asynchronous else httpx2.Client
        options = {
            "api_key": "unused",
            "base_url": "http://127.0.0.1:9",
            "http_client": http(transport=provider, trust_env=False),
            "timeout": 60,
            "max_retries": 0,
        }
        if cell.api == "messages":
            kind = anthropic.AsyncAnthropic if cell.asynchronous else anthropic.Anthropic
            self._client = kind(open_telemetry=anthropic_tracing, **options)
        else:
            self._client = (openai.AsyncOpenAI if cell.asynchronous else openai.OpenAI)(**options)

    def call(self, arguments):
        spent = self._provider.spent = Counter(converting=0.0, encoding=0.0)
        if self._cell.asynchronous:
            start, end = self._runner.run(self._call_async(arguments))
        else:
            start, end = self._call(arguments)
        before_send = self._provider.reached - start - spent.total()
        return Timing(end - start, spent["converting"], before_send)

    def _call(self, arguments):
        start = process_time()
        reply = _CREATE[self._cell.api](self._client)(**arguments)
        if self._cell.streamed:
            deque(reply, maxlen=0)
        del reply  # freeing what was kept is part of the cost
        return start, process_time()

    async def _call_async(self, arguments):
        start = process_time()
        reply = await _CREATE[self._cell.api](self._client)(**arguments)
        if self._cell.streamed:
            async for _ in reply:
                pass
        del reply
        # So is what the call left for the loop, such as closing its generators.
        await asyncio.sleep(0)
        return start, process_time()
