import gzip
import io
import json
import lzma
import re
import sys
import zlib

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.logs import files, gzipped
from otel_prefixcache.report.sessions import MAX_DRAWN
from tests.report.samples import READS, export, jsonl, log, span

LOG = log("sawtooth", "café") + log("healthy")
SPANS = [export(span("café", turn, 5000 * turn, 5000 * (turn - 1))) for turn in (1, 2, 3)]
THEIRS = export({"name": "chat", "attributes": []}, scope="com.anthropic.sdk.python")
SAVED_AS = {
    "bom": lambda values: jsonl(values).encode("utf-8-sig"),
    "utf-16": lambda values: jsonl(values).encode("utf-16"),
    "gzip": lambda values: gzip.compress(jsonl(values).encode()),
    "gzip, appended to": lambda values: b"".join(
        gzip.compress(jsonl([v]).encode()) for v in values
    ),
    "crlf": lambda values: jsonl(values).replace("\n", "\r\n"),
    "cr": lambda values: jsonl(values).replace("\n", "\r"),
    "blank lines": lambda values: "\n \n" + jsonl(values).replace("\n", "\n\n"),
    "no last newline": lambda values: jsonl(values).rstrip(),
    "extra keys": lambda values: jsonl({"note": [1, {}]} | value for value in values),
    "reordered keys": lambda values: "\n".join(json.dumps(v, sort_keys=True) for v in values),
    "joined by cat": lambda values: "\ufeff" + jsonl(values[:1]) + "\ufeff" + jsonl(values[1:]),
    "array": json.dumps,
    "indented array": lambda values: json.dumps(values, indent=2),
    "through jq": lambda values: "\n".join(json.dumps(value, indent=2) for value in values),
    "padded by a crash": lambda values: jsonl(values) + "\0" * 100,
}


