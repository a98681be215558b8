"""LiteLLM uses the OpenAI SDK for some routes and its own HTTP client for the rest."""

import json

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
    "messages anthropic/claude-sonnet-4-6",
]


def test_which_routes_are_seen(run_on):
    routes = THROUGH_THE_SDK + AROUND_THE_SDK
    ran = run_on("litellm", *routes)
    spans = {span.attributes["gen_ai.response.id"]: span for span in ran.otlp.spans()}
    assert len(spans) == len(ran.otlp.spans())
    seen = {
        route: {call.id in spans for call in ran.calls if f'"{route}"' in json.dumps(call.body)}
        for route in routes
    }
    assert seen == {route: {route in THROUGH_THE_SDK} for route in routes}
    for call in ran.calls:
        if call.id in spans:
            # On some routes it drops stream_options, and the stream then has no usage.
            reported = "stream_options" in call.body or not call.body.get("stream")
            tokens = spans[call.id].attributes.get("prefixcache.tokens.input")
            assert tokens == (call.input_tokens if reported else None)


def test_usage_is_left_to_litellms_instrumentor(run_on):
    ran = run_on("litellm", THROUGH_THE_SDK[0], also=["openinference-instrumentation-litellm"])
    assert [span.name for span in ran.otlp.spans()] == ["prefixcache.turn"] * len(ran.calls)
    theirs = ran.otlp.spans("openinference.instrumentation.litellm")
    counts = [span.attributes["llm.token_count.prompt"] for span in theirs]
    assert counts == [call.input_tokens for call in ran.calls]
