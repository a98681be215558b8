"""Figures worked out by hand, at the prices in `samples.PRICES`."""

import pytest
from pytest import approx

from tests.report.samples import export, span, task


def miss(session, turn, total, missed, cause, **more):
    return span(session, turn, total, 0, total, miss__cause=cause, tokens__missed=missed, **more)


def test_cost_saving_and_waste_by_cause(report):
    result = report.json(
        [
            export(
                span("s", 1, 10_000, 0, 10_000, tokens__output=100),  # 0.125 + 0.005
                span("s", 2, 12_000, 10_000, 1000),  # 0.01 + 0.0125 + 0.01
                miss("s", 3, 14_000, 12_000, "system_changed"),  # 0.175
                miss("s", 4, 16_000, 14_000, "tools_changed"),  # 0.2
            )
        ]
    )
    assert result["totals"]["cost_usd"] == approx(0.5375)
    assert result["totals"]["saved_usd"] == approx(0.525 - 0.5375)
    assert [(f["cause"], f["missed_tokens"], f["wasted_usd"]) for f in result["findings"]] == [
        ("tools_changed", 14_000, approx(0.161)),
        ("system_changed", 12_000, approx(0.138)),
    ]
    assert result["totals"]["wasted_usd"] == approx(0.299)


def test_an_unknown_model_has_no_cost(report):
    result = report.json([export(span("s", 1, 9000, 0, model="home-made"), task("s", "succeeded"))])
    assert result["totals"]["cost_usd"] is None
    assert result["totals"]["cost_per_success_usd"] is None
    assert [note["kind"] for note in result["notes"]] == ["unpriced"]


def test_a_tier_with_no_listed_price_is_not_given_the_standard_one(report):
    def cost(tier):
        spans = [export(span("s", 1, 9000, 0, model="gpt-4o", service_tier=tier))]
        return report.json(spans)["totals"]["cost_usd"]

    assert (cost(None), cost("unheard-of")) == (approx(0.0225), None)


def test_a_recorded_cost_stands(report):
    totals = report.json([export(span("s", 1, 10_000, 0, cost__usd=0.5))])["totals"]
    assert (totals["cost_usd"], totals["saved_usd"]) == (0.5, None)


def test_cost_per_successful_task_counts_failures_and_splits_by_model(report):
    spans = [
        *(span("a", 1, 100_000, 0, took=9), span("a", 2, 1000, 0, model="small")),  # 1.001
        *(span("b", 1, 50_000, 0, took=4), span("c", 1, 20_000, 0, model="small", took=1)),
        span("unfinished", 1, 900_000, 0),
        *(task("a", "succeeded"), task("b", "failed"), task("c", "succeeded")),
    ]
    result = report.json([export(*spans)])
    fields = ("tasks_succeeded", "tasks_failed", "cost_per_success_usd", "latency_p95_s")
    assert {m["model"]: [m[field] for field in fields] for m in result["models"]} == {
        "big": [1, 1, approx(1.501), 9],
        "small": [1, 0, approx(0.02), 2],
    }
    assert result["totals"]["cost_per_success_usd"] == approx(1.521 / 2)
    assert "big            1       1             $1.50       9.00 s" in report([export(*spans)]).out


def expiring(gap, **more):
    return [
        span("s", 1, 10_000, 0, 10_000, **more),
        miss("s", 2, 11_000, 10_000, "ttl_expired", miss__gap=gap, miss__lifetime=300.0, **more),
    ]


def test_the_longer_lifetime_pays_when_it_saves_more_than_it_adds(report):
    note = report.notes(*expiring(600.0))["longer_lifetime_pays"]
    assert note["usd"] == approx((10_000 * 11.5 - 11_000 * 7.5) / 1e6)
    assert "after gaps of 10 minutes" in note["text"]


def test_every_session_of_the_agent_pays_for_the_longer_lifetime(report):
    same, other = (span(name, 1, 10_000, 0, 10_000, hash__system=name) for name in ("a", "b"))
    notes = report.notes(*expiring(600.0, hash__system="a"), same, other)
    assert notes["longer_lifetime_does_not_pay"]["usd"] == approx(0.115 - 21_000 * 7.5 / 1e6)


def test_the_longer_lifetime_does_not_pay_for_gaps_beyond_it(report):
    assert report.notes(*expiring(4000.0))["longer_lifetime_does_not_pay"]["tokens"] == 0


@pytest.mark.parametrize(("cause", "flagged"), [("system_changed", True), ("provider_miss", False)])
def test_a_longer_lifetime_bought_for_a_changing_prefix(report, cause, flagged):
    spans = [miss("s", n, 10_000, 9000, cause, tokens__cache_creation_long=10_000) for n in (2, 3)]
    note = report.notes(*spans).get("long_lifetime_for_changing_prefix")
    assert (note and note["usd"]) == (approx(0.15) if flagged else None)


def test_writes_that_the_next_turn_missed_are_unread(report):
    spans = [miss("s", turn, 10_000, 10_000, "system_changed") for turn in (2, 3)]
    note = report.notes(span("s", 1, 10_000, 0, 10_000), *spans)["unread_writes"]
    assert (note["tokens"], note["usd"]) == (20_000, approx(0.05))


def test_one_shot_writes_are_unread_unless_another_call_reads_as_far(report):
    shots = [span(name, 1, 8000, 0, 8000, hash__system=name) for name in "abc"]
    assert report.notes(*shots)["unread_writes"]["tokens"] == 24_000
    reader = span("d", 1, 8100, 8000, 0, hash__system="a")
    assert report.notes(*shots, reader)["unread_writes"]["tokens"] == 16_000


def test_healthy_sessions_get_no_notes(report):
    spans = [span(s, n, 5000 * n, 5000 * (n - 1), 5000) for s in "abc" for n in (1, 2, 3)]
    assert report.notes(*spans) == {}


def test_the_providers_diagnostics_stand_beside_our_cause(report):
    said = {"provider__miss_reason": "messages_changed", "provider__missed_tokens": 7900}
    spans = [export(miss("s", 2, 9000, 8000, "history_rewritten", **said))]
    (finding,) = report.json(spans)["findings"]
    assert finding["provider_reasons"] == {"messages_changed": 1}
    assert "provider messages_changed (1 turn), 7,900 tokens lost" in report(spans).out


def test_batch_results_of_both_providers_count_once_at_half_price(report):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 9000, "output_tokens": 200}
    message = {"id": "msg_1", "type": "message", "model": "big", "content": [], "usage": usage}
    anthropic = [
        {"custom_id": "a", "result": {"type": "succeeded", "message": message}},
        {"custom_id": "b", "result": {"type": "expired"}},
    ]
    usage = {"prompt_tokens": 4000, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": 3000}
    body = {
        "id": "c_1",
        "object": "chat.completion",
        "model": "small",
        "choices": [],
        "usage": usage,
    }
    openai = [
        {"custom_id": "a", "response": {"status_code": 200, "body": body}, "error": None},
        {"custom_id": "b", "response": None, "error": {"code": "batch_expired"}},
    ]
    result = report.json(anthropic, openai, anthropic[:1])
    assert {
        m["model"]: (m["hit_ratio"], m["cost_usd"]) for m in result["models"] if m["model"]
    } == {
        "big": (0.9, approx((0.01 + 0.009 + 0.01) / 2)),
        "small": (0.75, approx((0.001 + 0.0003 + 0.0005) / 2)),
    }
    totals = result["totals"]
    assert (totals["batch_turns"], totals["failed_turns"], totals["ttft_p50_s"]) == (4, 2, None)
    assert "4 from batches, 2 failed" in report(anthropic, openai).out