@pytest.mark.parametrize("values", [LOG, SPANS], ids=["log", "otlp"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_was_saved_changes_nothing(report, values, form):
    clean = report.json(values)
    assert "café" in [session["id"] for session in clean["sessions"]]
    assert report.json(SAVED_AS[form](values)) == clean


@pytest.mark.parametrize("pattern", READS)
def test_a_plain_log_gives_the_pattern(report, pattern):
    lines = log(pattern)
    (session,) = report.json(lines)["sessions"]
    assert (session["id"], session["pattern"], session["turns"]) == (pattern, pattern, 12)
    assert session["hit_ratio"] == pytest.approx(sum(line["cached"] for line in lines) / 126_000)


def test_missing_is_not_zero(report):
    lines = [line | {"ttft_s": 0, "cached": None} for line in log()]
    result = report.json(lines)
    assert result["sessions"][0]["hit_ratio"] is None
    assert result["sessions"][0]["pattern"] == "undetermined"
    assert result["totals"]["ttft_p95_s"] is None
    assert result["totals"]["cost_usd"] is None


def test_numbers_written_as_text_or_floats_are_read(report):
    lines = log(session=7)
    respelled = [
        line | {"turn": str(line["turn"]), "cached": 1.0 * line["cached"]} for line in lines
    ]
    assert report.json(respelled) == report.json(lines)


def test_a_start_time_can_be_the_session_id(report):
    assert report.json(log(session=1767225600.25))["sessions"][0]["id"] == "1767225600.25"


def test_workers_logs_are_joined_by_session_and_turn(report):
    assert report.json(LOG[1::2], LOG[::2]) == report.json(LOG)


def test_two_runs_under_one_id_are_not_shuffled_together(report):
    result = report.json(log("flat_zero", "s") + log("healthy", "s"))
    assert {s["id"]: s["pattern"] for s in result["sessions"]} == {
        "s": "flat_zero",
        "s (run 2)": "healthy",
    }
    assert "turn numbers start again" in report.err


def test_sessions_too_many_to_draw_are_all_counted_and_the_worst_drawn(report):
    sound = [log("healthy", f"s{number}")[0] for number in range(MAX_DRAWN + 5)]
    lines = sound + log("flat_zero")
    result = report.json(lines)
    assert result["patterns"] == {"undetermined": len(sound), "flat_zero": 1}
    assert result["totals"]["turns"] == len(lines)
    page = report.folder / "page.html"
    assert report(lines, html=page).code == 0
    drawn = re.findall(r'\{"id":"(\w+)",', page.read_text("utf-8"))
    assert drawn == ["flat_zero", *(line["session"] for line in sound[: MAX_DRAWN - 1])]


def test_workers_spans_are_joined_in_time_order(report):
    """Each worker numbers its own turns, and sees too few to name the pattern."""
    spans = [
        span("s", line["turn"] // 3 + 1, line["input_total"], line["cached"], at=line["turn"])
        for line in log("sawtooth")
    ]
    (session,) = report.json(*([export(*spans[worker::3])] for worker in range(3)))["sessions"]
    assert (session["turns"], session["pattern"]) == (12, "sawtooth")


def test_sampled_spans_keep_the_pattern_that_their_process_saw(report):
    spans = [span("s", turn, 1000 * turn, 0, pattern="flat_zero") for turn in (3, 40)]
    assert report.json([export(*spans)])["sessions"][0]["pattern"] == "flat_zero"


def test_spans_that_lost_their_scope_are_still_ours(report):
    assert report.json(jsonl(SPANS).replace("otel_prefixcache", "")) == report.json(SPANS)


def test_resent_spans_other_scopes_and_other_signals_are_left_out(report):
    others = [THEIRS, {"resourceMetrics": []}]
    assert report.json(SPANS + others + SPANS[:1]) == report.json(SPANS)


@pytest.mark.parametrize("values", [LOG, SPANS], ids=["log", "otlp"])
def test_a_last_line_cut_anywhere_is_skipped_with_a_warning(report, values):
    whole, last = jsonl(values[1:]).encode(), jsonl(values[:1]).encode()
    for length in range(1, len(last) - 1, 1 if values is LOG else 23):
        assert report.json(whole + last[:length])["totals"]["turns"] == len(values) - 1
        assert f"line {len(values)}: skipped, because it is cut short" in report.err


@pytest.mark.parametrize("values", [LOG, SPANS], ids=["log", "otlp"])
@pytest.mark.parametrize("newline", [b"\n", b"", b"\0\0"], ids=["ended", "appended to", "padded"])
def test_a_line_torn_in_mid_file_costs_only_itself(report, values, newline):
    torn, first, rest = (jsonl(some).encode() for some in (values[:1], values[1:2], values[2:]))
    for length in range(1, len(torn) - 1, 3 if values is LOG else 47):
        result = report.json(first + torn[:length] + newline + rest)
        assert result["totals"]["turns"] == len(values) - 1
        assert result["verdict"]["not_judged"]["torn_line"] == 1
        assert "line 2: skipped, because it is cut short" in report.err


@pytest.mark.parametrize("values", [LOG, SPANS, LOG[:2]], ids=["log", "otlp", "two lines"])
def test_a_first_line_torn_at_a_bracket_costs_only_itself(report, values):
    first = json.dumps({"tags": [{"a": 1}]} | values[0])
    for bracket in re.finditer(r"[{\[]", first):
        result = report.json(first[: bracket.end()] + "\n" + jsonl(values[1:]))
        assert result["totals"]["turns"] == len(values) - 1
        assert "line 1: skipped, because it is cut short" in report.err


def test_a_document_with_an_item_at_the_margin_is_not_taken_for_a_torn_log(report):
    (resource,) = SPANS[0]["resourceSpans"]
    document = f'{{"resourceSpans": [\n{json.dumps(resource)}\n]}}'
    assert report.json(document) == report.json(SPANS[:1])


def test_a_log_may_have_the_keys_that_a_capture_has(report):
    extra = {"interactions": [], "log": {"entries": []}, "type": "turn", "request": {}}
    assert report.json([extra | line for line in LOG]) == report.json(LOG)


def test_many_torn_lines_give_one_warning(report):
    lines = jsonl(LOG).splitlines()
    lines[0], lines[5], lines[9] = lines[0][:20], lines[5][:40], lines[9][40:]
    assert report.json("\n".join(lines))["totals"]["turns"] == len(LOG) - 3
    assert report.err.endswith("line 1: skipped, because it is cut short, as are 2 more.\n")


def test_a_gzip_file_that_was_never_closed_gives_what_it_holds(report):
    assert report.json(gzip.compress(jsonl(LOG).encode())[:-8])["totals"]["turns"] == len(LOG)
    assert "the gzip data is cut short" in report.err


@pytest.mark.parametrize("stride", [7, 4096])
@pytest.mark.parametrize("lost", [3, 8, 9, 40, 100])
@pytest.mark.parametrize("zeros", [0, 4096])
def test_cut_gzip_that_was_appended_to_reads_as_plain_text(
    report, monkeypatch, stride, lost, zeros
):
    monkeypatch.setattr(gzipped, "_STRIDE", stride)
    cut = gzip.compress(jsonl(LOG[:-4]).encode())[:-lost]
    kept, rest = zlib.decompressobj(31).decompress(cut), jsonl(LOG[-4:]).encode()
    plain = report.json(kept + rest)

    packed = report.json(cut + bytes(zeros) + gzip.compress(rest) + bytes(20))
    assert (packed["totals"], packed["sessions"]) == (plain["totals"], plain["sessions"])
    assert packed["totals"]["turns"] > 4
    assert "the gzip data is cut short" in report.err


def unpacked(data):
    cuts = []
    return gzipped.unpacking(io.BytesIO(data), lambda: cuts.append(True)).read(), len(cuts)


def test_zeros_where_gzip_was_cut_unpack_to_nothing():
    packed = gzip.compress(jsonl(LOG).encode(), mtime=0)
    for end in range(10, len(packed) - 4):
        kept = zlib.decompressobj(31).decompress(packed[:end].rstrip(b"\0"))
        assert unpacked(packed[:end] + bytes(40_000)) == (kept, 1)


@pytest.mark.parametrize("text", [b"", b"a" + bytes(50_000), b"a" * 2**16])
@pytest.mark.parametrize("level", [0, 9])
def test_zeros_that_belong_to_gzip_data_are_kept(text, level):
    assert unpacked(gzip.compress(text, level) * 2) == (text * 2, 0)


@pytest.mark.parametrize("odd", [float("nan"), float("inf")])
@pytest.mark.parametrize("spell", [jsonl, json.dumps])
def test_nan_is_not_measured(report, odd, spell):
    def with_ttft(ttft):
        timed = export(span("NaN", 1, 9, 0, ttft=ttft))
        return spell([LOG[0] | {"ttft_s": ttft}, *LOG[1:], timed])

    assert report.json(with_ttft(odd)) == report.json(with_ttft(None))


GOOD = jsonl(LOG[:1])
BAD = {
    "empty": ("", ": the file is empty"),
    "blank": ("\ufeff\r\n\r\n", ": the file is empty"),
    "csv": ("session,turn\na,1\n", "line 1: not valid JSON"),
    "mostly not JSON": (GOOD + '{"session": None}\n' * 2, "line 2: not valid JSON"),
    "bad last line": (GOOD + "{'session': 'a'}\n", "line 2: not valid JSON"),
    "wrong type": ([LOG[0], LOG[1] | {"cached": "many"}], "line 2: Expected `int | null`"),
    "negative": ([LOG[0] | {"input_total": -1}], "line 1: Expected `int` >= 0 - at `input_total`"),
    "missing key": ([{"session": "a", "turn": 1, "cached": 0}], "required field `input_total`"),
    "other json": ([{"a": 1}], "line 1: unknown format"),
    "a number": (GOOD + "5\n", "line 2: unknown format"),
    "a request": ([{"model": "m", "messages": []}], "use `diff`"),
    "no calls": ([THEIRS], "holds no model calls"),
    "bad attribute": ([export(span("s", "x", 1, 0, at=1))], "prefixcache.turn"),
    "windows-1252": (jsonl(LOG[12:13] + LOG[:2]).encode("cp1252"), "line 2: not UTF-8"),
    "compressed": (lzma.compress(GOOD.encode()), "not UTF-8"),
    "damaged gzip": (gzip.compress(GOOD.encode())[:20], "gzip data is damaged"),
    "wrong checksum": (gzip.compress(GOOD.encode())[:-8] + b"\1" * 8, "gzip data is damaged"),
    "deep": ('{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "line 1: JSON nested too deeply"),
    "bad item": (json.dumps([LOG[0], {"cached": 1}], indent=0), "line 10: Object missing"),
    "open array": (json.dumps(LOG)[:-1], "the array is never closed"),
    "batch input": ([{"custom_id": "a", "params": {}}], "line 1: not a batch result"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_names_the_file_the_line_and_the_cause(report, case):
    content, message = BAD[case]
    assert report(content).code == 2
    assert report.err.startswith(f"Error: {report.folder / 'turns0.jsonl'}")
    assert message in report.err
    assert report.out == ""


@pytest.mark.parametrize("content", ["a,b\n1,2\n", "[INFO] up\n", b"PK\x03\x04\xff\xfe", '{"a":1}'])
def test_an_unknown_format_is_told_the_known_ones(report, content):
    assert report(content).code == 2
    assert "Expected OTLP JSON, Anthropic or OpenAI batch results, or a log" in report.err


@pytest.mark.parametrize("library", ["plotly", "jinja2"])
def test_html_without_its_extra_says_what_to_install_before_reading(report, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    assert report("not even read", html=report.folder / "page.html").code == 2
    assert "pip install 'otel-prefixcache[html]'" in report.err
    assert report(LOG).code == 0


def test_a_missing_file_or_an_empty_folder_is_named(tmp_path, capsys):
    assert commands.report([tmp_path / "absent"], None, False, False) == 2
    assert commands.report([tmp_path], None, False, False) == 2
    absent, empty = capsys.readouterr().err.splitlines()
    assert absent == f"Error: {tmp_path / 'absent'}: No such file or directory."
    assert empty.startswith(f"Error: {tmp_path}: holds no model calls. Expected OTLP JSON")


@pytest.mark.parametrize("content", [jsonl(SPANS), json.dumps(SPANS, indent=1)])
def test_input_past_the_size_limit_is_refused(report, monkeypatch, content):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 500)
    assert report(content).code == 2
    assert "500 characters" in report.err


def test_an_input_total_that_leaves_out_cached_tokens_is_pointed_out(report):
    report.json([line | {"input_total": 3} for line in log()])
    assert "`cached` exceeds `input_total` in 11 of its turns" in report.err


def test_the_page_never_overwrites_an_input(report):
    target = report.folder / "turns0.jsonl"
    assert report(LOG, html=target).code == 2
    assert target.read_text() == jsonl(LOG)


def test_the_page_replaces_only_a_page(report):
    """`report --html *.jsonl` gives the first log as the page's name."""
    first_log, page = report.folder / "a.jsonl", report.folder / "page"
    first_log.write_text(GOOD)
    assert report(LOG, html=first_log).code == 2
    assert "a.jsonl: not a page" in report.err
    assert first_log.read_text() == GOOD
    page.touch()
    assert [report(LOG, html=page).code for _ in range(2)] == [0, 0]


def test_fail_on_miss(report):
    assert report(log("healthy"), fail_on_miss=True).code == 0
    assert report(log("flat_zero"), fail_on_miss=True).code == 1
    assert report(log("flat_zero")).code == 0


def test_real_agents_logs_read_as_mostly_healthy(report, recorded):
    curves = recorded("curves.jsonl.gz")
    lines = [
        {"session": c["id"], "turn": n, "input_total": t["input_total"], "cached": t["cache_read"]}
        for c in curves
        for n, t in enumerate(c["turns"], 1)
    ]
    result = report.json(lines)
    assert result["totals"]["turns"] == len(lines)
    assert len(result["sessions"]) == len(curves)
    assert result["patterns"]["healthy"] > 0.7 * len(curves)
