"""However a call ends, its span ends once, and the caller gets the SDK's own exception."""

import asyncio
import gc
import socket
import weakref

import anthropic
import openai
import pytest
from opentelemetry.trace import StatusCode

from tests.calls import styles
from tests.calls.apis import TOKENS
from tests.calls.harness import instrumented, tokens_of
from tests.calls.server import DROP, HANG, Answer, document, events
from tests.calls.styles import drain, entered, result, take

SDK_ERRORS = (anthropic.APIError, openai.APIError)
OPENINGS = [styles.create, styles.lazy_parse, styles.stream, styles.stream_helper]
REFUSAL = {"type": "error", "error": {"type": "some_error", "message": "Which city? is refused"}}


def assert_failed(recording, kind=None):
    span = recording.span
    assert span.status.status_code is StatusCode.ERROR
    assert span.attributes["error.type"].endswith(kind.__name__ if kind else "")
    assert "prefixcache.hash.system" in span.attributes
    assert "prefixcache.turn" not in span.attributes
    assert "Which city" not in span.to_json()  # providers quote the prompt in their errors
    assert recording.total("prefixcache.errors") == 0


def assert_abandoned(recording):
    """Leaving a stream is the caller's right: it is no error, and no token count is made up."""
    assert "error.type" not in recording.span.attributes
    assert "prefixcache.hash.system" in recording.span.attributes
    found = tokens_of(recording.span)
    assert found.pop("output", None) in (None, 1)
    assert found.items() <= TOKENS.items()
    assert recording.total("prefixcache.errors") == 0


@pytest.mark.parametrize("style", OPENINGS)
def test_an_error_status(caller, style):
    recording = caller.compare(style, document(REFUSAL, 400), raises=SDK_ERRORS)
    assert_failed(recording, type(recording.outcome))
    assert tokens_of(recording.span) == {}


@pytest.mark.parametrize("style", OPENINGS)
def test_retries_that_succeed_are_one_call(caller, api, style):
    answers = document(REFUSAL, 429), document(REFUSAL, 500), api.answer
    span = caller.compare(style, *answers, max_retries=2).span
    assert span.attributes["http.request.resend_count"] == 2
    assert "error.type" not in span.attributes
    assert tokens_of(span) == TOKENS


def test_retries_that_run_out(caller):
    recording = caller.compare(
        styles.create, document(REFUSAL, 503), max_retries=2, raises=SDK_ERRORS
    )
    assert_failed(recording, type(recording.outcome))
    assert recording.span.attributes["http.request.resend_count"] == 2


def test_a_refused_connection(caller):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        recording = caller.compare(styles.create, url=url, raises=SDK_ERRORS)
    assert_failed(recording, type(recording.outcome))


@pytest.mark.parametrize("ending", [DROP, HANG], ids=["dropped", "timed_out"])
def test_no_headers_come(caller, ending):
    timeout = 0.05 if ending is HANG else 10
    recording = caller.compare(
        styles.stream, Answer([ending], status=None), timeout=timeout, raises=SDK_ERRORS
    )
    assert_failed(recording, type(recording.outcome))


@pytest.mark.parametrize("style", [styles.create, styles.lazy_parse, styles.lazy_lines])
def test_a_connection_dropped_in_a_whole_reply(caller, style):
    assert_failed(caller.compare(style, Answer([b'{"id": "rep', DROP]), raises=Exception))


@pytest.mark.parametrize("style", styles.STREAMED)
def test_a_connection_dropped_mid_stream(caller, api, style):
    answer = events(*api.opening, api.tokens[0], api.tokens[1][:30], DROP)
    assert_failed(caller.compare(style, answer, raises=Exception))


def test_a_timeout_mid_stream(caller, api):
    answer = events(*api.opening, api.tokens[0], HANG)
    recording = caller.compare(styles.stream, answer, timeout=0.2, raises=Exception)
    assert_failed(recording)
    assert "Timeout" in recording.span.attributes["error.type"]


@pytest.mark.parametrize("style", [*styles.EVENTS, styles.stream_lines])
def test_an_error_event_mid_stream(caller, api, style):
    """Some SDKs raise on the event and some hand it on. Either way the call failed."""

    async def scenario(api, calls):
        try:
            return await style(api, calls)
        except (*SDK_ERRORS, RuntimeError) as error:
            return [error]

    assert_failed(caller.compare(scenario, events(*api.opening, api.tokens[0], api.error_event)))


def test_a_request_that_cannot_be_serialised(caller, server):
    async def scenario(api, calls):
        return await result(calls.create(**api.request, extra_body={"bad": object()}))

    assert "error.type" in caller.compare(scenario, raises=TypeError).span.attributes
    assert server.requests == []


