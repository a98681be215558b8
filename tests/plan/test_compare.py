import json
import re

import pytest
from markdown_it import MarkdownIt

from otel_prefixcache.cli import commands
from tests.report.samples import export, jsonl, log, span

STAMP = {"miss__cause": "system_changed", "miss__path": "system"}
CUT = {"miss__cause": "history_rewritten", "miss__path": "messages[2].content"}


def run(misses=None, *, turns=12, ttft=0.3, extra=0, output=10):
    """`misses` holds a miss's attributes by its turn. `extra` tokens a turn are never cached."""
    spans = []
    for turn in range(1, turns + 1):
        reusable = 3000 + 1000 * turn if turn > 1 else 0
        miss = (misses or {}).get(turn)
        more = (miss | {"tokens__missed": reusable} if miss else {}) | {"tokens__output": output}
        total = 4000 + 1000 * turn + extra
        spans.append(span("s", turn, total, 0 if miss else reusable, ttft=ttft, **more))
    return [export(*spans)]


@pytest.fixture
def compare(report, tmp_path, capsys):
    def compare(before, after, page=None, as_json=True):
        paths = tmp_path / "before.jsonl", tmp_path / "after.jsonl"
        for path, lines in zip(paths, (before, after), strict=True):
            path.write_text(jsonl(lines))
        code = commands.compare(*paths, page, as_json, True)
        out = capsys.readouterr().out
        return code, json.loads(out) if as_json else out

    return compare


def test_findings_are_mended_left_or_new(compare):
    moved = CUT | {"miss__path": "messages[8].content"}
    tools = {"miss__cause": "tools_changed", "miss__path": "tools[1]"}
    code, result = compare(run({2: STAMP, 3: CUT}), run({2: moved, 3: tools}))
    assert {key: [fix["cause"] for fix in result[key]] for key in ("mended", "left", "new")} == {
        "mended": ["system_changed"],
        "left": ["history_rewritten"],
        "new": ["tools_changed"],
    }
    assert (code, result["reasons"]) == (1, ["1 new finding"])


def test_figures_are_per_call(compare):
    _, result = compare(run(turns=2), run({2: STAMP}, turns=2))
    # At 10 dollars a million input tokens, 1 for those read, and 50 for output.
    assert result["before"]["cost_per_1000_calls_usd"] == pytest.approx((50 + 15 + 1) / 2)
    assert result["after"]["cost_per_1000_calls_usd"] == pytest.approx((50 + 60 + 1) / 2)
    assert (result["before"]["missed_share"], result["after"]["missed_share"]) == (0, 1)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        pytest.param(run(), run(ttft=3.0), 0, id="TTFT alone"),
        pytest.param(run(turns=30), run(turns=4), 0, id="a shorter healthy run"),
        pytest.param(run(turns=4), run(turns=60), 0, id="a longer healthy run"),
        pytest.param(run({2: STAMP}), run(), 0, id="mended"),
        pytest.param(run({2: STAMP}), run({2: STAMP}), 0, id="left"),
        pytest.param(run({2: STAMP}), run({2: STAMP, 9: STAMP}, turns=20), 0, id="as often"),
        pytest.param(run({2: STAMP}), run({2: STAMP, 5: STAMP}), 1, id="more often"),
        pytest.param(
            run(turns=20),
            run({2: {"miss__cause": "provider_miss"}}, turns=20),
            0,
            id="one eviction",
        ),
        pytest.param(run(), run({9: {"miss__cause": "provider_miss"}}), 1, id="a large eviction"),
        pytest.param(run(), run(extra=400), 0, id="a little more input"),
        pytest.param(run(), run(extra=900), 1, id="input that is never cached"),
        pytest.param(run(), run(output=200), 1, id="dearer calls"),
        pytest.param(log("healthy"), log("sawtooth", turns=30), 1, id="logs, broken"),
        pytest.param(log("sawtooth"), log("healthy"), 0, id="logs, mended"),
        pytest.param(run({2: STAMP}), run(turns=1), 2, id="nothing judged after"),
        pytest.param(run(turns=1), run(), 2, id="nothing judged before"),
        pytest.param(run(), [export(span("s", 2, 90, 0, outcome="too_short"))], 2, id="too short"),
        pytest.param(
            run(),
            [*run(), export(span(None, 0, None, None, run__lost_calls=3))],
            2,
            id="lost calls",
        ),
    ],
)
def test_what_is_a_regression(compare, before, after, code):
    assert compare(before, after)[0] == code


def test_nothing_is_called_mended_in_a_run_that_judged_nothing(compare):
    assert compare(run({2: STAMP}), run(turns=1))[1]["mended"] == []


def test_the_terminal_and_the_page_say_the_same(compare, tmp_path):
    _, out = compare(run(), run({2: STAMP}), tmp_path / "page.md", as_json=False)
    page = (tmp_path / "page.md").read_text()
    assert out.startswith("Regression: 1 new finding")
    assert "**Regression: 1 new finding" in page
    ratios = re.search(r"Hit ratio +(\d+%) +(\d+%)", out)
    assert f"| Hit ratio | {ratios[1]} | {ratios[2]} |" in page
    assert "- `system_changed` at `system`: 1 turn" in page


def test_users_text_stays_text_and_prompts_stay_out(report, compare, tmp_path, monkeypatch):
    odd = "`a` | <img src=x> [b](http://127.0.0.1) @all\n# c"
    miss = {"miss__cause": odd, "miss__path": odd, "model": odd}
    miss |= {"miss__excerpt__before": "secret 1", "miss__excerpt__after": "secret 2"}
    compare(run(), run({2: miss}), tmp_path / "compared.md")
    paths = [tmp_path / "after.jsonl"]
    commands.report(paths, None, False, False, tmp_path / "report.md")
    for name in ("compared.md", "report.md"):
        page = (tmp_path / name).read_text()
        html = MarkdownIt("commonmark").enable("table").render(page)
        assert "&lt;img src=x&gt;" in html
        assert not re.search(r"img|127\.0|@all|# c", re.sub(r"<code>.*?</code>", "", html))
        assert "secret" not in page
    monkeypatch.setenv("OTEL_PREFIXCACHE_CAPTURE_EXCERPT", "true")
    commands.report(paths, None, False, False, tmp_path / "report.md")
    assert "after: `secret 2`" in (tmp_path / "report.md").read_text()


def test_markdown_never_overwrites_a_log_that_was_taken_for_its_name(report, tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    for path in first, second:
        path.write_text(jsonl(log()))
    assert commands.report([second], None, False, False, first) == 2
    assert first.read_text() == jsonl(log())
