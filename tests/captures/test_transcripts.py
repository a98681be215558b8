"""Claude Code's transcripts, which hold counts and no requests."""

import copy
import itertools
import json

import pytest

from tests.captures.recorders import causes, har, traffic
from tests.captures.transcripts import HEAD, Transcript


def test_a_reply_counts_once_with_its_last_usage(report):
    transcript = Transcript().run(6)
    notice = {"id": "n", "model": "<synthetic>", "usage": {"input_tokens": 0}}
    transcript.row("assistant", message=notice)
    transcript.rows.append({"type": "file-history-snapshot", "snapshot": {}})
    result = report.json(transcript.rows)
    (session,) = result["sessions"]
    assert (session["id"], session["pattern"], session["turns"]) == ("s", "healthy", 6)
    assert (result["verdict"]["status"], result["verdict"]["judged"]) == ("healthy", 5)
    assert result["verdict"]["estimated"] == 0
    assert result["totals"]["output_tokens"] == 1200
    read, written = sum(HEAD + 3000 * n for n in range(6)), 6 * 3000
    dollars = (read * 0.3 + written * 3.75 + 1200 * 15) / 1e6
    assert result["totals"]["cost_usd"] == pytest.approx(dollars)
    assert result["totals"]["latency_p95_s"] is None
    assert "private words" not in report.out


@pytest.mark.parametrize(
    ("lifetime", "wait", "cause"),
    [("5m", 400, "ttl_expired"), ("1h", 400, "unexplained"), ("1h", 4000, "ttl_expired")],
)
def test_a_gap_explains_a_miss_only_past_the_lifetime_bought(report, lifetime, wait, cause):
    transcript = Transcript(lifetime=lifetime).run(3).turn(grows=0).turn(read=HEAD, wait=wait)
    result = report.json(transcript.run(2).rows)
    assert causes(result) == [cause]
    assert result["totals"]["missed_tokens"] == 9000
    assert result["findings"][0]["places"][0]["path"] is None


def test_a_gap_is_no_miss_if_the_cache_was_read(report):
    assert causes(report.json(Transcript().run(3).turn(wait=4000).rows)) == []


def test_a_gap_runs_from_one_request_to_the_next(report):
    transcript = Transcript().run(2).turn(thinks=200).turn(read=HEAD, wait=150)
    assert causes(report.json(transcript.rows)) == ["ttl_expired"]


def test_a_row_from_long_before_a_reply_is_not_its_requests_start(report):
    transcript = Transcript().run(2).turn(read=HEAD, thinks=700)
    assert causes(report.json(transcript.rows)) == ["ttl_expired"]


def test_a_changed_model(report):
    transcript = Transcript().run(3)
    transcript.model = "claude-opus-4-6"
    assert causes(report.json(transcript.turn(read=0).run(2).rows)) == ["model_changed"]


def test_a_logged_compaction_explains_only_the_next_call(report):
    transcript = Transcript().run(9)
    transcript.row("system", subtype="compact_boundary", parentUuid=None)
    transcript.size = HEAD
    result = report.json(transcript.turn(read=HEAD).run(2).turn(read=HEAD).rows)
    turns = {each["cause"]: [p["turn"] for p in each["places"]] for each in result["findings"]}
    assert turns == {"compaction": [10], "unexplained": [13]}


def test_a_session_that_never_caches_is_broken(report):
    rows = Transcript().run(6).rows
    for usage in (row["message"]["usage"] for row in rows if row["type"] == "assistant"):
        total = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        usage.update(cache_read_input_tokens=0, cache_creation_input_tokens=0, cache_creation=None)
        usage["input_tokens"] = total
    assert report.json(rows)["sessions"][0]["pattern"] == "flat_zero"


@pytest.mark.parametrize("named", [True, False])
def test_sub_agents_are_sessions_of_their_own(report, named):
    helpers = [Transcript(isSidechain=True, agentId=name if named else None) for name in "ab"]
    helpers[0].size, helpers[1].size = 50_000, 2000
    everyone = [Transcript(), *helpers]
    rows = itertools.chain(*zip(*(each.run(5).rows for each in everyone), strict=True))
    result = report.json(list(rows))
    assert [(each["turns"], each["pattern"]) for each in result["sessions"]] == [(5, "healthy")] * 3


def test_a_rewind_is_not_a_miss(report):
    transcript = Transcript().run(2)
    place = transcript.last, transcript.size
    transcript.run(4)
    transcript.last, transcript.size = place
    result = report.json(transcript.run(3).rows)
    assert (causes(result), result["totals"]["turns"]) == ([], 9)


def test_a_resumed_session_does_not_pay_again_for_the_rows_that_it_copies(report):
    old = Transcript("old").run(3)
    new = copy.deepcopy(old)
    new.fields["sessionId"] = "new"
    new.turn(read=HEAD, wait=900)
    result = report.json([row | {"sessionId": "new"} for row in new.rows], old.rows)
    assert (result["totals"]["turns"], causes(result)) == (4, ["ttl_expired"])


def test_a_cut_emoji_in_a_row_is_harmless(report):
    text = "".join(json.dumps(row) + "\n" for row in Transcript().run(3).rows)
    assert report.json(text.replace("private", "\\ud83d"))["totals"]["turns"] == 3


def test_the_sdks_stream_gives_the_counts_that_the_requests_give(report):
    calls, _ = traffic("model", "eviction")
    rows = [
        {"type": "assistant", "session_id": "s", "message": json.loads(call.response)}
        for call in calls
    ]
    result, full = report.json(rows), report.json(har(calls))
    assert causes(result) == ["model_changed", "unexplained"]
    for name in ("missed_tokens", "hit_ratio", "turns"):
        assert result["totals"][name] == full["totals"][name]
