"""Calls whose bill is not their top-level counts at the served model's standard price."""

import anthropic
import openai
import pytest

from tests.support.providers import answering
from tests.surfaces.replies import ASK, message, message_events, response, sse

# A dollar for each token of input, and a thousand for each of output.
PRICES = {"first": {"input": 1e6, "output": 1e9}, "second": {"input": 2e6, "output": 2e9}}


def spend(telemetry):
    return telemetry.total("prefixcache.cost.usd")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("declined_output", "declined_cost"), [(3, 100 + 3000), (0, 0)])
def test_each_attempt_of_a_server_side_fallback_has_its_own_price(
    telemetry, stream, declined_output, declined_cost
):
    telemetry.instrument(prices=PRICES)
    served = {"input_tokens": 110, "output_tokens": 7}
    served |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    declined = served | {"input_tokens": 100, "output_tokens": declined_output}
    attempts = [
        declined | {"type": "message", "model": "first"},
        served | {"type": "fallback_message", "model": "second"},
    ]
    usage = served | {"iterations": attempts}
    events = message_events(message(model="first", usage=declined))
    events[-2]["usage"] = usage
    reply = sse(events) if stream else message(model="second", usage=usage)
    create = answering(anthropic.Anthropic, reply).beta.messages.create
    list(create(model="first", fallbacks=[{"model": "second"}], stream=stream, **ASK))
    assert telemetry.turns[0]["gen_ai.response.model"] == "second"
    assert spend(telemetry) == pytest.approx(2 * (110 + 7000) + declined_cost)


@pytest.mark.parametrize(("window", "share"), [("soonest", 1), ("2h", 0.7), ("8h", 0.6)])
def test_a_longer_completion_window_is_cheaper(telemetry, window, share):
    replies = response(status="queued", background=True), response(background=True)
    client = answering(openai.OpenAI, *replies)
    options = {"background": True, "background_options": {"completion_window": window}}
    client.responses.create(model="gpt-4o", input="Hello", **options)
    client.responses.retrieve("resp_1")
    assert spend(telemetry) == pytest.approx(share * (952 * 2.5 + 2048 * 1.25 + 9 * 10) / 1e6)


@pytest.mark.parametrize(
    ("more", "output"),
    [
        ({"total_tokens": 109}, 74),  # Gemini
        ({"total_tokens": 109, "completion_tokens_details": {"reasoning_tokens": 62}}, 74),  # xAI
        ({"total_tokens": 47, "completion_tokens_details": {"reasoning_tokens": 8}}, 12),
        ({"total_tokens": 422, "prompt_tokens_details": {"audio_tokens": 375}}, 12),  # Mistral
    ],
)
def test_reasoning_that_only_the_total_holds_is_output(telemetry, more, output):
    telemetry.instrument(prices=PRICES)
    usage = {"prompt_tokens": 35, "completion_tokens": 12} | more
    client = answering(openai.OpenAI, {"choices": [], "usage": usage})
    client.chat.completions.create(model="first", **ASK)
    assert telemetry.turns[0]["tokens.output"] == output
    assert spend(telemetry) == pytest.approx(35 + 1000 * output)


def test_a_users_price_for_an_alias_outranks_the_served_models(telemetry):
    client = answering(openai.OpenAI, response(), response("resp_2"))
    telemetry.instrument(prices=PRICES)
    client.responses.create(model="gpt-4o", input="Hello")
    listed = spend(telemetry)  # which also loads the list
    client.responses.create(model="first", input="Hello")
    assert spend(telemetry) - listed == pytest.approx(3000 + 9000)
