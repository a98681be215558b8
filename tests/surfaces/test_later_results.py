"""Background responses, compaction, batches and the providers' own diagnostics."""

import asyncio

import anthropic
import httpx2
import openai
import pytest
from msgspec import msgpack
from opentelemetry.instrumentation.utils import suppress_instrumentation

from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.settings import Settings
from tests.calls.harness import instrumented, observing
from tests.support.providers import LOOPBACK, answering
from tests.surfaces.replies import (
    ASK,
    CLAUDE,
    in_pieces,
    lines,
    message,
    message_events,
    response,
    response_events,
    sse,
    tokens,
)

QUEUED = response(status="queued", background=True)
DONE = response(background=True)


def test_a_polled_background_response_is_one_span(telemetry):
    client = answering(openai.OpenAI, QUEUED, QUEUED, DONE, DONE)
    client.responses.create(model="gpt-4o", input="Hello", background=True)
    statuses = [client.responses.retrieve("resp_1").status for _ in range(3)]
    assert statuses == ["queued", "completed", "completed"]
    (turn,) = telemetry.turns
    assert (tokens(turn), turn["turn"]) == ((3000, 2048, 9), 1)
    assert "hash.tail" in turn
    assert "ttft" not in turn


def test_a_resumed_background_stream_is_one_span(telemetry):
    events = response_events(DONE)
    client = answering(openai.OpenAI, sse(events[:2]), sse(events[2:]), DONE)
    list(client.responses.create(model="gpt-4o", input="Hello", background=True, stream=True))
    list(client.responses.retrieve("resp_1", stream=True, starting_after=1))
    client.responses.retrieve("resp_1")
    (turn,) = telemetry.turns
    assert tokens(turn) == (3000, 2048, 9)
    assert "ttft" in turn


def test_a_background_stream_read_to_its_end_is_not_counted_again(telemetry):
    client = answering(openai.OpenAI, sse(response_events(DONE)), DONE)
    list(client.responses.create(model="gpt-4o", input="Hello", background=True, stream=True))
    client.responses.retrieve("resp_1")
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2048, 9)]


def test_a_background_response_sent_by_another_process_is_counted_once(telemetry):
    client = answering(openai.OpenAI, DONE, DONE, response("resp_2"))
    for response_id in ("resp_1", "resp_1", "resp_2"):
        client.responses.retrieve(response_id)
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2048, 9)]


def test_a_retrieved_response_that_another_span_records_has_one_count(telemetry):
    tracer = telemetry.tracer_provider.get_tracer("framework")
    with tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat"}):
        answering(openai.OpenAI, DONE).responses.retrieve("resp_1")
    (turn,) = telemetry.turns
    assert tokens(turn) == (3000, 2048, 9)
    assert "gen_ai.usage.input_tokens" not in turn


def test_a_cancelled_or_forgotten_background_response_still_ends(telemetry):
    cancelled = response(status="cancelled", background=True)
    client = answering(openai.OpenAI, QUEUED, QUEUED | {"id": "resp_2"}, cancelled)
    for _ in range(2):
        client.responses.create(model="gpt-4o", input="Hello", background=True)
    client.responses.cancel("resp_1")
    assert len(telemetry.turns) == 1
    telemetry.uninstrument()
    assert [turn["outcome"] for turn in telemetry.turns] == ["unreported"] * 2


def test_compact_and_the_turn_after_it(telemetry):
    item = {"type": "compaction", "id": "cmp_0123456789abcdef", "encrypted_content": "opaque"}
    compacted = response("resp_2", read=2944, object="response.compaction", output=[item])
    client = answering(openai.OpenAI, response(read=0), compacted, response("resp_3", read=0))
    history = [{"role": "user", "content": "Plan the move"}]
    client.responses.create(model="gpt-4o", input=history)
    history += [{"role": "assistant", "content": "Done"}, {"role": "user", "content": "Next"}]
    client.responses.compact(model="gpt-4o", input=history)
    client.responses.create(model="gpt-4o", input=[history[0], item, history[2]])
    _, compact, after = telemetry.turns
    assert (tokens(compact), compact["outcome"]) == ((3000, 2944, 9), "hit")
    assert (after["turn"], after["miss.cause"]) == (3, "compaction")


ANTHROPIC_RESULTS = lines(
    {"custom_id": "a", "result": {"type": "succeeded", "message": message()}},
    {"custom_id": "b", "result": {"type": "expired"}},
    {"custom_id": "c", "result": {"type": "succeeded", "message": message(read=0)}},
)
BATCH = {"id": "b1", "results_url": f"{LOOPBACK}/v1/messages/batches/b1/results"}


def assert_batch(telemetry, expected, usd):
    """`expected` has each span's count of results and its tokens."""
    assert [(turn["batch.results"], *tokens(turn)) for turn in telemetry.turns] == expected
    assert telemetry.total("prefixcache.turns") == sum(count for count, *_ in expected)
    assert sum(turn["cost.usd"] for turn in telemetry.turns) == pytest.approx(usd)
    assert all(turn["batch"] is True and "ttft" not in turn for turn in telemetry.turns)
    assert telemetry.total("prefixcache.cost.usd", {"prefixcache.batch": True}) == pytest.approx(
        usd
    )
    assert not telemetry.points("prefixcache.duration")


