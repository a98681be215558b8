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

PROGRAMS = Path(__file__).with_name("programs")
PACKAGES = {
    "langgraph": ["langgraph", "langchain", "langchain-anthropic", "langchain-openai"],
    "pydantic_ai": ["pydantic-ai-slim[anthropic,openai]"],
    "openai_agents": ["openai-agents"],
    "tool_runner": ["anthropic"],
}
# These share a virtualenv. So do OpenInference's instrumentors, off unless asked for.
SHARING = {
    "litellm": "litellm",
    "smolagents": "smolagents",
    "mini_swe_agent": "mini-swe-agent",
    "strands": "strands-agents",
    "google_adk": "google-adk",
    "dspy": "dspy",
}
OPENINFERENCE = ["litellm", "smolagents", "google_adk"]
NO_PHONE_HOME = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "TRACELOOP_TELEMETRY": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MSWEA_SILENT_STARTUP": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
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


def programs_for(framework, also=()):
    """`also` names more packages to install, such as another instrumentor."""
    if framework in SHARING:
        peers = (f"openinference-instrumentation-{name}" for name in OPENINFERENCE)
        return cached_venv("agents", "pytest", *SHARING.values(), *peers, extras="anthropic,distro")
    return cached_venv("-".join([framework, *also]), *PACKAGES[framework], *also, extras="distro")


def environment_for(url, home, beside=None):
    """Points every client at one server, with dummy credentials and none of the user's files."""
    disabled = {"openai_agents", *OPENINFERENCE} - {beside}  # the first one's program turns it on
    return NO_PHONE_HOME | {
        "HOME": str(home),
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": ",".join(disabled),
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "unused",
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "unused",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GOOGLE_API_KEY": "unused",
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "unused",
        "AWS_SECRET_ACCESS_KEY": "unused",
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@pytest.fixture
def run_on(tmp_path):
    def run_on(framework, *arguments, also=(), beside=None, reply=desk, **env):
        programs = programs_for(framework, also)
        provider = SimulatedProvider(
            reply=reply, base_ttft=0.002, seconds_per_input_token=0, seconds_per_output_token=0
        )
        with provider.serve() as url, OtlpReceiver() as otlp:
            env = child_env(**otlp.env | env | environment_for(url, tmp_path, beside))
            command = programs / "opentelemetry-instrument", programs / "python"
            done = run(*command, PROGRAMS / f"on_{framework}.py", *arguments, env=env, cwd=tmp_path)
        return SimpleNamespace(
            calls=list(provider.calls), otlp=otlp, output=done.stdout, errors=done.stderr
        )

    return run_on
