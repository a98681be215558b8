"""Find a timestamp with `run`, move it, and see a real prefix cache recover."""

import json
import sys

import pytest

from tests.support.example import AGENT
from tests.support.llama import MODEL, LlamaServer

ORDER = ", ".join(f"{number} of part {number}" for number in range(1, 16))
QUESTIONS = [f"Can we fill order {number}: {ORDER}?" for number in range(1, 6)]
AT_THE_TOP = "agent.step(now + INSTRUCTIONS, history)"
IN_THE_TAIL = "agent.step(INSTRUCTIONS, history)"
ASKED = 'history.append({"role": "user", "content": question})'
STAMPED = 'history.append({"role": "user", "content": f"{question} (at {datetime.now(UTC)})"})'


@pytest.fixture
def llama(tmp_path):
    # Left alone, the test model can reply with no text, and so no TTFT. This makes it say a word.
    with LlamaServer(tmp_path, "--logit-bias", "260+1000") as server:
        yield server


def test_moving_the_named_line_to_the_tail_mends_the_cache(cli, llama, tmp_path):
    def run(source):
        (tmp_path / "agent.py").write_text(source)
        options = "--api", "chat", "--model", MODEL, "--max-tokens", "4", "--timestamp"
        command = sys.executable, "agent.py", *options, *QUESTIONS
        done = cli("run", "--save", "turns.json", "--", *command, env=llama.env)
        assert done.returncode == 0, done.stderr
        return done.stderr, json.loads(cli("report", "--json", "turns.json").stdout)

    source = AGENT.read_text()
    (line,) = (n for n, text in enumerate(source.splitlines(), 1) if "Current time:" in text)
    shown, before = run(source)
    assert f"agent.py:{line} makes the changing text" in shown
    assert [finding["cause"] for finding in before["findings"]] == ["system_changed"]
    assert before["sessions"][0]["pattern"] == "flat_zero"

    assert AT_THE_TOP in source
    assert ASKED in source
    _, after = run(source.replace(AT_THE_TOP, IN_THE_TAIL).replace(ASKED, STAMPED))
    assert after["findings"] == []
    assert after["sessions"][0]["pattern"] == "healthy"
    assert after["totals"]["hit_ratio"] > before["totals"]["hit_ratio"]
    assert after["totals"]["ttft_p50_s"] > 0
