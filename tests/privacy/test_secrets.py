"""Under default settings a secret reaches no span, metric, log line or saved file."""

import contextlib
import gc
import json
import logging
import sys

import pytest

from tests.calls.apis import MAIN_APIS, event
from tests.calls.server import Answer, ScriptedServer, document, events
from tests.privacy import leaky
from tests.support.otlp import OtlpReceiver
from tests.support.programs import BIN, LAUNCHER, child_env, run

SECRET = "zq7hunter2xk"
CALLS = len(leaky.APIS) * (len(leaky.PLACES) + 4)


def exported(telemetry, caplog):
    ours = [record for record in caplog.records if record.name.startswith("otel_prefixcache")]
    lines = [caplog.handler.format(record) for record in ours]
    spans = [span.to_json() for span in telemetry.spans]
    return "\n".join([*spans, telemetry.reader.get_metrics_data().to_json(), *lines])


@pytest.mark.parametrize("api", leaky.APIS)
def test_a_secret_in_each_part_of_a_request(telemetry, caplog, api):
    caplog.set_level(logging.DEBUG, "otel_prefixcache")
    calls = leaky.run(api, SECRET)
    assert len(telemetry.turns) == calls
    assert {turn.get("miss.cause") for turn in telemetry.turns} >= {
        *("system_changed", "tools_changed", "context_changed", "history_rewritten"),
        *("settings_changed", "scope_changed"),
    }
    assert [bool(turn.get("error.type")) for turn in telemetry.turns[-3:]] == [False, True, True]
    assert "flat_zero" in caplog.text
    assert SECRET not in exported(telemetry, caplog)


def test_the_search_finds_it_when_excerpts_are_turned_on(telemetry, caplog):
    telemetry.instrument(capture_excerpt=True)
    leaky.run("messages", SECRET)
    assert SECRET in exported(telemetry, caplog)


def replies_that_quote_it(api):
    sentence = f"Could not read '{SECRET}'"
    for error in (
        SECRET,
        {"message": SECRET, "param": SECRET},
        {"type": sentence, "code": sentence},
        {SECRET: SECRET},
    ):
        yield document({"error": error}, 400)
        yield document({"error": error})
        yield events(*api.opening, event("error", error=error))
        yield events(event("response.failed", response={"status": "failed", "error": error}))
    yield events(event("error", message=SECRET, code=sentence))
    yield document(api.reply | {"usage": {SECRET: SECRET, "input_tokens": SECRET}})
    yield document(api.reply | {"diagnostics": {"cache_miss_reason": {"type": sentence}}})
    yield document(api.reply | {"prompt_cache_diagnostics": {"reason": sentence}})
    yield Answer([f"<html>{SECRET}</html>".encode()], 502, "text/html")
    yield Answer([json.dumps({SECRET: SECRET}).encode()[:-3]])
    yield events(f"data: {{{SECRET}\n\n".encode())


@pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)
def test_a_secret_in_the_providers_error(telemetry, caplog, api):
    caplog.set_level(logging.DEBUG, "otel_prefixcache")
    answers = list(replies_that_quote_it(api))
    with ScriptedServer() as server, api.client(server.url) as client:
        for answer in answers:
            server.script(answer)
            streamed = answer.content_type == "text/event-stream"
            with contextlib.suppress(Exception):
                list(api.resource(client).create(**api.request, stream=streamed))
    gc.collect()  # Old SDKs leave a stream open when they raise on its error event.
    assert len(telemetry.turns) == len(answers)
    assert SECRET not in exported(telemetry, caplog)


def test_what_goes_over_otlp():
    with OtlpReceiver() as otlp:
        # The Anthropic SDK's own spans are not ours to answer for.
        env = child_env(SECRET=SECRET, ANTHROPIC_OPEN_TELEMETRY="false", **otlp.env)
        done = run(LAUNCHER, sys.executable, leaky.__file__, env=env)
    assert len(otlp.spans()) == otlp.total("prefixcache.turns") == CALLS
    assert not [path for path, body in otlp.received if SECRET.encode() in body]
    assert SECRET not in done.stdout + done.stderr


def test_the_files_that_run_and_report_save(tmp_path):
    home = dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path))
    env, command = child_env(SECRET=SECRET, COLUMNS="400", **home), BIN / "otel-prefixcache"
    files = "--save", "calls.jsonl", "--html", "run.html"
    done = run(command, "run", *files, "--", sys.executable, leaky.__file__, env=env, cwd=tmp_path)
    assert SECRET in done.stdout + done.stderr  # The user's own terminal does show excerpts.
    again = run(command, "report", "calls.jsonl", "--html", "again.html", "--json", cwd=tmp_path)
    assert sum(session["turns"] for session in json.loads(again.stdout)["sessions"]) >= CALLS - 6
    saved = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.name for path in saved} == {"calls.jsonl", "run.html", "again.html"}
    assert not [path for path in saved if SECRET.encode() in path.read_bytes()]
    assert SECRET not in again.stdout + again.stderr
