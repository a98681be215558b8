import asyncio
import gc
import json
import threading
from itertools import count

import openai
import pytest
from openai.lib.responses_websocket import ResponsesWebSocketLimits, ResponsesWebSocketSession
from opentelemetry.instrumentation.utils import suppress_instrumentation
from websockets.sync.server import serve

from tests.surfaces.replies import response, response_events, tokens


@pytest.fixture
def base_url():
    """Answers each `response.create` as its input says to."""
    numbers = count(1)

    def handle(socket):
        waiting = []
        for data in socket:
            request = json.loads(data)
            lane = {"stream_id": request["stream_id"]} if "stream_id" in request else {}
            number = next(numbers)
            whole = response(f"resp_{number}", read=2900 + number)
            events = [event | lane for event in response_events(whole)]
            if request["input"] == "wait":
                waiting = events
                continue
            if request["input"] == "refuse":
                events = [{"type": "error", "error": {"code": "previous_response_not_found"}}]
            if request["input"] in ("drop", "stall"):
                events = events[:2]
            if waiting:
                events = [event for pair in zip(events, waiting, strict=True) for event in pair]
            for event in events:
                socket.send(json.dumps(event))
            if request["input"] == "drop":
                return socket.close(1011)
        return None

    with serve(handle, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}/v1"


def connect(base_url, beta=False):
    client = openai.OpenAI(api_key="dummy", base_url=base_url)
    return (client.beta if beta else client).responses.connect()


def receive(connection, events):
    return [connection.recv().type for _ in range(events)]


@pytest.mark.parametrize("beta", [False, True])
def test_chained_responses_are_turns_of_one_session(telemetry, base_url, beta):
    with connect(base_url, beta) as connection:
        connection.response.create(model="gpt-4o", input="one")
        assert receive(connection, 3)[-1] == "response.completed"
        assert len(telemetry.turns) == 1
        connection.response.create(model="gpt-4o", input="two", previous_response_id="resp_1")
        receive(connection, 3)
    first, second = telemetry.turns
    assert [tokens(first), tokens(second)] == [(3000, 2901, 9), (3000, 2902, 9)]
    assert (second["session.id"], second["turn"]) == (first["session.id"], 2)
    assert second["ttft"] > 0


def test_async(telemetry, base_url):
    async def talk():
        client = openai.AsyncOpenAI(api_key="dummy", base_url=base_url)
        async with client.responses.connect() as connection:
            await connection.response.create(model="gpt-4o", input="one")
            async for event in connection:
                if event.type == "response.completed":
                    break

    asyncio.run(talk())
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2901, 9)]


def test_the_session_helper(telemetry, base_url):
    limits = ResponsesWebSocketLimits(*[10_000] * 5)
    with (
        connect(base_url) as connection,
        ResponsesWebSocketSession(connection, limits=limits) as session,
    ):
        lane = session.lane("a")
        lane.send({"type": "response.create", "model": "gpt-4o", "input": "one"})
        assert lane.get_final_response().id == "resp_1"
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2901, 9)]


def test_interleaved_lanes_keep_their_own_tokens(telemetry, base_url):
    with connect(base_url) as connection:
        for lane, model, text in (("a", "model-a", "wait"), ("b", "model-b", "go")):
            create = {"type": "response.create", "model": model, "input": text, "stream_id": lane}
            connection.send_raw(json.dumps(create))
        receive(connection, 6)
    reads = {turn["gen_ai.request.model"]: turn["tokens.cache_read"] for turn in telemetry.turns}
    assert reads == {"model-a": 2901, "model-b": 2902}


def test_a_refused_request_fails_alone(telemetry, base_url):
    with connect(base_url) as connection:
        connection.response.create(model="gpt-4o", input="refuse")
        connection.response.create(model="gpt-4o", input="one")
        receive(connection, 4)
    refused, answered = telemetry.turns
    assert refused["error.type"] == "previous_response_not_found"
    assert tokens(answered) == (3000, 2902, 9)


def test_a_dropped_connection_ends_the_span(telemetry, base_url):
    with connect(base_url) as connection:
        connection.response.create(model="gpt-4o", input="drop")
        with pytest.raises(Exception, match="1011"):
            receive(connection, 3)
        assert [turn["error.type"] for turn in telemetry.turns] == ["ConnectionClosedError"]
    gc.collect()
    assert len(telemetry.turns) == 1


def test_closing_early_ends_the_span(telemetry, base_url):
    with connect(base_url) as connection:
        connection.response.create(model="gpt-4o", input="stall")
        receive(connection, 2)
    assert [turn["outcome"] for turn in telemetry.turns] == ["unreported"]


def test_a_call_that_a_framework_records_has_one_count(telemetry, base_url):
    tracer = telemetry.tracer_provider.get_tracer("framework")
    client = openai.OpenAI(api_key="dummy", base_url=base_url)
    with (
        client.responses.connect() as connection,
        tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat"}),
    ):
        connection.send({"type": "response.create", "model": "gpt-4o", "input": "Hello"})
        next(event for event in connection if event.type == "response.completed")
    (turn,) = telemetry.turns
    assert tokens(turn) == (3000, 2901, 9)
    assert "gen_ai.usage.input_tokens" not in turn


@pytest.mark.parametrize(("hidden", "events"), [("one", 3), ("refuse", 1)])
def test_a_suppressed_call_is_hidden_and_the_next_is_not(telemetry, base_url, hidden, events):
    with connect(base_url) as connection:
        with suppress_instrumentation():
            connection.response.create(model="gpt-4o", input=hidden)
        connection.response.create(model="gpt-4o", input="two")
        receive(connection, events + 3)
    assert [tokens(turn) for turn in telemetry.turns] == [(3000, 2902, 9)]
