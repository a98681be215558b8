"""LiteLLM sends some routes through the OpenAI SDK, most through httpx, and one through Rust."""

import json
from pathlib import Path

from tests.support.frameworks import environment_for, programs_for
from tests.support.programs import ROOT, child_env, run

THROUGH_THE_SDK = [
    "completion openai/gpt-5.6",
    "completion azure/gpt-5.6",
    "completion litellm_proxy/claude-sonnet-4-6",
    "completion deepinfra/qwen",
    "completion cerebras/qwen",
    "completion lm_studio/qwen",
    "completion nvidia_nim/qwen",
]
AROUND_THE_SDK = [
    "completion anthropic/claude-sonnet-4-6",
    "completion openrouter/openai/gpt-5.6",
    "completion deepseek/deepseek-chat",
    "completion groq/qwen",
    "completion fireworks_ai/qwen",
    "completion together_ai/qwen",
    "completion hosted_vllm/qwen",
    "completion xai/grok-4",
    "completion mistral/mistral-large",
    "completion openai/responses/gpt-5.6",
    "responses openai/gpt-5.6",
    "completion bedrock/us.anthropic.claude-sonnet-4-6",
    "completion bedrock/invoke/us.anthropic.claude-sonnet-4-6",
    "completion gemini/gemini-2.5-flash",
    "messages gemini/gemini-2.5-flash",
    "messages anthropic/claude-sonnet-4-6",
    "messages bedrock/us.anthropic.claude-sonnet-4-6",
]


def test_every_route_is_seen_once(run_on):
    routes = THROUGH_THE_SDK + AROUND_THE_SDK
    ran = run_on("litellm", *routes, reply=lambda _: "Hello.")
    for route in routes:
        assert any(f'"{route}"' in json.dumps(call.body) for call in ran.calls)
    spans = ran.otlp.spans()
    for call, span in zip(ran.calls, spans, strict=True):
        # On some routes it drops stream_options, and the stream then has no usage.
        silent = (
            call.api == "chat" and call.body.get("stream") and "stream_options" not in call.body
        )
        tokens = span.attributes.get("prefixcache.tokens.input")
        assert tokens == (None if silent else call.input_tokens), call.body
    assert sum("prefixcache.ttft" in span.attributes for span in spans) == len(spans) / 2
    assert ran.otlp.total("prefixcache.errors") == 0


def test_the_rust_route(tmp_path):
    tests = Path(__file__).with_name("litellm_rust.py")
    command = programs_for("litellm") / "python", "-m", "pytest", "-p", "no:cacheprovider"
    env = child_env(**environment_for("http://127.0.0.1:9", tmp_path))
    assert " passed" in run(*command, "-q", "--tb=short", tests, env=env, cwd=ROOT).stdout


def test_usage_is_left_to_litellms_instrumentor(run_on):
    routes = THROUGH_THE_SDK[0], AROUND_THE_SDK[0], "messages anthropic/claude-sonnet-4-6"
    ran = run_on("litellm", *routes, beside="litellm")
    assert [span.name for span in ran.otlp.spans()] == ["prefixcache.turn"] * len(ran.calls)
    theirs = ran.otlp.spans("openinference.instrumentation.litellm")
    counts = [span.attributes["llm.token_count.prompt"] for span in theirs]
    assert counts == [call.input_tokens for call in ran.calls]
