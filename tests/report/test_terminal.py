import json
from itertools import pairwise

import pytest
from rich.cells import cell_len

from otel_prefixcache.engine.verdict.causes import CAUSES
from tests.report.samples import READS, export, log, span


def changed(session="s", before="It is 09:15 now.", after="It is 09:16 now.", **more):
    fields = {
        "miss__cause": "system_changed",
        "miss__change": "timestamp",
        "miss__path": "system[0].text",
        "miss__offset": 10,
        "tokens__missed": 8000,
        "miss__excerpt__before": before,
        "miss__excerpt__after": after,
    }
    return [export(span(session, 2, 9000, 0, **fields | more))]


def test_each_session_has_its_pattern_and_two_sparklines(report):
    lines = report(log("sawtooth"), log("healthy")).out.partition("\nSession")[2].splitlines()
    assert lines[1].split() == [
        "sawtooth",
        "sawtooth",
        "12",
        "▁▇▇▁▇▇▁▇▇▁██",
        "63%",
        "▄▂▂▅▂▂▇▂▂█▂▂",
        "0.30",
        "s",
    ]
    assert lines[2].split()[:2] == ["healthy", "healthy"]


def test_a_finding_has_its_path_excerpts_and_fix(report):
    out = report(changed()).out
    assert (
        "   where    system[0].text, character 10, timestamp\n"
        "   before   It is 09:15 now.\n"
        "   after    It is 09:16 now.\n"
        "                      ^\n"
    ) in out
    assert CAUSES["system_changed"].advice in " ".join(out.split())


@pytest.mark.parametrize("filler", ["long text ", "長い文章です"])
def test_it_fits_80_columns_and_has_no_colour_in_a_pipe(report, filler):
    logs = [line for n in range(8) for p in READS for line in log(p, f"{'x' * 90}{p}{n}", 30)]
    start = (filler * 20)[:80]
    out = report(logs, changed(filler * 9, f"{start}A{start}", f"{start}B{start}")).out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert "\x1b" not in out
    assert "and 13 more" in out
    after, caret = next(
        pair for pair in pairwise(out.splitlines()) if pair[0].startswith("   after")
    )
    assert cell_len(after[: after.index("B")]) == caret.index("^")


def test_colour_follows_the_terminal_and_no_color(report, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31m" in report(log("flat_zero")).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[31m" not in report(log("flat_zero")).out


def test_users_text_stays_text(report):
    odd = "[/b]\x1b[2J\u202e:smile:"
    out = report(changed(odd, odd + "1", odd + "2", miss__path=odd, model=odd)).out
    assert out.count(r"[/b]\x1b[2J\u202e:smile:") >= 5
    assert "\x1b" not in out


def test_json_holds_excerpts_only_when_asked(report, monkeypatch):
    assert "09:15" not in json.dumps(report.json(changed()))
    monkeypatch.setenv("OTEL_PREFIXCACHE_CAPTURE_EXCERPT", "true")
    assert report.json(changed())["findings"][0]["places"][0]["excerpt"]["before"].count("09:15")