def test_a_failed_call_does_not_advance_its_session(caller, api):
    async def scenario(api, calls):
        turn = [{"role": "assistant", "content": "Bern."}, {"role": "user", "content": "Sure?"}]
        later = api.request | {api.history: [*api.request[api.history], *turn]}
        await result(calls.create(**api.request))
        with pytest.raises(SDK_ERRORS):
            await result(calls.create(**later))
        await result(calls.create(**later))

    spans = caller.compare(scenario, api.answer, document(REFUSAL, 400), api.answer, calls=3).spans
    assert [span.attributes.get("prefixcache.turn") for span in spans] == [1, None, 2]


async def settle():
    """Let the event loop and the garbage collector finish off what was dropped."""
    for generation in (0, 1):
        for _ in range(50):
            await asyncio.sleep(0)
        gc.collect(generation)


async def break_in_block(api, calls):
    async with entered(await result(calls.create(**api.streamed_request))) as stream:
        return await take(stream, 2)


async def break_then_close(api, calls):
    stream = await result(calls.create(**api.streamed_request))
    taken = await take(stream, 2)
    await result(stream.close())
    await result(stream.close())
    return taken


async def break_in_helper(api, calls):
    async with entered(calls.stream(**api.request)) as stream:
        return await take(stream, 2)


async def break_in_lines(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return await take(response.iter_lines(), 4)


async def break_and_drop(api, calls):
    taken = await take(await result(calls.create(**api.streamed_request)), 2)
    await settle()
    return taken


async def close_unread(api, calls):
    await result((await result(calls.create(**api.streamed_request))).close())


async def leave_block_unread(api, calls):
    async with entered(calls.with_streaming_response.create(**api.streamed_request)) as response:
        return response.status_code


async def leave_whole_reply_unread(api, calls):
    async with entered(calls.with_streaming_response.create(**api.request)) as response:
        return response.status_code


async def drop_unread(api, calls):
    await result(calls.create(**api.streamed_request))
    await settle()


@pytest.fixture
def no_automatic_collection():
    gc.disable()  # so that what a scenario drops is still young when it collects
    yield
    gc.enable()


@pytest.mark.usefixtures("no_automatic_collection")
@pytest.mark.parametrize(
    "scenario",
    [
        break_in_block,
        break_then_close,
        break_in_helper,
        break_in_lines,
        break_and_drop,
        close_unread,
        leave_block_unread,
        leave_whole_reply_unread,
        drop_unread,
    ],
)
def test_a_stream_that_is_left(caller, api, scenario):
    assert_abandoned(caller.compare(scenario, events(*api.opening, *api.tokens, HANG)))


def test_a_break_on_the_last_event_keeps_the_usage(caller, api):
    async def scenario(api, calls):
        count = len([step for step in api.stream if b"ping" not in step and b"[DONE]" not in step])
        async with entered(await result(calls.create(**api.streamed_request))) as stream:
            return await take(stream, count)

    assert tokens_of(caller.compare(scenario, events(*api.stream, HANG)).span) == TOKENS


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_the_callers_own_exception_in_the_loop(caller, api, kind):
    async def scenario(api, calls):
        async with entered(await result(calls.create(**api.streamed_request))) as stream:
            await take(stream, 2)
            raise kind("the caller's")

    answer = events(*api.opening, *api.tokens, HANG)
    assert_abandoned(caller.compare(scenario, answer, raises=kind))


@pytest.mark.parametrize("asynchronous", [True])
@pytest.mark.parametrize("started", [False, True], ids=["before_headers", "mid_stream"])
@pytest.mark.parametrize("style", [styles.create, *styles.STREAMED])
def test_cancellation(caller, api, server, style, started):
    async def scenario(api, calls):
        task = asyncio.create_task(style(api, calls))
        await asyncio.to_thread(server.hanging.wait, 10)
        await asyncio.sleep(0.01)
        task.cancel()
        await task

    answer = events(*api.opening, api.tokens[0], HANG) if started else Answer([HANG], status=None)
    recording = caller.compare(scenario, answer, raises=asyncio.CancelledError)
    assert recording.span.attributes["error.type"].endswith("CancelledError")
    assert "prefixcache.hash.system" in recording.span.attributes


@pytest.mark.usefixtures("no_automatic_collection")
@pytest.mark.parametrize("ending", ["read", "closed", "dropped"])
def test_a_response_is_freed_as_promptly_as_without_us(caller, ending):
    async def scenario(api, calls):
        stream = await result(calls.create(**api.streamed_request))
        response = weakref.ref(stream.response)
        if ending == "read":
            await drain(stream)
        elif ending == "closed":
            await result(stream.close())
        del stream
        await asyncio.sleep(0.01)
        return response() is None

    bare = caller.run(scenario)
    with instrumented():
        assert caller.run(scenario) is bare
        gc.collect(1)
