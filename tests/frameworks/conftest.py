"""Runs a program of ./programs, untouched, under opentelemetry-instrument."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_prefixcache.testing import Reply, SimulatedProvider, ToolCall
from tests.support.otlp import OtlpReceiver
from tests.support.programs import child_env, run
from tests.support.venvs import cached_venv

PACKAGES = {
    "langgraph": ["langgraph", "langchain", "langchain-anthropic", "langchain-openai"],
    "pydantic_ai": ["pydantic-ai-slim[anthropic,openai]"],
    "openai_agents": ["openai-agents"],
    "tool_runner": ["anthropic"],
    "litellm": ["litellm"],
}
NO_PHONE_HOME = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "openai_agents",  # its program turns it on
    "TRACELOOP_TELEMETRY": "false",
    "LITELLM_MODE": "PRODUCTION",  # or it reads .env files
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def look_up(*order):
    return ToolCall("look_up", {"order": "-".join(order), "detail": 60})


def desk(body):
    """Answers each question with one tool call, then two at once, then words."""
    last = json.dumps(body["messages"][-1] if "messages" in body else body["input"][-1])
    if asked := re.search(r"I am (\w+)\. Where is parcel (\d)", last):
        return Reply("Let me look.", [look_up(*asked.groups(), "a")])
    if found := re.search(r"scan 0 of (\w+)-(\d)-(\w)", last):
        name, parcel, box = found.groups()
        if box == "a":
            return Reply("", [look_up(name, parcel, "b"), look_up(name, parcel, "c")])
        return f"{name}, parcel {parcel} is in Zürich."
    return "Hello."


@pytest.fixture
def run_on(tmp_path):
    def run_on(framework, *arguments, also=(), **env):
        """`also` names more packages to install, such as another instrumentor."""
        name = "-".join([framework, *also])
        programs = cached_venv(name, *PACKAGES[framework], *also, extras="distro")
        program = Path(__file__).with_name("programs") / f"on_{framework}.py"
        provider = SimulatedProvider(
            reply=desk, base_ttft=0.002, seconds_per_input_token=0, seconds_per_output_token=0
        )
        with provider.serve() as url, OtlpReceiver() as otlp:
            env = NO_PHONE_HOME | otlp.env | env
            env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "unused"}
            env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused"}
            command = programs / "opentelemetry-instrument", programs / "python", program
            done = run(*command, *arguments, env=child_env(**env), cwd=tmp_path)
        return SimpleNamespace(calls=list(provider.calls), otlp=otlp, output=done.stdout)

    return run_on
