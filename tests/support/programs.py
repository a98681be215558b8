"""Outside programs that some tests need."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path.home() / ".cache" / "otel-prefixcache"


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
    return kept | {"OTEL_PREFIXCACHE_STRICT": "true"} | extra


def run(*command, env=None, cwd=None, timeout=600):
    """Run a command to its end. If it fails, so does the test, with the command's output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=env or child_env(), cwd=cwd, timeout=timeout, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout}\n{done.stderr}"
    return done
