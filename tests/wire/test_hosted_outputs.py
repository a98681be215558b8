"""What a hosted tool gave is resent inside the reply that holds it."""

import json

import pytest

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.model.exchange import Exchange, Server
from tests.engine.calls import OPENING, assistant, user


@pytest.mark.parametrize(
    ("output", "turn"),
    [
        ({"type": "shell_call_output", "id": "sho_1", "call_id": "call_1"}, 2),
        ({"type": "tool_search_output", "execution": "server", "tools": []}, 2),
        ({"type": "clock_call_output", "call_id": "call_1"}, 2),
        ({"type": "shell_call_output", "call_id": "call_1"}, 3),
        ({"type": "tool_search_output", "execution": "client", "call_id": "call_1"}, 3),
    ],
)
def test_only_an_output_that_the_client_made_begins_a_turn(output, turn):
    call = {"type": output["type"].removesuffix("_output"), "call_id": "call_1"}
    items = [*OPENING, call, output, assistant("Done."), user("Go on.")]
    request = json.dumps({"model": "gpt-5.2", "input": items}).encode()
    exchange = Exchange(api="responses", server=Server("test"), request=request)
    assert Engine().turn(exchange).verdict.turn == turn
