"""`run` joins a program that imports no SDK, and leaves its tools alone."""

import json
import re
import sys
from pathlib import Path

import pytest

from otel_prefixcache.capture import unseen
from otel_prefixcache.cli.run import hook
from otel_prefixcache.testing import PrefixGuard, SimulatedProvider
from otel_prefixcache.wire import DIALECTS
from tests.cli.conftest import cli, start  # noqa: F401
from tests.support.providers import instant_provider

# Sends three turns, whose system prompt holds the time if there is a third argument.
PROGRAM = """
import asyncio, sys, time
from concurrent.futures import ThreadPoolExecutor
library, url = sys.argv[1:3]

def turns(name):
    messages = []
    for turn in range(3):
        system = f"{name}. " + (f"It is {time.time()}. " if sys.argv[3:] else "") + "Rule. " * 2000
        messages.append({"role": "user", "content": f"Question {turn}"})
        yield {"model": "claude-sonnet-4-6", "max_tokens": 9, "system": system,
               "messages": messages, "cache_control": {"type": "ephemeral"}}
        messages.append({"role": "assistant", "content": "Yes"})

def post(body):
    if library == "aiohttp":
        async def send():
            async with client.ClientSession() as session:
                async with session.post(f"{url}/v1/messages", json=body) as response:
                    await response.read()
        asyncio.run(send())
    elif library == "boto3":
        import json
        # Bedrock takes markers only on blocks.
        mark = {"type": "text", "cache_control": body.pop("cache_control")}
        *earlier, last = body["messages"]
        body["messages"] = [*earlier, last | {"content": [mark | {"text": last["content"]}]}]
        bedrock.invoke_model(modelId="anthropic." + body.pop("model"),
            body=json.dumps(body | {"anthropic_version": "bedrock-2023-05-31"}))["body"].read()
    else:
        client.post(f"{url}/v1/messages", json=body)

client = __import__(library)
if library == "boto3":
    bedrock = client.client("bedrock-runtime", "us-east-1", endpoint_url=url,
        aws_access_key_id="unused", aws_secret_access_key="unused")
with ThreadPoolExecutor() as pool:
    list(pool.map(lambda name: [post(body) for body in turns(name)], ["Ada", "Bob"]))
"""
TOOL = """
import sys, aiohttp, boto3, httpx, requests
requests.post(sys.argv[1] + "/orders", json={})
httpx.post(sys.argv[1] + "/orders", json={})
print("loaded:", [name for name in sys.modules if name.startswith(("opentelemetry", "msgspec"))])
"""


@pytest.fixture
def url():
    with instant_provider(reply=lambda _: "Yes").serve() as url:
        yield url


@pytest.fixture
def run(cli, tmp_path):  # noqa: F811
    def run(source, *arguments):
        Path(tmp_path, "agent.py").write_text(source)
        options = "--fail-on-miss", "--save", "out.jsonl"
        command = sys.executable, "agent.py", *arguments
        done = cli("run", *options, "--", *command)
        saved = (tmp_path / "out.jsonl").exists() and cli("report", "--json", "out.jsonl").stdout
        return done, json.loads(saved or "null")

    return run


@pytest.mark.slow
@pytest.mark.parametrize("library", ["requests", "httpx", "aiohttp", "boto3"])
def test_every_call_is_seen_from_the_first(run, url, library):
    done, report = run(PROGRAM, library, url, "clock")
    assert done.returncode == 1, done.stderr
    assert report["verdict"]["calls"] == 6
    assert [finding["cause"] for finding in report["findings"]] == ["system_changed"]


@pytest.mark.slow
def test_a_healthy_run_passes_unless_some_calls_cannot_be_seen(run, url, tmp_path):
    assert run(PROGRAM, "requests", url)[0].returncode == 0
    Path(tmp_path, "claude_agent_sdk.py").touch()
    done, report = run("import claude_agent_sdk" + PROGRAM, "requests", url)
    assert (done.returncode, report["verdict"]["status"]) == (2, "incomplete")
    [said] = report["verdict"]["unseen"]
    assert "Claude Agent SDK" in said
    assert "--proxy" in said


@pytest.mark.slow
def test_a_tool_that_makes_other_requests_does_not_load_the_instrumentation(run, url):
    assert "loaded: []" in run(TOOL, url)[0].stdout


def test_a_process_joins_for_every_model_url_and_every_unseen_library():
    for dialect in DIALECTS.values():
        for ending in (ending for url in dialect.urls for ending in url.endings):
            assert re.search(hook.MODEL_URL, f"http://127.0.0.1/v1{ending}?alt=sse")
    packages = tuple(f"{name}." for name in hook.MODEL_LIBRARIES)
    assert all(f"{way.module}.".startswith(packages) for way in unseen.WAYS)


def test_the_guard_sees_boto3():
    client = SimulatedProvider().bedrock()
    with PrefixGuard() as guard:
        for second in range(2):
            client.converse(
                modelId="us.anthropic.claude-sonnet-4-6",
                system=[{"text": f"It is 10:00:0{second}. " + "Rule. " * 2000}],
                messages=[{"role": "user", "content": [{"text": "Hi"}]}],
            )
    with pytest.raises(AssertionError, match="system_changed"):
        guard.assert_stable()
