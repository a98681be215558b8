"""Every way to make a call and read its reply, each written once for sync and async clients."""

import inspect

import pydantic


async def result(value):
    return await value if inspect.isawaitable(value) else value


async def drain(items):
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def take(items, count):
    """The first items, leaving the loop by `break`."""
    taken = []
    if hasattr(items, "__aiter__"):
        async for item in items:
            taken.append(item)
            if len(taken) == count:
                break
    else:
        for item in items:
            taken.append(item)
            if len(taken) == count:
                break
    return taken


class entered:
    """`async with` for either kind of context manager."""

    def __init__(self, manager):
        asynchronous = hasattr(manager, "__aenter__")
        self.enter = manager.__aenter__ if asynchronous else manager.__enter__
        self.exit = manager.__aexit__ if asynchronous else manager.__exit__

    async def __aenter__(self):
        return await result(self.enter())

    async def __aexit__(self, *exception):
        return await result(self.exit(*exception))


class City(pydantic.BaseModel):
    answer: str


async def create(api, calls):
    return await result(calls.create(**api.request))


async def parse(api, calls):
    return await result(calls.parse(**api.request, **{api.schema_option: City}))


async def raw_response(api, calls):
    raw = await result(calls.with_raw_response.create(**api.request))
    return type(raw), raw.status_code, raw.headers["content-type"], await result(raw.parse())


async def raw_response_never_parsed(api, calls):
    return (await result(calls.with_raw_response.create(**api.request))).http_response.content


async def lazy_parse(api, calls):
    async with entered(calls.with_streaming_response.create(**api.request)) as response:
        return type(response), await result(response.parse())


async def lazy_read(api, calls):
    async with entered(calls.with_streaming_response.create(**api.request)) as response:
        return await result(response.read()), await result(response.json())


async def lazy_lines(api, calls):
    async with entered(calls.with_streaming_response.create(**api.request)) as response:
        return await drain(response.iter_lines())


async def stream(api, calls):
    events = await result(calls.create(**api.streamed_request))
    return type(events), type(events.response), await drain(events)


async def stream_in_block(api, calls):
    opened = await result(calls.create(**api.streamed_request))
    async with entered(opened) as events:
        return events is opened, await drain(events)


async def stream_by_next(api, calls):
    events = await result(calls.create(**api.streamed_request))
    first = await anext(events) if hasattr(events, "__anext__") else next(events)
    return first, await drain(events)


async def stream_helper(api, calls):
    async with entered(calls.stream(**api.request, **api.stream_options)) as events:
        return type(events), await drain(events)


async def stream_helper_final(api, calls):
    async with entered(calls.stream(**api.request, **api.stream_options)) as events:
        [final] = [name for name in dir(events) if name in FINAL_GETTERS]
        return await result(getattr(events, final)())


async def raw_stream(api, calls):
    raw = await result(calls.with_raw_response.create(**api.streamed_request))
    return type(raw), raw.headers["content-type"], await drain(await result(raw.parse()))


async def lazy_stream(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return await drain(await result(response.parse()))


async def stream_lines(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return await drain(response.iter_lines())


async def stream_text(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return "".join(await drain(response.iter_text()))


async def stream_bytes(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return await drain(response.iter_bytes(7))


async def stream_read(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return await result(response.read()), await result(response.text())


FINAL_GETTERS = {"get_final_message", "get_final_completion", "get_final_response"}
WHOLE = [create, parse, raw_response, raw_response_never_parsed, lazy_parse, lazy_read, lazy_lines]
EVENTS = [
    stream,
    stream_in_block,
    stream_by_next,
    stream_helper,
    stream_helper_final,
    raw_stream,
    lazy_stream,
]
STREAMED = [*EVENTS, stream_lines, stream_text, stream_bytes, stream_read]
