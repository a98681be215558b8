"""Runs a program of ./programs, untouched, under opentelemetry-instrument."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_prefixcache.testing import Reply, ToolCall
from tests.support.frameworks import environment_for, programs_for
from tests.support.otlp import OtlpReceiver
from tests.support.programs import child_env, run
from tests.support.providers import instant_provider

PROGRAMS = Path(__file__).with_name("programs")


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
    def run_on(framework, *arguments, also=(), beside=None, reply=desk, **env):
        programs = programs_for(framework, also)
        provider = instant_provider(reply=reply, base_ttft=0.002)
        with provider.serve() as url, OtlpReceiver() as otlp:
            env = child_env(**otlp.env | env | environment_for(url, tmp_path, beside))
            command = programs / "opentelemetry-instrument", programs / "python"
            done = run(*command, PROGRAMS / f"on_{framework}.py", *arguments, env=env, cwd=tmp_path)
        return SimpleNamespace(
            calls=list(provider.calls), otlp=otlp, output=done.stdout, errors=done.stderr
        )

    return run_on
