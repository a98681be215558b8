"""Libraries whose calls no hook reaches are named, once. Small stand-ins play the libraries here;
tests/frameworks runs the real DSPy."""

import asyncio
import sys
from importlib import import_module
from inspect import iscoroutinefunction

import pytest

from otel_prefixcache.telemetry import observers
from tests.calls.harness import instrumented

CLIENT = """
class GenerativeServiceGrpcTransport: pass
class GenerativeServiceRestTransport: pass
class GenerativeServiceClient:
    def __init__(self, transport): self.transport = transport
    def generate_content(self, text): return text
    async def stream_generate_content(self, text): return text
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setattr(observers, "_unseen", [])
    monkeypatch.setattr(observers, "_unseen_watchers", [])
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)

    def stand_in(name, source=""):
        file = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
        return import_module(name)

    yield stand_in
    for name in sys.modules.keys() - before:
        if name.startswith(("claude_agent_sdk", "google.ai")):
            del sys.modules[name]


def test_loading_the_claude_agent_sdk_is_reported(stand_in, caplog):
    stand_in("claude_agent_sdk")
    with instrumented():
        heard = []
        observers.watch_unseen(heard.append)
    [warning] = caplog.messages
    assert "the Claude Agent SDK" in warning
    assert "run --proxy" in warning
    assert [each.library for each in heard] == ["the Claude Agent SDK"]


def test_gemini_is_reported_once_and_only_over_grpc(stand_in, caplog):
    module = stand_in("google.ai.generativelanguage_v1.services.generative_service.client", CLIENT)
    with instrumented():
        module.GenerativeServiceClient(module.GenerativeServiceRestTransport()).generate_content("")
        assert caplog.messages == []
        client = module.GenerativeServiceClient(module.GenerativeServiceGrpcTransport())
        assert client.generate_content("a") == "a"
        assert iscoroutinefunction(client.stream_generate_content)
        assert asyncio.run(client.stream_generate_content("b")) == "b"
    [warning] = caplog.messages
    assert "Gemini over gRPC" in warning
    assert "google-genai" in warning
