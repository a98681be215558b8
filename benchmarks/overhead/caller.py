"""Makes one timed call through a real client library, to a provider in the same process."""

import asyncio
from collections import Counter, deque
from functools import wraps
from inspect import iscoroutinefunction
from time import process_time
from typing import NamedTuple


class Timing(NamedTuple):
    """Seconds of the process's CPU, on any thread.

    Some steps of the library's own are timed beneath the instrumentor, so that they can be left
    out of a difference. They are the same work in both calls, and their jitter on a large request
    is many times what is being measured.
    """

    total: float
    converting: float  # the library's conversion of the arguments and, in some, of the reply
    before_send: float  # less that, and less encoding the request


class Provider:
    """Answers with `chunks`. Make it before instrumenting, so that its timers lie innermost."""

    def __init__(self, steps):
        self.chunks = []
        self.request_size = 0
        self.reached = 0.0
        self.spent = Counter()
        for step, functions in steps.items():
            for owner, name in functions:
                self._time(owner, name, step)

    def receive(self, body):
        self.reached = process_time()
        self.request_size = len(body)

    def transport(self, httpx):
        """For httpx or httpx2, sync or async."""

        class Body(_Chunks, httpx.SyncByteStream, httpx.AsyncByteStream):
            pass

        def respond(request):
            self.receive(request.content)
            kind = "text/event-stream" if len(self.chunks) > 1 else "application/json"
            return httpx.Response(200, headers={"content-type": kind}, stream=Body(self.chunks))

        return httpx.MockTransport(respond)

    def _time(self, owner, name, step):
        function = getattr(owner, name)

        def timed(*args, **kwargs):
            before, start = self.spent[step], process_time()
            result = function(*args, **kwargs)
            self.spent[step] = before + process_time() - start  # steps may lie within each other
            return result

        async def timed_async(*args, **kwargs):
            start = process_time()
            result = await function(*args, **kwargs)
            self.spent[step] += process_time() - start
            return result

        chosen = timed_async if iscoroutinefunction(function) else timed
        setattr(owner, name, wraps(function)(chosen))


class _Chunks:
    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        return iter(self._chunks)

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


class Caller:
    def __init__(self, cell, provider, runner, create):
        self._cell, self._provider, self._runner, self._create = cell, provider, runner, create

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
        reply = self._create(arguments)
        if self._cell.streamed:
            deque(reply, maxlen=0)
        del reply  # freeing what was kept is part of the cost
        return start, process_time()

    async def _call_async(self, arguments):
        start = process_time()
        reply = await self._create(arguments)
        if self._cell.streamed:
            async for _ in reply:
                pass
        del reply
        # So is what the call left for the loop, such as closing its generators.
        await asyncio.sleep(0)
        return start, process_time()
