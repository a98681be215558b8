"""Beside another recorder of the same call, we add a span but no second count of its usage."""

import json
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.calls.apis import CHAT, MESSAGES, RESPONSES, TOKENS
from tests.calls.server import ScriptedServer
from tests.peers.spans import counts_of, is_ours
from tests.support.programs import child_env, pointed_at, run
from tests.support.venvs import cached_venv

PACKAGES = {
    "official": [
        "opentelemetry-instrumentation-genai-anthropic",
        "opentelemetry-instrumentation-genai-openai",
    ],
    # It imports httpx without requiring it, and modules that later releases of its helper lack.
    "openai_v2": ["opentelemetry-instrumentation-openai-v2", "httpx", "opentelemetry-util-genai<1"],
    "openllmetry": [
        "opentelemetry-instrumentation-anthropic",
        "opentelemetry-instrumentation-openai",
    ],
    "openinference": [
        "openinference-instrumentation-anthropic",
        "openinference-instrumentation-openai",
    ],
    "logfire": ["logfire"],
}
PEERS = [*PACKAGES, "logfire_per_client"]
OWN_TRACING = {"ANTHROPIC_OPEN_TELEMETRY": "true"}
ENDPOINTS = {"messages": MESSAGES, "completions": CHAT, "responses": RESPONSES}
ENDPOINTS["compact"] = RESPONSES


def answer(request):
    return ENDPOINTS[request.path.partition("?")[0].split("/")[-1]].answer(request)


@pytest.fixture(scope="module")
def spans_of():
    """A function that runs the program and returns each call's spans."""

    @cache
    def spans_of(peer, order, **settings):
        package = peer.removesuffix("_per_client")
        python = sys.executable
        if package in PACKAGES:
            python = cached_venv(package, *PACKAGES[package], extras="anthropic,openai") / "python"
        env = child_env(
            **pointed_at(server.url),
            ANTHROPIC_OPEN_TELEMETRY="false",
            LOGFIRE_SEND_TO_LOGFIRE="false",
        )
        done = run(python, Path(__file__).with_name("program.py"), peer, order, env=env | settings)
        assert "nothing is exported" not in done.stderr
        return json.loads(done.stdout)

    with ScriptedServer() as server:
        server.script(answer)
        yield spans_of


def assert_beside(spans, without_us, peer_saw_it=True):
    [ours] = filter(is_ours, spans)
    assert {name: ours[f"prefixcache.tokens.{name}"] for name in TOKENS} == TOKENS
    assert counts_of(s for s in spans if not is_ours(s)) == counts_of(without_us)
    if without_us and peer_saw_it:
        assert (ours["name"], ours["kind"]) == ("prefixcache.turn", "INTERNAL")
        assert "gen_ai.operation.name" not in ours
        assert counts_of([ours]) == []
    else:
        assert ours["kind"] == "CLIENT"
        assert ours["gen_ai.usage.input_tokens"] == TOKENS["input"]
    assert not [key for s in spans if not is_ours(s) for key in s if key.startswith("prefixcache")]


@pytest.mark.parametrize("order", ["peer,ours", "ours,peer"])
@pytest.mark.parametrize("peer", PEERS)
def test_beside_another_instrumentor(spans_of, subtests, peer, order):
    without_us = spans_of(peer, "peer")
    assert counts_of(without_us["chat whole sync"])
    for call, spans in spans_of(peer, order).items():
        with subtests.test(call):
            # OpenLLMetry ends its span, with zero tokens, before this helper sends its request.
            early = peer == "openllmetry" and call.startswith("messages beta helper")
            assert_beside(spans, without_us[call], peer_saw_it=not early)


@pytest.mark.parametrize("providers", ["sdk", "logfire"])
def test_beside_the_anthropic_sdks_own_tracing(spans_of, subtests, providers):
    without_us = spans_of(providers, "nothing", **OWN_TRACING)
    assert counts_of(without_us["messages whole sync"])
    for call, spans in spans_of(providers, "ours", **OWN_TRACING).items():
        with subtests.test(call):
            assert_beside(spans, without_us[call])


def test_when_the_other_is_turned_off_we_count_again(spans_of):
    for spans in spans_of("openinference", "ours,peer,no_peer").values():
        assert_beside(spans, [])


def test_when_the_other_puts_back_the_method_that_it_found_we_hook_it_again(spans_of):
    """Each client class's first call shows that it happened, and is itself seen in httpx."""
    for spans in spans_of("openinference", "peer,ours,no_peer").values():
        assert_beside(spans, [])


@pytest.mark.parametrize("peer", ["official", "logfire"])
def test_turning_us_off_leaves_the_other_working(spans_of, peer):
    without_us = spans_of(peer, "peer")
    for call, spans in spans_of(peer, "ours,peer,no_ours").items():
        assert not any(map(is_ours, spans))
        assert counts_of(spans) == counts_of(without_us[call])


@pytest.mark.parametrize(("setting", "counted"), [("always", True), ("never", False)])
def test_the_setting_overrides_the_choice(spans_of, setting, counted):
    for spans in spans_of(
        "sdk", "ours", OTEL_PREFIXCACHE_GENAI_USAGE=setting, **OWN_TRACING
    ).values():
        assert bool(counts_of(filter(is_ours, spans))) is counted
