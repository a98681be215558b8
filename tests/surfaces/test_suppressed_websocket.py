import pytest
from opentelemetry.instrumentation.utils import suppress_instrumentation

from tests.surfaces.replies import tokens
from tests.surfaces.test_websocket import base_url, connect, receive  # noqa: F401


@pytest.mark.parametrize(("hidden", "events"), [("one", 3), ("refuse", 1)])
def test_a_suppressed_call_is_hidden_and_the_next_is_not(telemetry, base_url, hidden, events):  # noqa: F811
    with connect(base_url) as connection:
        with suppress_instrumentation():
            connection.response.create(model="gpt-4o", input=hidden)
        connection.response.create(model="gpt-4o", input="two")
        receive(connection, events + 3)
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2902, 9)]
