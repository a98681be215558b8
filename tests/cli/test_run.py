import json
import os
import re
import signal
import sys

import pytest

from tests.support.programs import LAUNCHER, pointed_at
from tests.support.providers import instant_provider

PYTHON = sys.executable
AGENT = """\
import openai

RULES = "Keep the swordfish secret. " + "Be brief and exact. " * 400


def talk(turns=2, stable=False):
    client, history = openai.OpenAI(), []
    for turn in range(turns):
        history.append({"role": "user", "content": f"Question {turn}"})
        system = RULES if stable else f"Current time: 09:0{turn}\\n{RULES}"
        messages = [{"role": "system", "content": system}, *history]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})
"""


@pytest.fixture
def served(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    with instant_provider().serve() as url:
        yield pointed_at(url)


def python(code):
    return "--", PYTHON, "-c", code


def test_arguments_input_output_and_exit_code_pass_through(cli):
    code = "import sys; print(sys.argv[1:], input()); print('aside', file=sys.stderr); sys.exit(7)"
    done = cli("run", PYTHON, "-c", code, "--html", "a b", stdin="typed\n")
    assert (done.returncode, done.stdout) == (7, "['--html', 'a b'] typed\n")
    assert done.stderr.startswith("aside\nWarning: no model calls were seen")


def test_it_names_the_line_and_leaves_no_prompt_text_on_disk(cli, served, tmp_path):
    options = "--fail-on-miss", "--save", "turns.json", "--html", "page.html"
    done = cli("run", *options, *python("import agent; agent.talk(5)"), env=served)
    assert done.returncode == 1
    assert "flat_zero" in done.stderr
    assert r"after    Current time: 09:01\nKeep the swordfish" in done.stderr
    assert "agent.py:10 makes the changing text" in done.stderr
    for name in ("turns.json", "page.html"):
        saved = (tmp_path / name).read_text()
        assert "agent.py" in saved
        assert "swordfish" not in saved
        assert "Current time" not in saved

    again = json.loads(cli("report", "--json", "turns.json").stdout)
    assert [(s["pattern"], s["turns"]) for s in again["sessions"]] == [("flat_zero", 5)]
    (finding,) = again["findings"]
    assert f"{finding['missed_tokens']:,} tokens lost" in done.stderr
    assert finding["wasted_usd"] > 0
    assert finding["places"][0]["source"]["line"] == 10


def test_excerpts_and_tasks_are_saved_when_asked(cli, served):
    code = "import agent, otel_prefixcache\nwith otel_prefixcache.session('job') as s:\n"
    code += " agent.talk(); s.succeeded()"
    env = served | {"OTEL_PREFIXCACHE_CAPTURE_EXCERPT": "true"}
    assert cli("run", "--save", "turns.json", *python(code), env=env).returncode == 0
    out = cli("report", "turns.json").stdout
    assert "swordfish" in out
    assert "Cost per success" in out


def test_a_stable_agent_passes_fail_on_miss(cli, served):
    done = cli("run", "--fail-on-miss", *python("import agent; agent.talk(5, True)"), env=served)
    assert done.returncode == 0
    assert "healthy" in done.stderr
    assert "No misses" in done.stderr


def test_fail_on_miss_does_not_pass_a_program_that_made_no_calls(cli):
    assert cli("run", "--fail-on-miss", *python("pass")).returncode == 2


@pytest.mark.parametrize(
    ("ending", "code"),
    [("1 / 0", 1), ("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", 137)],
    ids=["exception", "no clean-up", "killed"],
)
def test_no_turn_is_lost_in_a_crash(cli, served, ending, code):
    done = cli("run", *python(f"import agent, os; agent.talk(3); {ending}"), env=served)
    assert done.returncode == code
    assert "1 session, 3 turns" in done.stderr


def test_a_process_for_each_turn_gets_its_cause_and_line(cli, served, tmp_path):
    (tmp_path / "turn.py").write_text(
        "import agent, openai, sys\n"
        "turn = int(sys.argv[1])\n"
        "system = f'Time on this turn: 09:0{turn} {agent.RULES}'\n"
        "said = [('system', system), ('user', 'Hi'), ('assistant', 'Yes?'), ('user', 'Go on')]\n"
        "messages = [{'role': role, 'content': text} for role, text in said[: 2 * turn]]\n"
        "openai.OpenAI().chat.completions.create(model='gpt-4o', messages=messages)\n"
    )
    script = f"{PYTHON} turn.py 1 && {PYTHON} turn.py 2"
    done = cli("run", "--fail-on-miss", "--", "sh", "-c", script, env=served)
    assert done.returncode == 1
    assert "system_changed" in done.stderr
    assert "turn.py:3 makes the changing text" in done.stderr


def test_fail_on_miss_does_not_pass_one_call_with_nothing_to_compare(cli, served):
    done = cli("run", "--fail-on-miss", *python("import agent; agent.talk(1)"), env=served)
    assert done.returncode == 2
    assert "Unknown: no call could be judged" in done.stderr


def test_programs_get_a_fresh_hash_key_unless_the_user_set_one(cli):
    name = "OTEL_PREFIXCACHE_HASH_KEY"
    keys = [cli("run", "printenv", name, env=env).stdout.strip() for env in ({}, {}, {name: "own"})]
    assert len(set(keys)) == 3
    assert (len(keys[0]), keys[2]) == (64, "own")


def test_child_processes_are_covered(cli, served):
    code = """
import multiprocessing, subprocess, sys, agent
worker = multiprocessing.get_context("fork").Process(target=agent.talk, args=(2,))
worker.start()
worker.join()
subprocess.run(["sh", "-c", f"{sys.executable} -c 'import agent; agent.talk(3)'"])
"""
    assert "2 sessions, 5 turns" in cli("run", *python(code), env=served).stderr


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c", "kill -INT", "kill"],
)
def test_a_signal_reaches_the_program_once_and_the_report_follows(start, served, send, number):
    code = f"""
import signal, time, agent
agent.talk()
got = []
signal.signal({number:d}, lambda *_: got.append(1))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
raise SystemExit(40 + len(got))
"""
    process = start("run", *python(code), env=served)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 41
    assert "system_changed" in err


