"""Each row of the advice table, on the real framework: the miss, its advice, and the cure."""

import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest

from otel_prefixcache.report.advice import NAMES, ROWS
from tests.support.programs import child_env, run
from tests.support.venvs import cached_venv

PROGRAMS = Path(__file__).with_name("programs")
TOGETHER = [
    *("strands-agents[anthropic]", "agno", "litellm", "langchain", "langchain-anthropic"),
    *("pydantic-ai-slim[anthropic]", "smolagents", "langchain-aws", "ipykernel"),
]
ENV = {
    "ANTHROPIC_API_KEY": "unused",
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_TESTING": "true",  # or a first run offers to upload its trace
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_DEFAULT_REGION": "us-east-1",
}


class Trial(NamedTuple):
    framework: str
    cause: str
    faulty: str  # Python: the options that miss
    cure: tuple[str, ...]  # what the advice says to add, to the letter
    cured: str | None = None  # the options that then result, if not simply both

    @property
    def mended(self):
        """The cure wins where both set an option."""
        return self.cured or f"**(dict({self.faulty}) | dict({', '.join(self.cure)}))"


STRANDS = 'cache_config=CacheConfig(strategy="auto")'
AGNO = "cache_system_prompt=True", 'request_params={"cache_control": {"type": "ephemeral"}}'
AGNO_ON = ", ".join(AGNO)
POINTS = (
    'cache_control_injection_points=[{"location": "message", "role": "system"}, '
    '{"location": "message", "index": -1}]'
)
HOUR = '"control": {"type": "ephemeral", "ttl": "1h"}'
MIDDLEWARE = "middleware=[AnthropicPromptCachingMiddleware()]"
LONG_MIDDLEWARE = 'AnthropicPromptCachingMiddleware(ttl="1h")'
PYDANTIC = 'model_settings={"cache": True}'
DATE = '_format="%Y-%m-%d"'
TRIALS = [
    Trial("strands", "no_breakpoint", "", (STRANDS,)),
    Trial("strands", "no_breakpoint", "bedrock=True", (STRANDS,)),
    Trial("strands", "no_breakpoint", "awaited=True", (STRANDS,)),
    Trial(
        "strands",
        "history_trimmed",
        f"turns=24, {STRANDS}",
        ("conversation_manager=SummarizingConversationManager()",),
    ),
    Trial(
        "strands", "ttl_expired", f"idle=400, {STRANDS}", ('cache_config=CacheConfig(ttl="1h")',)
    ),
    Trial("agno", "no_breakpoint", "turns=4", AGNO),
    Trial("agno", "history_not_cached", f"turns=4, {AGNO[0]}", AGNO),
    Trial(
        "agno",
        "system_changed",
        f"turns=4, add_datetime_to_context=True, {AGNO_ON}",
        (f"datetime{DATE}",),
    ),
    Trial("agno", "history_trimmed", f"turns=7, {AGNO_ON}", ("num_history_runs=100",)),
    Trial(
        "agno",
        "ttl_expired",
        f"turns=4, idle=400, {AGNO_ON}",
        ("extended_cache_time=True", AGNO[1].replace('"}}', '", "ttl": "1h"}}')),
    ),
    Trial("litellm", "no_breakpoint", "", (POINTS,)),
    Trial(
        "litellm",
        "ttl_expired",
        f"idle=400, {POINTS}",
        (HOUR,),
        f"idle=400, {POINTS.replace('}', f', {HOUR}}}')}",
    ),
    Trial("langchain", "no_breakpoint", "", (MIDDLEWARE,)),
    Trial("langchain", "no_breakpoint", "", ('cache_control={"type": "ephemeral"}',)),
    Trial(
        "langchain",
        "ttl_expired",
        f"idle=400, {MIDDLEWARE}",
        (LONG_MIDDLEWARE,),
        f"idle=400, middleware=[{LONG_MIDDLEWARE}]",
    ),
    Trial(
        "langchain", "no_breakpoint", "bedrock=True", (MIDDLEWARE.replace("Anthropic", "Bedrock"),)
    ),
    Trial("pydantic_ai", "no_breakpoint", "", (PYDANTIC,)),
    Trial(
        "pydantic_ai",
        "history_not_cached",
        'model_settings={"anthropic_cache_instructions": True}',
        (PYDANTIC,),
    ),
    Trial(
        "pydantic_ai", "ttl_expired", f"idle=400, {PYDANTIC}", ('model_settings={"cache": "1h"}',)
    ),
    Trial("crewai", "history_not_cached", "turns=1, tools=[look_up]", ("is_litellm=True", POINTS)),
    Trial(
        "crewai", "system_changed", 'inject_date=True, date_format="%H:%M:%S.%f"', (f"date{DATE}",)
    ),
    Trial("smolagents", "no_breakpoint", "", (POINTS,)),
]


