import gzip
import json
import lzma
import random
import re
import tracemalloc

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.engine.verdict.replay import lineage
from otel_prefixcache.logs import documents, files, readers
from otel_prefixcache.logs.captures import spool
from otel_prefixcache.settings import Settings
from tests.captures.recorders import (
    EPOCH,
    FORMATS,
    KEY,
    OTHER_TRAFFIC,
    Call,
    causes,
    claude_trace,
    go_vcr,
    har,
    outline,
    parsed_yaml,
    ruby_json,
    traffic,
    vcrpy_json,
    vcrpy_yaml,
)
from tests.report.samples import jsonl, log
from tests.support.agents import FLAVOURS

each_format = pytest.mark.parametrize("write", FORMATS, ids=lambda write: write.__name__)
each_layout = pytest.mark.parametrize(
    "write", [har, claude_trace, vcrpy_yaml, ruby_json], ids=lambda write: write.__name__
)
SAVED_AS = {
    "gzip": lambda text: gzip.compress(text.encode(), 1),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "padded": lambda text: "\n" + text + "\n\0\0\0",
}


@pytest.fixture(scope="module")
def calls():
    calls, expected = traffic("system_time", "long_pause", "betas")
    assert expected == EXPECTED
    return calls


EXPECTED = ["settings_changed", "system_changed", "ttl_expired"]


@each_format
def test_every_format_gives_the_causes_whatever_its_order_and_other_traffic(report, calls, write):
    clean = report.json(har(calls))
    assert causes(clean) == EXPECTED
    assert clean["totals"]["turns"] == len(calls)
    mixed = [*calls, *OTHER_TRAFFIC]
    random.Random(1).shuffle(mixed)
    result = report.json(write(mixed))
    assert outline(result) == outline(clean)
    assert result["totals"]["cost_usd"] == pytest.approx(clean["totals"]["cost_usd"])
    assert result["totals"]["ttft_p50_s"] is None


@pytest.mark.parametrize("flavour", FLAVOURS[:3], ids=str)
def test_streams_of_every_api_are_read(report, flavour):
    calls, expected = traffic("tools_shuffled", flavour=flavour, stream=True)
    if flavour.api == "chat":
        assert "usage" in calls[0].response
    for write in (har, claude_trace, vcrpy_yaml):
        result = report.json(write(calls))
        assert causes(result) == expected
        assert result["verdict"]["judged"] == len(calls) - 1


@each_layout
@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_capture_was_saved_changes_nothing(report, calls, write, form):
    text = write(calls[:4])
    assert outline(report.json(SAVED_AS[form](text))) == outline(report.json(text))
    assert report.err == ""


@each_layout
def test_captures_split_or_joined_by_cat_are_one_run(report, calls, write):
    whole, early, late = outline(report.json(write(calls))), write(calls[:3]), write(calls[3:])
    assert outline(report.json(late, early)) == whole
    assert outline(report.json("\ufeff" + late + "\ufeff" + early)) == whole
    assert outline(report.json(early, late, late)) == whole


