"""Chat streams carry no usage unless asked: we say so once, or under REQUEST_USAGE ask for it."""

import json
from dataclasses import replace

import pytest

from tests.calls import styles
from tests.calls.apis import (
    AZURE_CHAT,
    CHAT,
    CHAT_USAGE,
    DONE,
    MESSAGES,
    PIECES,
    RESPONSES,
    TOKENS,
    chunk,
)
from tests.calls.harness import Caller, describe, instrumented, tokens_of
from tests.calls.server import HANG, document, events
from tests.calls.styles import drain, entered, result, take

ASK = {"request_usage": True}
PLAIN = [
    chunk({"role": "assistant", "content": ""}),
    *(chunk({"content": piece}) for piece in PIECES),
    chunk({}, "stop"),
]


def provider(frame=lambda steps: steps):
    """Answers as OpenAI does: with a last, choiceless chunk of usage only when asked."""

    def answer(request):
        options = json.loads(request.body).get("stream_options") or {}
        usage = [chunk(usage=CHAT_USAGE)] if options.get("include_usage") else []
        return events(*frame([*PLAIN, *usage, DONE]))

    return answer


@pytest.fixture(params=[CHAT, AZURE_CHAT], ids=lambda api: api.name)
def api(request):
    return replace(request.param, stream_options={})


def our_log(caplog):
    return [r.getMessage() for r in caplog.records if r.name.startswith("otel_prefixcache")]


def test_by_default_nothing_is_added_and_one_line_says_how(caller, caplog):
    async def scenario(api, calls):
        return [await styles.stream(api, calls) for _ in range(3)]

    for span in caller.compare(scenario, provider(), calls=3).spans:
        assert tokens_of(span) == {}
        assert span.attributes["prefixcache.outcome"] == "unreported"
        assert span.attributes["prefixcache.ttft"] > 0
    [line] = our_log(caplog)
    assert "include_usage" in line
    assert "OTEL_PREFIXCACHE_REQUEST_USAGE" in line


def test_a_stream_left_before_its_usage_is_no_reason_for_that_line(caller, caplog):
    async def scenario(api, calls):
        async with entered(await result(calls.create(**CHAT.streamed_request))) as stream:
            return await take(stream, 2)

    caller.compare(scenario, events(*PLAIN, HANG))
    assert our_log(caplog) == []


def assert_asked_unseen(caller, style, answer):
    bare = caller.run(style, answer)
    sent = json.loads(caller.server.requests[0].body)
    with instrumented(**ASK) as recording:
        traced = caller.run(style, answer)

    assert not isinstance(bare, Exception)
    assert describe(traced) == describe(bare)
    options = (sent.get("stream_options") or {}) | {"include_usage": True}
    assert json.loads(caller.server.requests[0].body) == sent | {"stream_options": options}
    assert tokens_of(recording.span) == TOKENS


@pytest.mark.parametrize("style", styles.STREAMED)
def test_the_extra_chunk_is_hidden_in_every_style(caller, style, caplog):
    assert_asked_unseen(caller, style, provider())
    assert our_log(caplog) == []


@pytest.mark.parametrize(
    "frame",
    [
        lambda steps: [b"".join(steps)],
        lambda steps: [bytes([byte]) for byte in b"".join(steps)],
        lambda steps: [step.replace(b"\n", b"\r\n") for step in steps],
        lambda steps: [bytes([byte]) for byte in b"".join(steps).replace(b"\n", b"\r\n")],
        lambda steps: [chunk(prompt_filter_results=[]), *steps],
        lambda steps: [*steps[:-1], DONE.rstrip()],
    ],
    ids=["joined", "bytewise", "crlf", "crlf_bytewise", "choiceless_opener", "unterminated"],
)
@pytest.mark.parametrize("style", [styles.stream, styles.stream_text])
def test_only_that_chunk_is_hidden_however_the_stream_is_cut(caller, style, frame):
    assert_asked_unseen(caller, style, provider(frame))


def test_usage_that_rides_on_a_chunk_with_content_hides_nothing(caller):
    assert_asked_unseen(
        caller, styles.stream, events(*PLAIN[:-1], chunk({}, "stop", usage=CHAT_USAGE), DONE)
    )


@pytest.mark.parametrize("in_extra_body", [False, True])
def test_the_callers_other_stream_options_are_kept_and_not_mutated(caller, in_extra_body):
    options = {"stream_options": {"include_obfuscation": False}}

    async def scenario(api, calls):
        keywords = {"extra_body": options} if in_extra_body else options
        return await drain(await result(calls.create(**api.streamed_request, **keywords)))

    assert_asked_unseen(caller, scenario, provider())
    assert options == {"stream_options": {"include_obfuscation": False}}


@pytest.mark.parametrize("in_extra_body", [False, True])
def test_a_caller_who_asked_for_usage_still_gets_it(caller, in_extra_body):
    async def scenario(api, calls):
        keywords = {"extra_body": CHAT.stream_options} if in_extra_body else CHAT.stream_options
        return await drain(await result(calls.create(**api.streamed_request, **keywords)))

    recording = caller.compare(scenario, provider(), settings=ASK)
    assert recording.outcome[-1].usage.prompt_tokens == TOKENS["input"]


def test_the_chunk_is_hidden_after_a_retry_too(caller):
    with instrumented(**ASK) as recording:
        *_, chunks = caller.run(styles.stream, document({}, 429), provider(), max_retries=1)
    assert all(each.choices for each in chunks)
    assert tokens_of(recording.span) == TOKENS


@pytest.mark.parametrize(
    ("other", "style"),
    [(CHAT, styles.create), (MESSAGES, styles.stream), (RESPONSES, styles.stream)],
)
def test_other_requests_are_not_changed(server, other, style):
    assert tokens_of(Caller(other, server, False).compare(style, settings=ASK).span) == TOKENS


def test_the_environment_turns_it_on(caller, monkeypatch):
    monkeypatch.setenv("OTEL_PREFIXCACHE_REQUEST_USAGE", "true")
    with instrumented() as recording:
        caller.run(styles.stream, provider())
    assert tokens_of(recording.span) == TOKENS