def test_anthropic_results_read_in_part_and_then_twice(telemetry):
    replies = [r for _ in range(3) for r in (BATCH, in_pieces(ANTHROPIC_RESULTS, "text/plain"))]
    batches = answering(anthropic.Anthropic, *replies).messages.batches
    partly = batches.results("b1")
    next(partly)
    partly.close()
    assert [len(list(batches.results("b1"))) for _ in range(2)] == [3, 3]
    # Half of: 40 plain at $3, 4,000 read at $0.30, 1,000 written at $3.75, 14 out at $15.
    assert_batch(telemetry, [(1, 4520, 4000, 7), (1, 520, 0, 7)], 0.00264)


def test_results_that_are_read_under_suppression_are_not_counted(telemetry):
    replies = BATCH, in_pieces(ANTHROPIC_RESULTS, "text/plain")
    batches = answering(anthropic.Anthropic, *replies).messages.batches
    with suppress_instrumentation():
        assert len(list(batches.results("b1"))) == 3
    assert not telemetry.turns


def test_anthropic_results_async(telemetry):
    results = in_pieces(ANTHROPIC_RESULTS.rstrip(), "text/plain")
    client = answering(anthropic.AsyncAnthropic, BATCH, results)

    async def read():
        return [line async for line in await client.beta.messages.batches.results("b1")]

    assert len(asyncio.run(read())) == 3
    assert_batch(telemetry, [(2, 5040, 4000, 14)], 0.00264)


def test_a_large_file_is_one_span_for_each_model_and_is_observed_whole(telemetry):
    models = [CLAUDE, "claude-sonnet-4-5", "house-model"]
    results = [{"type": "succeeded", "message": message(model=model)} for model in models] * 1000
    content = lines(*({"custom_id": "a", "result": result} for result in results))
    client = answering(openai.OpenAI, httpx2.Response(200, content=content))
    with observing() as seen:
        client.files.content("file-1")
    assert [
        (t["gen_ai.request.model"], t["batch.results"], tokens(t)) for t in telemetry.turns
    ] == [(model, 1000, (4_520_000, 4_000_000, 7000)) for model in models]
    # Half of: 20 plain at $3, 4,000 read at $0.30, 500 written at $3.75, 7 out at $15.
    usd = pytest.approx(1000 * 0.00162)
    assert [turn.get("cost.usd") for turn in telemetry.turns] == [usd, usd, None]
    assert telemetry.total("prefixcache.turns") == 3000
    assert telemetry.total("prefixcache.tokens") == 3000 * 4527
    analysis = Analysis(Settings())
    for each in seen:  # as `run` gets them
        analysis.take(msgpack.decode(msgpack.encode(Event.of(each)), type=Event))
    observed = [(t.model, t.calls, t.cost and t.cost.usd) for t in analysis.finish().calls]
    assert observed == list(zip(models, [1000] * 3, [usd, usd, None], strict=True))


def test_a_damaged_first_result_costs_only_itself():
    content = ANTHROPIC_RESULTS[:40] + b"\n" + ANTHROPIC_RESULTS
    with instrumented(strict=False) as recording:
        answering(openai.OpenAI, httpx2.Response(200, content=content)).files.content("file-1")
    assert recording.span.attributes["prefixcache.batch.results"] == 2
    assert recording.total("prefixcache.errors") == 1


def test_an_openai_output_file(telemetry):
    usage = {"prompt_tokens": 2000, "completion_tokens": 5}
    completion = {"object": "chat.completion", "model": "gpt-4o", "choices": []}
    completion["usage"] = usage | {"prompt_tokens_details": {"cached_tokens": 0}}
    output = lines(
        {"id": "1", "custom_id": "a", "response": {"status_code": 200, "body": completion}},
        {"id": "2", "custom_id": "b", "response": None, "error": {"code": "batch_expired"}},
        {"id": "3", "custom_id": "c", "response": {"status_code": 200, "body": response(read=0)}},
    )
    client = answering(
        openai.OpenAI, *(in_pieces(output, "application/octet-stream") for _ in range(2))
    )
    with client.files.with_streaming_response.content("file-1") as streamed:
        assert len(list(streamed.iter_lines())) == 3
    assert client.files.content("file-1").content == output
    # Half of: 5,000 plain at $2.50 and 14 out at $10.
    assert_batch(telemetry, [(2, 5000, 0, 14)], 0.00632)


@pytest.mark.parametrize(
    "content",
    [b"", b"\x89PNG" * 5000, b"a,b\n1,2\n", lines({"custom_id": "a", "body": {"model": "m"}})],
    ids=["empty", "image", "csv", "batch input"],
)
def test_other_files_are_left_alone(telemetry, content):
    client = answering(openai.OpenAI, in_pieces(content, "application/octet-stream"))
    assert client.files.content("file-1").content == content
    assert (telemetry.turns, telemetry.total("prefixcache.errors")) == ([], 0)


@pytest.mark.parametrize("stream", [False, True])
def test_the_providers_own_diagnostics_are_recorded(telemetry, stream):
    reason = {"type": "system_changed", "cache_missed_input_tokens": 4100}
    claude = message(diagnostics={"cache_miss_reason": reason})
    said = {"type": "cache_miss", "reason": "tools_changed", "cache_missed_tokens": 2900}
    gpt = response(prompt_cache_diagnostics=said)
    if stream:
        claude, gpt = sse(message_events(claude)), sse(response_events(gpt))
    client = answering(anthropic.Anthropic, claude)
    list(client.messages.create(model=CLAUDE, stream=stream, **ASK))
    list(
        answering(openai.OpenAI, gpt).responses.create(
            model="gpt-5.6", input="Hello", stream=stream
        )
    )
    assert [(t["provider.miss_reason"], t["provider.missed_tokens"]) for t in telemetry.turns] == [
        ("system_changed", 4100),
        ("tools_changed", 2900),
    ]
