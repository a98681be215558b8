"""Outside programs that some tests need."""

import os
import shutil
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path.home() / ".cache" / "otel-prefixcache"
BIN = Path(sysconfig.get_path("scripts"))
LAUNCHER = BIN / "opentelemetry-instrument"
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


def unavailable(reason):
    """Skip on a user's machine, but fail in CI, where everything is meant to be installed."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_program(name):
    """The path of a program on PATH."""
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def child_env(**extra):
    """The environment for a child process, less any key, address or exporter of the user's."""
    private = ("OTEL_", "ANTHROPIC_", "OPENAI_", "AZURE_", "LOGFIRE_", "PYTHONPATH", "VIRTUAL_ENV")
    private += ("AWS_", "GOOGLE_", "GEMINI_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling the SDKs afresh takes seconds a process
    return kept | NO_PHONE_HOME | {"OTEL_PREFIXCACHE_STRICT": "true"} | extra


def pointed_at(url):
    """Variables that send every client to one server, with dummy credentials."""
    keys = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GOOGLE_API_KEY")
    return dict.fromkeys((*keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "unused") | {
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_BASE_URL": f"{url}/v1",
        "GOOGLE_GEMINI_BASE_URL": url,
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def wait_until(condition, seconds, every=0.01):
    """Polls until the condition holds, and says whether it did."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True


def run(*command, env=None, cwd=None, timeout=600):
    """Run a command to its end. If it fails, so does the test, with the command's output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=env or child_env(), cwd=cwd, timeout=timeout, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout}\n{done.stderr}"
    return done
