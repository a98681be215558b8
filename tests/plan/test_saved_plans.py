"""A saved run keeps its plan, and nothing from which its prompts could be guessed."""

import json
from functools import partial
from pathlib import Path

import msgspec
import pytest

from otel_prefixcache.logs import otlp
from otel_prefixcache.model.exchange import Route
from otel_prefixcache.model.prompt import Row
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from otel_prefixcache.testing import SimulatedProvider
from otel_prefixcache.wire import read_prompt
from tests.captures.recorders import EPOCH, har, recording_client
from tests.plan.runs import BUGS, Program, record
from tests.support.agents import CLAUDE, FLAVOURS

RELEASED = Path(__file__).parents[1] / "report" / "saved" / "0.1.0.jsonl"
BROKEN = Program(CLAUDE, ["system_time", "results_cut", "no_marker"], turns=6)


@pytest.fixture
def saved(telemetry, report):
    def save(program):
        provider = SimulatedProvider()
        telemetry.instrument(clock=provider.clock.now)
        recording = record(lambda: program.run(provider))
        live = summarise(recording, Settings.load()).without_prompt_text()
        return b"".join(otlp.lines(recording, excerpts=False)), live, provider

    return save


def test_a_saved_run_has_the_plan_of_the_live_one(saved, report):
    file, live, _ = saved(BROKEN)
    fixes = report.json(file)["fixes"]
    assert [fix["cause"] for fix in fixes] == [
        "system_changed",
        "history_rewritten",
        "no_breakpoint",
    ]
    assert fixes == json.loads(msgspec.json.encode(live.fixes))
    assert fixes[-1]["hit_ratio"] > 0.5


def test_it_holds_neither_text_nor_the_hash_of_any_block(saved):
    file, _, provider = saved(BROKEN)
    text = file.decode()
    prompt = read_prompt("messages", json.dumps(provider.calls[-1].body).encode(), Route())
    for index in range(prompt.end):
        assert prompt.source.block(index).text()[-24:] not in text
        for name in Row.__struct_fields__[:3]:
            value = getattr(prompt.row(index), name)
            assert str(value) not in text
            assert f"{value:x}" not in text
    assert "Current time" not in text
    assert "fetched_at" not in text


def test_two_saved_runs_make_one_plan(saved, report):
    files = [saved(p)[0] for p in (BROKEN, Program(FLAVOURS[1], ["window", "system_id"], turns=6))]
    apart = [report.json(file)["fixes"][-1]["cost_usd"] for file in files]
    assert report.json(*files)["fixes"][-1]["cost_usd"] == pytest.approx(sum(apart))


def test_a_released_run_has_a_plan_with_no_predictions(saved, report):
    alone = report.json(RELEASED.read_bytes())
    assert {fix["cause"] for fix in alone["fixes"]} == {each["cause"] for each in alone["findings"]}
    mixed = report.json(RELEASED.read_bytes(), saved(BROKEN)[0])
    assert len(mixed["fixes"]) > len(alone["fixes"])
    for fix in alone["fixes"] + mixed["fixes"]:
        assert (fix["hit_ratio"], fix["cost_usd"], fix["saved_s"]) == (None, None, None)


def test_damaged_remedies_get_a_message(saved, report):
    file = saved(BROKEN)[0].replace(rb"\"input\":", rb"\"input\":-")
    assert report(file).code == 2
    assert report.err.startswith("Error: ")


@pytest.mark.parametrize("flavour", [CLAUDE, FLAVOURS[1]], ids=str)
def test_the_plan_of_a_capture_matches_real_reruns(report, flavour):
    program = Program(flavour, ["tools_shuffled", "system_time", "results_cut"], turns=8)

    def capture(mended):
        provider, calls = SimulatedProvider(), []
        for sdk in ("anthropic", "openai"):
            http = recording_client(
                sdk, provider.transport(sdk), calls, lambda: EPOCH + provider.clock.now()
            )
            setattr(provider, sdk, partial(getattr(provider, sdk), http_client=http))
        program.run(provider, mended)
        return report.json(har(calls).encode())

    fixes = capture([])["fixes"]
    assert [fix["cause"] for fix in fixes] == [BUGS[name].cause for name in program.bugs]
    assert "Current time" not in json.dumps(fixes)
    for made, fix in enumerate(fixes, 1):
        real = capture(program.bugs[:made])["totals"]
        assert fix["hit_ratio"] == pytest.approx(real["hit_ratio"], abs=0.05)
        assert fix["cost_usd"] == pytest.approx(real["cost_usd"], rel=0.1)
