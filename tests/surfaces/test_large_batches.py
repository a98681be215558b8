"""A batch file's lines are read and priced many at a time, with the results of one at a time."""

import httpx2
import openai
import pytest

from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.wire.batches import may_hold_replies, read_openai_results, read_result
from tests.calls.harness import instrumented
from tests.support.providers import answering
from tests.surfaces.replies import lines, tokens


def result(kind="chat.completion", sent=2000, model="gpt-4o", details=None, **more):
    ours, theirs = ("prompt", "completion") if kind == "chat.completion" else ("input", "output")
    usage = {f"{ours}_tokens": sent, f"{theirs}_tokens": 5, "total_tokens": sent + 5}
    usage |= {f"{ours}_tokens_details": details} if details else {}
    body = {"object": kind, "model": model, "usage": usage | more}
    return {"custom_id": "a", "response": {"status_code": 200, "body": body}}


EXPIRED = {"custom_id": "a", "response": None, "error": {"code": "batch_expired"}}
NO_REPLIES = [
    EXPIRED,
    result("list"),
    {"custom_id": "a", "response": result()["response"] | {"status_code": 500}},
    {"custom_id": "a", "response": {"status_code": 502, "body": "Bad gateway"}},
]


@pytest.mark.parametrize("kind", ["chat.completion", "response"])
@pytest.mark.parametrize(
    "counts",
    [
        {},
        {"details": {"cached_tokens": 0}},
        {"details": {"cached_tokens": 1024, "cache_write_tokens": 512}},
        {"prompt_cache_hit_tokens": 1024, "queue_time": 0.2},
        {"details": {"cache_write_tokens": 9, "cache_write_tokens_details": {"ttl_12h_tokens": 9}}},
        {"total_tokens": 2500},
        {"sent": -1},
    ],
)
def test_counts_are_read_alike_both_ways(kind, counts):
    line = lines(result(kind, **counts))
    api, reply = read_result(line)
    assert read_openai_results(line * 2) == [(api, reply.model, reply.usage)] * 2
    assert may_hold_replies(line)


@pytest.mark.parametrize("line", NO_REPLIES)
def test_a_failure_or_an_embedding_is_passed_over_both_ways(line):
    assert read_result(lines(line)) is None
    assert read_openai_results(lines(line, result())) == read_openai_results(lines(result()))


@pytest.mark.parametrize(
    "odd",
    [
        {"custom_id": "a", "result": {"type": "expired"}},
        {"custom_id": "a", "body": {"model": "gpt-4o"}},
        {"custom_id": "a", "response": {"body": {"object": "chat.completion", "x_groq": {}}}},
    ],
)
def test_any_other_line_is_left_to_the_dialects(odd):
    assert read_openai_results(lines(result(), odd)) is None


@pytest.mark.parametrize("kind", ["chat.completion", "response"])
@pytest.mark.parametrize("other", NO_REPLIES)
def test_replies_among_many_other_lines_count_once_however_the_file_arrives(telemetry, kind, other):
    content = (lines(other) * 30_000 + lines(result(kind)) * 3) * 2
    for chunk in (10**8, 10_000):
        chunks = (content[at : at + chunk] for at in range(0, len(content), chunk))
        answering(openai.OpenAI, httpx2.Response(200, content=chunks)).files.content("file-1")
    (turn,) = telemetry.turns
    assert turn["batch.results"] == 6


def test_each_result_is_priced_at_the_rates_for_its_own_size(telemetry):
    sizes = [10_000 + 7919 * n % 400_000 for n in range(300)]
    results = [result(sent=n, model="gpt-5.4", details={"cached_tokens": 15_000}) for n in sizes]
    answering(openai.OpenAI, httpx2.Response(200, content=lines(*results))).files.content("file-1")
    prices, server = PriceBook(), Server("openai", None, None)
    replies = (read_result(lines(each))[1] for each in results)
    alone = [Turn(server=server, model="gpt-5.4", batch=True, reply=reply) for reply in replies]
    assert len(set(map(prices.rates_of, alone))) == 2
    (turn,) = telemetry.turns
    assert turn["cost.usd"] == pytest.approx(sum(prices.price(each).usd for each in alone))


@pytest.mark.parametrize("chunk", [1000, 10**7])
def test_a_damaged_line_deep_in_a_file_costs_only_itself(chunk):
    half = lines(*[result(details={"cached_tokens": 1024})] * 6000)
    content = half + half[:40] + b"\n" + half.rstrip()
    chunks = (content[at : at + chunk] for at in range(0, len(content), chunk))
    with instrumented(strict=False) as recording:
        answering(openai.OpenAI, httpx2.Response(200, content=chunks)).files.content("file-1")
    (turn,) = recording.turns
    assert (turn["batch.results"], tokens(turn)) == (12_000, (24_000_000, 12_288_000, 60_000))
    assert recording.total("prefixcache.errors") == 1
