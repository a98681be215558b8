"""Turning the instrumentation on and off, and what it does to the caller's trace context."""

import asyncio
import logging
import sys

import pytest
from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation

from otel_prefixcache import PrefixCacheInstrumentor
from tests.calls import styles
from tests.calls.apis import CHAT, MESSAGES, TOKENS
from tests.calls.harness import instrumented, sdk_members, tokens_of
from tests.calls.server import HANG, document, events
from tests.calls.styles import drain, entered, result, take
from tests.support.otlp import OtlpReceiver
from tests.support.programs import LAUNCHER, child_env, pointed_at, run


def test_a_client_made_before_during_and_after(caller):
    async def scenario(api, calls):
        raw = calls.with_raw_response  # binds its methods now
        await styles.stream(api, calls)
        with instrumented() as recording:
            await styles.stream(api, calls)
            await result(raw.create(**api.request))
            copy = api.resource(calls._client.with_options(timeout=5))
            await styles.create(api, copy)
        await styles.stream(api, calls)
        await styles.create(api, copy)
        return recording

    recording = caller.run(scenario)
    assert recording.started == 3
    assert [tokens_of(span) for span in recording.spans] == [TOKENS] * 3


def test_uninstrument_restores_the_sdks():
    before = sdk_members()
    with instrumented():
        assert sdk_members() != before
    assert sdk_members() == before


def test_instrumenting_again_starts_afresh(caller):
    for _ in range(3):
        assert caller.compare(styles.stream).span.attributes["prefixcache.turn"] == 1


def test_instrumenting_twice_gives_one_span(server):
    server.script(CHAT.answer)
    with instrumented() as recording, CHAT.client(server.url) as client:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(logging.getLogger("opentelemetry"), "propagate", False)  # it warns
            PrefixCacheInstrumentor().instrument(tracer_provider=recording.tracer_provider)
        client.chat.completions.create(**CHAT.request)
    assert tokens_of(recording.span) == TOKENS


def test_a_stream_in_flight_outlives_uninstrument(caller):
    async def scenario(api, calls):
        with instrumented() as recording:
            stream = await result(calls.create(**api.streamed_request))
        return recording, await drain(stream)

    recording, received = caller.run(scenario)
    assert received == caller.run(styles.stream)[-1]
    assert tokens_of(recording.span) == TOKENS


def test_suppressed_instrumentation_is_respected(caller):
    async def scenario(api, calls):
        with suppress_instrumentation():
            return await styles.stream(api, calls)

    caller.compare(scenario, calls=0)


@pytest.mark.parametrize("ending", ["read", "left_open", "failed"])
def test_the_callers_context_is_never_changed(caller, api, ending):
    answer = {
        "read": api.answer,
        "left_open": events(*api.opening, *api.tokens, HANG),
        "failed": document({}, 400),
    }[ending]

    async def scenario(api, calls):
        with recording.tracer_provider.get_tracer("app").start_as_current_span("task") as parent:
            seen = [context.get_current()]
            if ending == "failed":
                with pytest.raises(Exception, match="400"):
                    await styles.create(api, calls)
            else:
                async with entered(await result(calls.create(**api.streamed_request))) as stream:
                    seen.append(context.get_current())
                    await take(stream, 2)
                    seen.append(context.get_current())
                    if ending == "read":
                        await drain(stream)
            seen.append(context.get_current())
        return parent, seen

    with instrumented() as recording:
        parent, seen = caller.run(scenario, answer)
    assert all(current == seen[0] for current in seen)
    assert recording.span.parent.span_id == parent.get_span_context().span_id
    assert not trace.get_current_span().get_span_context().is_valid


def test_interleaved_streams_are_siblings(caller):
    async def scenario(api, calls):
        first = await result(calls.create(**api.streamed_request))
        await take(first, 1)
        second = await result(calls.create(**api.streamed_request))
        return await drain(second), await drain(first)

    spans = caller.compare(scenario, calls=2).spans
    assert [(span.parent, tokens_of(span)) for span in spans] == [(None, TOKENS)] * 2


def test_a_stream_read_in_another_task_or_thread(caller):
    async def scenario(api, calls):
        stream = await result(calls.create(**api.streamed_request))
        if caller.asynchronous:
            return await asyncio.create_task(drain(stream))
        return await asyncio.get_running_loop().run_in_executor(None, list, stream)

    assert tokens_of(caller.compare(scenario).span) == TOKENS


def test_a_call_made_while_another_is_being_built(server):
    """A generator of messages may itself ask a model, say for a summary."""
    server.script(
        lambda request: (MESSAGES if "messages" in request.path else CHAT).answer(request)
    )
    with (
        instrumented() as recording,
        MESSAGES.client(server.url) as outer,
        CHAT.client(server.url) as inner,
    ):

        def messages():
            inner.chat.completions.create(**CHAT.request)
            inner.moderations.create(input="text")
            yield from MESSAGES.request["messages"]

        outer.messages.create(**MESSAGES.request | {"messages": messages()})
    assert [(s.attributes["gen_ai.request.model"], tokens_of(s)) for s in recording.spans] == [
        (CHAT.request["model"], TOKENS),
        (MESSAGES.request["model"], TOKENS),
    ]


OPEN_AT_EXIT = """
import openai
stream = openai.OpenAI().chat.completions.create(model="gpt-5.6", stream=True, messages=[])
next(stream)
"""


def test_a_stream_still_open_at_exit_is_exported(server):
    server.script(events(*CHAT.opening, *CHAT.tokens, HANG))
    with OtlpReceiver() as otlp:
        env = child_env(**pointed_at(server.url), **otlp.env)
        done = run(LAUNCHER, sys.executable, "-c", OPEN_AT_EXIT, env=env)
    assert done.stderr == ""
    assert [span.name for span in otlp.spans()] == ["chat gpt-5.6"]
