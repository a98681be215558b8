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
            assert spans[call.id].attributes["prefixcache.tokens.input"] == call.input_tokens
