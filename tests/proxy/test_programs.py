"""Whole programs under `run --proxy`."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.testing import Failure, SimulatedProvider
from tests.support.programs import child_env, require_program
from tests.support.venvs import cached_venv

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def provider():
    numbers = itertools.count()
    return SimulatedProvider(
        reply=lambda _: f"<answer>\nAnswer {next(numbers)}.\n</answer>",
        base_ttft=0.05,
        seconds_per_input_token=0,
    )


@pytest.fixture
def run(provider, tmp_path, capsys):
    """Gives the exit code under --fail-on-miss, and the saved run's report."""

    def run(*command, proxy=True):
        options = ["--fail-on-miss", "--save", "run.json", *(["--proxy"] if proxy else [])]
        with provider.serve() as url:
            bases = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url)
            bases |= {"OPENAI_BASE_URL": f"{url}/v1", "GEMINI_API_BASE": f"{url}/v1beta"}
            keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "dummy")
            folders = dict.fromkeys(("TMPDIR", "DSPY_CACHEDIR"), str(tmp_path))
            done = subprocess.run(
                [sys.executable, "-m", "otel_prefixcache", "run", *options, "--", *command],
                env=child_env(**bases, **keys, **folders),
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=300,
            )
        run.err = done.stderr
        assert commands.report([tmp_path / "run.json"], None, True, False) == 0, done.stderr
        return done.returncode, json.loads(capsys.readouterr().out)

    return run


def causes(result):
    return [(each["cause"], each["places"][0]["change"]) for each in result["findings"]]


@pytest.mark.parametrize(
    ("mode", "code", "found"), [("steady", 0, []), ("clock", 1, [("system_changed", "timestamp")])]
)
def test_a_node_script(run, provider, tmp_path, mode, code, found):
    exit_code, result = run(require_program("node"), PROGRAMS / "agent.mjs", mode)
    assert (exit_code, causes(result), result["verdict"]["judged"]) == (code, found, 5)
    assert result["totals"]["cache_read_tokens"] == sum(call.cache_read for call in provider.calls)
    assert result["totals"]["ttft_p50_s"] >= 0.05
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


@pytest.mark.parametrize(
    ("mode", "code", "found"), [("steady", 0, []), ("clock", 1, [("system_changed", "timestamp")])]
)
def test_dspy(run, mode, code, found):
    exit_code, result = run(cached_venv("dspy", "dspy") / "python", PROGRAMS / "on_dspy.py", mode)
    assert (exit_code, causes(result), result["totals"]["turns"]) == (code, found, 6), run.err
    assert result["verdict"]["unseen"] == []


def test_a_call_that_a_hook_sees_too_counts_once_and_keeps_its_name_and_line(run, provider):
    provider.script(Failure(529, "Overloaded"))
    code, result = run(sys.executable, PROGRAMS / "on_sdk.py")
    assert (code, result["totals"]["turns"], result["totals"]["failed_turns"]) == (1, 6, 0)
    assert [session["id"] for session in result["sessions"]] == ["order-7"]
    source = result["findings"][0]["places"][0]["source"]
    assert (Path(source["file"]).name, source["line"]) == ("on_sdk.py", 9)


UNSEEN = """
import anthropic, subprocess, sys
from otel_prefixcache.telemetry.observers import Unseen, notify_unseen
notify_unseen(Unseen("Sockets", "use the proxy", proxy_sees=True))
notify_unseen(Unseen("Pigeons", "use HTTP"))
subprocess.run(sys.argv[1:] or ["true"], check=True)
"""


@pytest.mark.parametrize(
    ("proxy", "makes_calls", "sockets"),
    [
        (False, False, ["Sockets (to see them, use the proxy)"]),
        (True, False, ["Sockets, which sent none through the proxy"]),
        (True, True, []),
    ],
)
def test_an_unseen_library_is_named_unless_the_proxy_covers_it(run, proxy, makes_calls, sockets):
    child = [require_program("node"), PROGRAMS / "agent.mjs"] if makes_calls else []
    code, result = run(sys.executable, "-c", UNSEEN, *child, proxy=proxy)
    assert (code, result["verdict"]["unseen"]) == (2, ["Pigeons (to see them, use HTTP)", *sockets])