@each_layout
def test_a_torn_end_costs_only_the_last_call(report, calls, write):
    text = write(calls[:3])
    last_begins = len(write(calls[:2])) + 30
    for cut in range(last_begins, len(text) - 300, (len(text) - last_begins) // 9):
        result = report.json(text[:cut])
        assert result["totals"]["turns"] == 2
        assert result["verdict"]["not_judged"]["torn_line"] == 1
        assert "cut short" in report.err


def test_a_document_is_read_the_same_wherever_its_strides_end(report, calls, monkeypatch):
    texts = har(calls[:4]), claude_trace(calls[:4], indent=1)
    expected = outline(report.json(texts[0]))
    for stride in (1, 7, 1000):
        monkeypatch.setattr(documents, "_STRIDE", stride)
        monkeypatch.setattr(files, "_HEAD_CHARACTERS", 150 + stride)
        assert [outline(report.json(text)) for text in texts] == [expected] * 2


def test_numbers_written_as_text_or_floats_are_read(report, calls):
    expected = outline(report.json(har(calls)))
    assert outline(report.json(har(calls).replace('"status": 200', '"status": 200.0'))) == expected
    quoted = re.sub(r'"timestamp": ([\d.]+)', r'"timestamp": "\1"', claude_trace(calls))
    assert outline(report.json(quoted)) == expected


def test_a_websocket_to_a_model_is_counted_as_not_judged(report):
    socket = Call("wss://api.example.test/v1/responses", "", "", 101, method="GET")
    assert report.json(har([socket]))["verdict"]["not_judged"] == {"unreadable_request": 1}


def test_binary_traffic_as_mitmproxy_writes_it_is_skipped(report, calls):
    text = har([OTHER_TRAFFIC[-1], *calls]).replace("\\b", "\\udc96")
    assert "\\udc96" in text
    assert causes(report.json(text)) == EXPECTED


def test_unknown_times_stay_unknown(report, calls):
    result = report.json(vcrpy_yaml(calls, dated=False))
    assert causes(result) == ["provider_miss", "settings_changed", "system_changed"]
    assert result["totals"]["latency_p95_s"] is None
    assert report.json(vcrpy_yaml(calls))["totals"]["latency_p95_s"] is None
    timed = [report.json(write(calls))["totals"]["latency_p95_s"] for write in (har, go_vcr)]
    assert timed[0] == pytest.approx(timed[1], abs=1e-3)


def test_cassettes_with_no_times_are_not_compared_with_each_other(report):
    """The same test, recorded on two days, starts cold twice."""
    first, second = (vcrpy_yaml(traffic()[0], dated=False) for _ in range(2))
    result = report.json(first, second)
    assert (result["verdict"]["status"], len(result["sessions"])) == ("healthy", 2)


def test_calls_are_priced_at_their_own_times(report):
    """o3 went from $10 to $2 for a million input tokens in June 2025."""
    request = json.dumps({"model": "o3", "messages": [{"role": "user", "content": "Hello"}]})
    reply = json.dumps({"choices": [], "usage": {"prompt_tokens": 100_000, "completion_tokens": 0}})
    call = Call("https://api.example.test/v1/chat/completions", request, reply)
    costs = [
        report.json(har([call._replace(started=when)]))["totals"]["cost_usd"]
        for when in (1_746_000_000, EPOCH)
    ]
    assert costs == pytest.approx([1.0, 0.2])


def test_sorted_keys_yield_no_key_order_finding(report):
    calls, _ = traffic("schema_keys")
    assert "key_order" in report(claude_trace(calls), as_json=True).out
    for text in (claude_trace(calls, sort_keys=True), parsed_yaml(calls)):
        assert causes(report.json(text)) == ["provider_miss"]
        assert "key_order" not in report.out
        assert "sorted the requests' keys" in report.err


def test_a_sorted_file_is_not_compared_with_one_that_is_not(report):
    calls, _ = traffic("long_pause")
    report.json(claude_trace(calls[:3]), claude_trace(calls[3:], sort_keys=True))
    assert "key_order" not in report.out


def test_failed_and_half_recorded_calls_are_counted_and_not_judged(report, calls):
    last = calls[2]
    odd = [
        last._replace(status=529, response='{"error": {"type": "overloaded_error"}}'),
        last._replace(status=0, response=""),
        last._replace(request=last.request[:500], started=last.started + 1),
        last._replace(request="", started=last.started + 2),
        last._replace(response=""),
    ]
    not_judged = report.json(har([*calls[:2], *odd]))["verdict"]["not_judged"]
    assert not_judged == {"failed": 2, "unreadable_request": 2, "no_usage": 1, "nothing_earlier": 1}
    unanswered = json.loads(claude_trace([last])) | {"response": None}
    assert report.json([unanswered])["verdict"]["not_judged"] == {"failed": 1}


def test_no_prompt_text_or_key_reaches_an_output(report, calls):
    page = report.folder / "page.html"
    assert report(har(calls), html=page, as_json=True).code == 0
    written = page.read_text("utf-8") + report.out + report.err
    assert "system_changed" in written
    assert not re.search(f"{KEY}|You are an agent|Current time", written)
    assert KEY not in report(har(calls)).out


def test_a_folder_is_searched_and_its_other_files_counted(tmp_path, capsys, calls):
    contents = {
        ".claude-trace/early.jsonl": claude_trace(calls[:3]),
        "deep/er/late.har": har(calls[3:]),
        "turns.jsonl": jsonl(log()),
        "README.md": "# Notes\n",
        "package.json": '{\n  "type": "module"\n}',
        "empty": "",
        "image.png": "\x89PNG\0\0\1",
        "other.yaml": vcrpy_yaml(OTHER_TRAFFIC),
        ".git/HEAD": "ref",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "latin-1")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert commands.report([tmp_path, tmp_path / "turns.jsonl"], None, True, False) == 0
    out, err = capsys.readouterr()
    assert causes(json.loads(out)) == EXPECTED
    assert json.loads(out)["totals"]["turns"] == len(calls) + len(log())
    assert "passed over 5 of 8 files" in err


def test_a_damaged_capture_in_a_folder_is_named_and_the_rest_are_read(tmp_path, calls):
    (tmp_path / "good.har").write_text(har(calls[:2]))
    (tmp_path / "bad.har").write_text(har(calls[2:4]).replace('"time"', "time"))
    recording = readers.read([tmp_path])
    assert (len(recording.calls), recording.torn_lines) == (2, 1)
    assert re.match(r".*bad.har, line \d+: not valid JSON", recording.warnings[0])


BOMB = "".join(f"  a{n}: &a{n} [{f'*a{n - 1},' * 20}]\n" for n in range(1, 12))
BAD = {
    "only other traffic": (har(OTHER_TRAFFIC), "holds no model calls"),
    "no entries": (har([]), "holds no model calls"),
    "not an entry": ('{"log": {"entries": [\n5]}}', "line 2: Expected `object`"),
    "cut in its first call": (vcrpy_json(OTHER_TRAFFIC)[:99], "cut short before the end"),
    "broken YAML": ("interactions:\n- request: a: b\n" + "#\n" * 9, "line 2: not valid YAML"),
    "aliases without end": (f"interactions:\n- a0: &a0 word\n{BOMB}", "characters at most"),
    "deep YAML": ("interactions:\n- " + "[" * 5000 + "]" * 5000 + "\nversion: 1\n", "line 2"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_capture_names_the_cause(report, case):
    content, message = BAD[case]
    assert report(content).code == 2
    assert message in report.err


def test_a_yaml_tag_runs_nothing(report, calls):
    mark = report.folder / "ran"
    tagged = f"- run: !!python/object/apply:os.mkdir ['{mark}']\n  request:"
    assert causes(report.json(vcrpy_yaml(calls).replace("- request:", tagged))) == EXPECTED
    assert not mark.exists()


@each_layout
def test_memory_does_not_grow_with_the_prompts_read(tmp_path, monkeypatch, write):
    """Each fixed budget is made small, so that a small file passes it."""
    monkeypatch.setattr(lineage, "_MEMORY", 1_000_000)
    monkeypatch.setattr(spool, "_IN_MEMORY", 1000)
    monkeypatch.setattr(documents, "_STRIDE", 1000)
    monkeypatch.setattr(files, "_HEAD_CHARACTERS", 1000)
    reply = json.dumps({"content": [], "usage": {"input_tokens": 9}})

    def peak(count):
        texts = (f"{number}" + "x" * 100_000 for number in range(count))
        bodies = ({"model": "m", "messages": [{"role": "user", "content": t}]} for t in texts)
        path = tmp_path / "capture"
        path.write_text(write([Call("http://a/v1/messages", json.dumps(b), reply) for b in bodies]))
        tracemalloc.start()
        try:
            assert len(readers.read([path], None, Settings(max_memory_mb=0.2)).calls) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The lower of two, since any run may be the one in which a table of Python's own is resized.
    assert min(peak(60), peak(60)) - peak(10) < 1_000_000  # of the 5 MB added


@pytest.mark.parametrize("name", ["exchanges.jsonl.gz", "other-exchanges.jsonl.gz"])
def test_real_traffic_reads_the_same_in_every_layout(report, recorded, name):
    exchanges = [each for recording in recorded(name)[::5] for each in recording["exchanges"]]
    calls = [
        Call(each["url"], each["request"], each["response"], each["status"], EPOCH + n)
        for n, each in enumerate(exchanges)
        if isinstance(each.get("response"), str)
    ]
    results = [report.json(write(calls)) for write in (har, claude_trace, go_vcr)]
    assert "internal error" not in str([result["warnings"] for result in results])
    assert results[0]["totals"]["coverage"]["tokens"] > 0.7 * len(calls)
    assert "unreadable_request" not in results[0]["verdict"]["not_judged"]
    assert [outline(result)[::2] for result in results] == [outline(results[0])[::2]] * 3


def test_requests_that_wait_on_disk_cannot_be_read_there(report, calls, tmp_path, monkeypatch):
    in_memory, kept = outline(report.json(har(calls))), tmp_path / "spool"
    monkeypatch.setattr(spool, "_IN_MEMORY", len(calls[0].request))
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda: kept.open("w+b"))
    assert outline(report.json(har(calls))) == in_memory
    # Text, or a key stream that was used twice, would pack well.
    assert len(lzma.compress(kept.read_bytes(), preset=0)) > kept.stat().st_size > 10_000


@pytest.mark.parametrize("spell", [jsonl, json.dumps, lambda each: json.dumps(each, indent=1)])
def test_entries_taken_out_of_a_har_are_read_as_in_it(report, calls, spell):
    entries = json.loads(har(calls))["log"]["entries"]
    assert outline(report.json(spell(entries))) == outline(report.json(har(calls)))


def test_a_hars_other_traffic_may_have_any_shape(report, calls):
    document = json.loads(har(calls))
    document["log"]["entries"] += [
        {"startedDateTime": "", "request": {"url": "data:,"}},
        {"startedDateTime": "", "request": {"url": "http://a/b", "postData": ""}, "timings": []},
    ]
    assert outline(report.json(json.dumps(document))) == outline(report.json(har(calls)))


def test_a_har_entry_with_no_response_is_a_failed_call(report, calls):
    document = json.loads(har(calls))
    document["log"]["entries"][-1]["response"] = {"status": 0}
    failed = report.json(json.dumps(document))["verdict"]
    del document["log"]["entries"][-1]["response"]
    assert report.json(json.dumps(document))["verdict"] == failed
    assert failed["not_judged"]["failed"] == 1


def test_a_line_that_has_lost_both_ends_costs_only_itself(report, calls):
    lines = claude_trace(calls).splitlines()
    lines[1] = lines[1][5:200]
    assert report.json("\n".join(lines))["totals"]["turns"] == len(calls) - 1
    assert "line 2: skipped, because it is cut short" in report.err
