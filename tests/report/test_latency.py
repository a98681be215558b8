import random

import pytest
from pytest import approx

from otel_prefixcache.logs.recording import Point
from otel_prefixcache.report.latency import fit_ttft, percentiles
from tests.report.samples import export, log, span


def points(uncached, wait):
    return [Point(1, 5000 + tokens, 5000, wait(tokens)) for tokens in uncached]


def test_a_log_gives_queueing_prefill_and_the_seconds_lost(report):
    result = report.json(log("flat_zero"))
    fit = result["totals"]["ttft_fit"]
    assert (fit["queueing_s"], fit["prefill_s_per_token"]) == (approx(0.2), approx(1e-4))
    assert "up to 110,000 tokens" in result["notes"][0]["text"]
    assert "(11 s of prefill)" in result["notes"][0]["text"]


def test_each_model_has_its_own_fit_and_misses_cost_their_prefill(report):
    missed = {"miss__cause": "system_changed", "tokens__missed": 1000}
    spans = [
        span(model, n, 1000 * n, 0, model=model, ttft=0.3 + n * per_thousand, **missed)
        for model, per_thousand in (("big", 0.2), ("small", 0.01))
        for n in range(1, 11)
    ]
    result = report.json([export(*spans)])
    assert [model["lost_s"] for model in result["models"]] == [approx(2), approx(0.1)]
    assert result["findings"][0]["lost_s"] == approx(2.1)


@pytest.mark.parametrize(("turns", "share_missed"), [(60, 0.3), (20_000, 0.02), (20_000, 0.001)])
def test_long_queues_and_rare_misses_do_not_bend_the_line(turns, share_missed):
    chance = random.Random(1)

    def wait(tokens):
        queue = 20 if chance.random() < 0.04 else chance.uniform(0.2, 0.6)
        return queue + tokens * 5e-5

    sizes = [
        chance.randint(20_000, 90_000) if chance.random() < share_missed else chance.randint(0, 900)
        for _ in range(turns)
    ]
    fit = fit_ttft(points(sizes, wait))
    assert (fit.queueing_s, fit.prefill_s_per_token) == (
        approx(0.4, abs=0.1),
        approx(5e-5, rel=0.1),
    )


def test_no_line_is_drawn_through_data_that_shows_none():
    chance = random.Random(1)
    assert fit_ttft(points(range(0, 90_000, 1000), lambda _: chance.random())) is None
    assert fit_ttft(points(range(0, 5000, 1000), lambda tokens: tokens / 1e4)) is None
    assert fit_ttft(points([9000] + [100] * 30, lambda tokens: tokens / 1e4)) is None


def test_a_span_of_no_length_has_no_latency(report):
    """`run --save` writes such a span for a call whose end is not known."""
    assert report.json([export(span("s", 1, 9000, 0, took=0))])["totals"]["latency_p95_s"] is None


def test_percentiles_are_observed_values():
    assert percentiles([None, *range(100, 0, -1)], 0.5, 0.95) == [50, 95]
    assert percentiles([None], 0.5) == [None]
