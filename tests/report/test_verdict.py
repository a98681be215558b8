"""The verdict that a report opens with, and what --fail-on-miss makes of it."""

import pytest

from tests.report.samples import export, log, span


def call(session, turn, total, read, attributes=(), **more):
    one = span(session, turn, total, read, **more)
    one["attributes"] += [
        {"key": k, "value": {"stringValue": v}} for k, v in dict(attributes).items()
    ]
    return one


def without_verdict(at, attributes=(), **more):
    return call(None, None, 5000, 0, attributes, at=at, outcome=None, pattern=None, **more)


HEALTHY = [span("ok", n, 5000 * n, 5000 * (n - 1), pattern="healthy") for n in (1, 2, 3)]
MISS = span("bad", 2, 9000, 0, miss__cause="system_changed", tokens__missed=8000)
BLIND = {
    "failed": [without_verdict(at, {"error.type": "500"}) for at in (1, 2)],
    "unreadable_request": [without_verdict(at) for at in (3, 4)],
    "no_usage": [span("mute", n, None, None, outcome="unreported") for n in (1, 2)],
    "nothing_earlier": [span("a", 1, 9000, 0), span("b", 1, 90_000, 5000)],
    "batch_result": [without_verdict(5, batch=True, batch__results=2)],
}
SHORT = [span("short", n, 50, 0, outcome="too_short") for n in (1, 2)]


@pytest.mark.parametrize("reason", BLIND)
def test_calls_that_could_not_be_judged_never_pass(report, reason):
    spans = [export(*BLIND[reason])]
    verdict = report.json(spans)["verdict"]
    assert (verdict["status"], verdict["not_judged"]) == ("unknown", {reason: 2})
    assert report(spans, fail_on_miss=True).code == 2
    assert report.out.startswith("Unknown: no call could be judged.\nNot judged: 2 of 2 calls (2 ")
    assert "No misses" not in report.out


def test_prompts_too_short_to_cache_pass_but_do_not_excuse_longer_ones(report):
    assert report([export(*SHORT)], fail_on_miss=True).code == 0
    assert report.out.startswith("Nothing to cache")
    assert report([export(*SHORT, *BLIND["nothing_earlier"])], fail_on_miss=True).code == 2


def test_every_call_is_judged_or_has_a_reason(report):
    spans = [export(*HEALTHY, MISS, *SHORT, *(one for some in BLIND.values() for one in some))]
    result = report.json(spans, log())
    assert next(iter(result)) == "verdict"
    assert result["verdict"] == {
        "status": "broken",
        "calls": result["totals"]["turns"],
        "judged": 3,
        "misses": 1,
        "estimated": 0,
        "broken_sessions": 1,
        "healthy_sessions": 2,
        "not_judged": dict.fromkeys(BLIND, 2)
        | {"nothing_earlier": 3, "too_short": 2, "plain_log": 12},
        "unseen": [],
    }
    out = report(spans, log()).out
    assert out.startswith("Broken: 1 session, with a miss in 1 of the 3 calls judged.\n\nFix plan")
    assert "\nHealthy: 2 sessions, 2 calls with no miss.\nNot judged: 25 of 28 calls" in out


def test_no_misses_is_said_only_of_the_calls_judged(report):
    assert report([export(*HEALTHY)], fail_on_miss=True).code == 0
    assert report.out.startswith("No misses in the 2 calls judged.\nNot judged: 1 of 3 calls")


def test_a_broken_plain_log_beside_healthy_spans_is_broken(report):
    page = report.folder / "page.html"
    report([export(*HEALTHY)], log("flat_zero"), html=page)
    assert report.out.startswith("Broken: 1 session.")
    assert "Broken: 1 session." in page.read_text()
    assert "No misses" not in report.out + page.read_text()


def test_a_plain_log_with_no_pattern_does_not_pass(report):
    assert report(log("flat_zero", turns=2), fail_on_miss=True).code == 2


def test_estimates_are_counted(report):
    spans = [export(*HEALTHY, span("elsewhere", 7, 9000, 8500, basis="request"))]
    assert report.json(spans)["verdict"]["estimated"] == 1
    assert "Estimated: 1 verdict, from the request alone" in report(spans).out


def test_a_total_of_only_some_calls_says_so(report):
    spans = [export(*HEALTHY, span("own", 1, 9000, None, model="home-made"), *BLIND["no_usage"])]
    assert report.json(spans)["totals"]["coverage"] == {
        "answered": 6,
        "tokens": 4,
        "hit_ratio": 3,
        "misses": 2,
        "cost": 3,
        "ttft": 0,
    }
    said = " ".join(report(spans).out.split())
    assert "part of the 6 answered turns: tokens (4), hit ratio (3), cost (3), waste (2)" in said


def test_a_span_that_sums_a_batch_file_counts_as_its_results(report):
    summed = without_verdict(1, batch=True, batch__results=50_000)
    totals = report.json([export(summed)])["totals"]
    assert (totals["turns"], totals["batch_turns"]) == (50_000, 50_000)
    assert (totals["input_tokens"], totals["cost_usd"]) == (5000, pytest.approx(0.025))


def test_a_short_prompt_does_not_excuse_calls_that_failed(report):
    assert report([export(*SHORT, *BLIND["failed"])], fail_on_miss=True).code == 2
    assert report.out.startswith("Unknown: no call could be judged.")


@pytest.mark.parametrize("basis", ["turn", "request", "head"])
@pytest.mark.parametrize(
    ("read", "unread", "code", "headline"),
    [
        (0, 9, 2, "Unknown: no call could be judged."),
        (2, 9, 2, "Unknown: only 2 calls could be judged."),
        (2, 8, 0, "No misses in the 2 calls judged."),
        (9, 2, 0, "No misses in the 9 calls judged."),
    ],
)
def test_what_an_erratic_cache_left_unread_is_not_judged(
    report, basis, read, unread, code, headline
):
    reads = [8192] * read + [0] * unread
    turns = [
        span("s", turn, 9000, tokens, model="gemini-2.5-flash", basis=basis)
        for turn, tokens in enumerate(reads, 2)
    ]
    assert report.json([export(*turns)])["verdict"]["not_judged"] == {"erratic_cache": unread}
    assert report([export(*turns)], fail_on_miss=True).code == code
    assert report.out.startswith(headline)
