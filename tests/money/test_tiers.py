"""A tier with no known price has no cost, wherever in a reply it is named."""

import json

import anthropic
import httpx2
import openai
import pytest

from tests.support.providers import answering
from tests.surfaces.replies import ASK, CLAUDE, message


@pytest.mark.parametrize("field", ["service_tier", "speed"])
@pytest.mark.parametrize(("tier", "priced"), [("standard", True), ("ultrafast", False)])
def test_in_anthropics_usage(telemetry, field, tier, priced):
    reply = message()
    reply["usage"][field] = tier
    client = answering(anthropic.Anthropic, reply)
    client.messages.create(model=CLAUDE, **ASK)
    assert ("cost.usd" in telemetry.turns[0]) is priced


@pytest.mark.parametrize(("tier", "priced"), [("default", True), ("ultrafast", False)])
def test_in_the_first_chunk_of_a_chat_stream(telemetry, tier, priced):
    chunks = [
        {"id": "c1", "service_tier": tier, "choices": [{"index": 0, "delta": {"content": "Hi"}}]},
        {"id": "c1", "choices": [], "usage": {"prompt_tokens": 900, "completion_tokens": 5}},
    ]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    stream = httpx2.Response(200, text=events, headers={"content-type": "text/event-stream"})
    client = answering(openai.OpenAI, stream)
    list(client.chat.completions.create(model="gpt-4o", stream=True, **ASK))
    assert ("cost.usd" in telemetry.turns[0]) is priced
