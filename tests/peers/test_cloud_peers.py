"""Beside the instrumentors for Bedrock, Gemini and HTTP libraries, usage is counted once."""

import json
from pathlib import Path

import pytest

from tests.peers.spans import counts_of, is_ours
from tests.support.frameworks import environment_for
from tests.support.programs import child_env, run
from tests.support.providers import instant_provider
from tests.support.venvs import cached_venv

INSTRUMENTED = "botocore genai-bedrock google-genai bedrock google-generativeai"
INSTRUMENTED += " httpx requests aiohttp-client urllib3"
PACKAGES = [
    *("boto3", "aiobotocore", "google-genai", "requests", "httpx"),
    *(f"opentelemetry-instrumentation-{name}" for name in INSTRUMENTED.split()),
    "openinference-instrumentation-bedrock",
    "openinference-instrumentation-google-genai",
]


@pytest.mark.parametrize("peer", ["botocore", "official", "openllmetry", "openinference", "http"])
def test_beside_another_instrumentor(tmp_path, subtests, peer):
    python = cached_venv("cloud-peers", *PACKAGES, extras="openai") / "python"
    provider = instant_provider(reply=lambda _: "Zürich")
    with provider.serve() as url:
        env = child_env(**environment_for(url, tmp_path))
        done = run(python, Path(__file__).with_name("cloud_program.py"), url, peer, env=env)
    without_us, *with_us = map(json.loads, done.stdout.splitlines())
    assert len(with_us) == 2
    assert without_us["requests" if peer == "http" else "converse"]
    for order, found in enumerate(with_us):
        for (call, spans), real in zip(found.items(), provider.calls, strict=False):
            with subtests.test(call, order=order):
                [ours] = filter(is_ours, spans)
                theirs = [span for span in spans if not is_ours(span)]
                assert ours["prefixcache.tokens.input"] == real.input_tokens
                assert [s["name"] for s in theirs] == [s["name"] for s in without_us[call]]
                assert counts_of(theirs) == counts_of(without_us[call])
                assert bool(counts_of([ours])) != bool(counts_of(theirs))