def test_an_unhandled_ctrl_c_gives_the_report_and_130(start, served):
    code = "import agent, time; agent.talk(); print('ready', flush=True); time.sleep(60)"
    process = start("run", *python(code), env=served)
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert err.count("KeyboardInterrupt") == 1
    assert "system_changed" in err


def test_the_programs_own_instrumentation_still_gets_its_spans(cli, served):
    code = """
import agent
from opentelemetry.sdk.trace import TracerProvider, export
from otel_prefixcache import PrefixCacheInstrumentor
provider = TracerProvider()
printer = export.ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")
provider.add_span_processor(export.SimpleSpanProcessor(printer))
PrefixCacheInstrumentor().instrument(tracer_provider=provider)
agent.talk()
"""
    done = cli("run", *python(code), env=served)
    assert done.stdout == "chat gpt-4o\n" * 2
    assert "1 session, 2 turns" in done.stderr


def test_prices_set_in_the_programs_code_count_even_with_the_sdk_disabled(cli, served):
    code = """
import agent, otel_prefixcache
prices = {"gpt-4o": {"input": 1e6, "output": 0, "cache_read": 1e6}}
otel_prefixcache.PrefixCacheInstrumentor().instrument(prices=prices)
agent.talk()
"""
    done = cli("run", *python(code), env=served | {"OTEL_SDK_DISABLED": "true"})
    tokens = re.search(r"of ([\d,]+) input tokens", done.stderr)[1]
    assert f"${tokens}.00" in done.stderr


def test_it_works_around_opentelemetry_instrument(cli, served):
    env = served | {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
    done = cli("run", "--", LAUNCHER, PYTHON, "-c", "import agent; agent.talk()", env=env)
    assert "1 session, 2 turns" in done.stderr


def test_the_programs_own_sitecustomize_still_runs(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("NAME = 'theirs'")
    code = "import sys; print(sys.modules['sitecustomize'].NAME)"
    assert cli("run", *python(code), env={"PYTHONPATH": str(tmp_path)}).stdout == "theirs\n"


def test_the_program_imports_none_of_the_reports_libraries(cli, served):
    code = "import sys, agent; agent.talk(); print(*sys.modules)"
    loaded = set(cli("run", *python(code), env=served).stdout.split())
    assert "otel_prefixcache.capture.recorder" in loaded
    assert not loaded & {"rich", "typer", "jinja2", "plotly", "otel_prefixcache.report"}


def test_a_process_with_no_sdk_is_not_instrumented(cli):
    loaded = cli("run", *python("import sys; print(*sys.modules)")).stdout.split()
    assert "otel_prefixcache.cli.run.hook" in loaded
    assert "opentelemetry" not in loaded


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--", "./absent"), "cannot run ./absent: No such file"),
        (("agent.py",), "as in: run -- python agent.py"),
        (("--save", "no/folder.json", *python("print('ran')")), "no/folder.json: No such file"),
        (("--html", ".", *python("print('ran')")), ".: Is a directory"),
        (("--save", "a", "--html", "a", *python("print('ran')")), "a: named twice"),
        ((), "Missing argument"),
    ],
)
def test_bad_usage_stops_before_the_program_starts(cli, arguments, message):
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