def programs_of(framework):
    if framework == "crewai":  # it pins old SDKs
        return cached_venv("crewai", "crewai[anthropic,litellm]<1.15.54")
    return cached_venv("frameworks", *TOGETHER)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Importing a framework takes seconds, so one process plays all of its trials."""

    @cache
    def reports(framework):
        own = [trial for trial in TRIALS if trial.framework == framework]
        options = sorted({each for trial in own for each in (trial.faulty, trial.mended)})
        folder = tmp_path_factory.mktemp(framework)
        command = programs_of(framework) / "python", PROGRAMS / f"on_{framework}.py"
        run(*command, json.dumps(options), env=child_env(**ENV, HOME=str(folder)), cwd=folder)
        return json.loads((folder / "reports.json").read_text())

    return reports


def test_every_row_is_tried():
    for row in ROWS:
        own = [t for t in TRIALS if t.framework == row.framework and t.cause in row.causes]
        assert any(f"`{trial.cure[-1]}`" in row.advice for trial in own), row


@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: f"{trial.framework}-{trial.cause}")
def test_the_advice_names_the_setting_that_cures_the_miss(reports, trial):
    before, after = (reports(trial.framework)[each] for each in (trial.faulty, trial.mended))
    assert [finding["cause"] for finding in before["findings"]] == [trial.cause]
    assert (after["findings"], after["fixes"]) == ([], [])
    assert after["reads"][-1] > before["reads"][-1]  # by the provider's own count
    finding, fix = before["findings"][0], before["fixes"][0]
    assert finding["advice"] == fix["advice"]
    assert finding["advice"].startswith(f"{NAMES[trial.framework]}: ")
    for setting in trial.cure:
        assert f"`{setting}`" in finding["advice"]
    if trial.cause in ("system_changed", "history_trimmed"):  # the others need token counts
        assert finding["advice"] in before["guard"]
    source = finding["places"][0]["source"]
    assert (source["kind"], source["code"].endswith("# CALLS")) == ("call", True), source


def test_an_upgrade_cures_crewai(tmp_path):
    python = cached_venv("crewai-upgraded", "crewai[anthropic]>=1.15.56") / "python"
    options, env = "turns=1, tools=[look_up]", child_env(**ENV, HOME=str(tmp_path))
    run(python, PROGRAMS / "on_crewai.py", json.dumps([options]), env=env, cwd=tmp_path)
    report = json.loads((tmp_path / "reports.json").read_text())[options]
    assert report["findings"] == []
    assert all(before < after for before, after in pairwise(report["reads"]))


def test_a_saved_run_keeps_the_frameworks_advice(tmp_path):
    programs = programs_of("pydantic_ai")
    command, env = programs / "otel-prefixcache", child_env(**ENV)
    program = programs / "python", PROGRAMS / "on_pydantic_ai.py", '[""]'
    run(command, "run", "--save", "run.jsonl", "--", *program, env=env, cwd=tmp_path)
    report = json.loads(run(command, "report", "--json", "run.jsonl", cwd=tmp_path).stdout)
    assert PYDANTIC in report["findings"][0]["advice"]
    assert PYDANTIC in report["fixes"][0]["advice"]


def test_the_guard_in_a_notebook(tmp_path):
    """A real kernel, whose cells are in no file."""
    command = programs_of("notebook") / "python", PROGRAMS / "notebook.py"
    done = run(*command, env=child_env(HOME=str(tmp_path)), cwd=tmp_path)
    report, failure = (re.sub(r"\x1b\[[\d;]*m", "", each) for each in json.loads(done.stdout))
    assert "Broken" in report
    assert "input tokens read from the cache" in report
    for shown in (report, failure):
        assert "Cell In[3]:2 makes the changing text" in shown
        assert 'return f"Time now: 09:1{turn}. {RULES}"' in shown
        assert "site-packages" not in shown
    assert "Cell In[4]:5 changes what was already sent" in failure
