"""Mistakes that instrumentors are prone to, where no other test would catch them."""

import gc
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

import otel_prefixcache
from otel_prefixcache.capture import lifetime
from otel_prefixcache.telemetry import names, observers
from otel_prefixcache.testing import SimulatedProvider
from tests.calls.apis import CHAT, DONE, MESSAGE_START, MESSAGES, QUESTION, TOKENS, chunk, event
from tests.calls.harness import tokens_of
from tests.calls.server import ScriptedServer, events
from tests.support.providers import LOOPBACK, mock_http
from tests.support.verdicts import column, sessions


@pytest.fixture
def span_of(telemetry):
    def span_of(api, *stream, **request):
        server.script(events(*stream or api.stream))
        with api.client(server.url, **options.get(api.provider, {})) as client:
            list(api.resource(client).create(**api.streamed_request | request))
        return telemetry.spans[-1]

    options = {"anthropic": {"open_telemetry": False}}
    with ScriptedServer() as server:
        yield span_of


@pytest.mark.parametrize(
    "opening",
    [
        pytest.param(MESSAGE_START["usage"], id="the closing event repeats the counts"),
        pytest.param({"input_tokens": 1500}, id="only the closing event has the split"),
        pytest.param(
            {"input_tokens": 1500, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0},
            id="the opening event says that nothing was cached",
        ),
    ],
)
def test_later_counts_replace_earlier_ones(span_of, opening):
    span = span_of(
        MESSAGES,
        event("message_start", message=MESSAGE_START | {"usage": opening}),
        *MESSAGES.tokens,
        event("message_delta", delta={}, usage=MESSAGES.reply["usage"]),
        event("message_stop"),
    )
    assert tokens_of(span) == TOKENS


def test_a_gateway_that_states_the_cache_counts_in_both_dialects(span_of):
    usage = {"prompt_tokens": 1500, "completion_tokens": 9}
    usage["prompt_tokens_details"] = {"cached_tokens": 1024, "cache_creation_tokens": 200}
    usage |= {"cache_read_input_tokens": 1024, "cache_creation_input_tokens": 200}
    assert tokens_of(span_of(CHAT, *CHAT.tokens, chunk(usage=usage), DONE)) == TOKENS


@pytest.mark.parametrize("details", [None, {}, {"cached_tokens": None}])
def test_null_cache_details_are_not_a_read_of_zero(span_of, details):
    usage = {"prompt_tokens": 1500, "completion_tokens": 9, "prompt_tokens_details": details}
    span = span_of(CHAT, *CHAT.tokens, chunk(usage=usage), DONE)
    assert tokens_of(span) == {"input": 1500, "output": 9}
    assert span.attributes["prefixcache.outcome"] == "unreported"
    assert "prefixcache.hit_ratio" not in span.attributes


def test_a_long_history_adds_no_attributes(span_of):
    turn = [{"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Go on."}]
    span = span_of(CHAT, messages=CHAT.request["messages"] + turn * 500)
    assert span.dropped_attributes == 0
    assert len(span.attributes) < 64  # half of the SDK's default limit
    assert tokens_of(span) == TOKENS


@pytest.mark.parametrize("api", [MESSAGES, CHAT], ids=lambda api: api.name)
def test_the_conventions_current_names_and_an_input_that_includes_the_cache(span_of, api):
    attributes = span_of(api).attributes
    assert {name: attributes[name] for name in attributes if name.startswith("gen_ai.usage.")} == {
        "gen_ai.usage.input_tokens": 1500,
        "gen_ai.usage.cache_read.input_tokens": 1024,
        "gen_ai.usage.cache_write.input_tokens": 200,
        "gen_ai.usage.output_tokens": 9,
    }


def test_sessions_add_no_metric_series(span_of, telemetry):
    def series():
        return [len(telemetry.points(metric.name)) for metric in names.METRICS]

    counts = []
    for number in range(20):
        with otel_prefixcache.session(f"customer {number}") as task:
            span_of(CHAT, user=f"customer {number}")
            task.succeeded()
        counts.append(series())
    assert counts[-1] == counts[2]
    assert telemetry.total(names.TASKS.name) == 20


@pytest.mark.parametrize("is_next_turn", [True, False])
def test_a_stream_left_open_is_followed_by_its_next_turn_and_never_ended(telemetry, is_next_turn):
    create = SimulatedProvider().openai().chat.completions.create
    question = CHAT.request["messages"]
    stream = create(**CHAT.streamed_request)
    said = next(
        event.choices[0].delta.content for event in stream if event.choices[0].delta.content
    )
    more = [{"role": "assistant", "content": said}] * is_next_turn
    messages = [*question, *more, {"role": "user", "content": "Stop."}]
    with ThreadPoolExecutor() as elsewhere:  # as a server's next request would be
        elsewhere.submit(create, model="gpt-5.6", messages=messages).result()
    assert len(telemetry.turns) == 1
    list(stream)
    later, first = telemetry.turns
    assert {"ttft", "tokens.input", "tokens.output"} <= first.keys()
    expected = ("aa", [1, 2]) if is_next_turn else ("ab", [1, 1])
    assert (sessions([first, later]), column([first, later], "turn")) == expected


def test_a_collected_stream_whose_end_waits_for_a_thread_keeps_its_session(telemetry, monkeypatch):
    create, waiting = SimulatedProvider().openai().chat.completions.create, []
    monkeypatch.setattr(lifetime, "run_from_finalizer", waiting.append)
    stream = create(**CHAT.streamed_request)
    said = next(text for event in stream if (text := event.choices[0].delta.content))
    del stream
    gc.collect()
    [end] = waiting
    more = [{"role": "assistant", "content": said}, {"role": "user", "content": "Stop."}]
    create(model="gpt-5.6", messages=[*CHAT.request["messages"], *more])
    end()
    assert (sessions(telemetry.turns), column(telemetry.turns, "turn")) == ("aa", [2, 1])


def test_one_thread_steps_many_sessions_and_leaves_every_stream_open(telemetry):
    create, streams = SimulatedProvider().openai().chat.completions.create, []
    histories = [[] for _ in range(20)]
    for turn in range(3):
        for agent, history in enumerate(histories):
            history.append({"role": "user", "content": f"Agent {agent}, take step {turn}."})
            streams.append(create(**CHAT.streamed_request | {"messages": history}))
            said = next(text for e in streams[-1] if (text := e.choices[0].delta.content))
            history.append({"role": "assistant", "content": said})
        if turn == 1:
            for stream in streams[20:]:
                stream.close()
    for stream in streams[:20] + streams[40:]:
        stream.close()
    assert sorted(Counter(column(telemetry.turns, "session.id")).values()) == [3] * 20


def test_which_open_streams_a_call_may_follow(telemetry):
    create = SimulatedProvider().openai().chat.completions.create

    def left_open(text):
        stream = create(**CHAT.streamed_request | {"messages": [{"role": "user", "content": text}]})
        next(event for event in stream if event.choices[0].delta.content)
        return stream

    def offered(seen):
        if not seen.exchange.streamed:
            texts.extend(json.loads(e.request)["messages"][0]["content"] for e in seen.unfinished)

    texts, streams = [], [left_open("older"), left_open("newer"), create(**CHAT.streamed_request)]
    still_read = left_open("still read")
    with ThreadPoolExecutor() as elsewhere:
        streams.append(elsewhere.submit(left_open, "another thread's").result())
    with otel_prefixcache.session("someone else"):
        streams.append(left_open("another name's"))
    unsubscribe = observers.subscribe(offered)
    hooks = {"request": [lambda _: next(still_read)]}
    http = mock_http(lambda _: httpx2.Response(200, json=CHAT.reply), event_hooks=hooks)
    client = openai.OpenAI(api_key="dummy", base_url=LOOPBACK, http_client=http)
    client.chat.completions.create(**CHAT.request)
    unsubscribe()
    assert texts == ["newer", "older", "another thread's"]
    for stream in (*streams, still_read):
        stream.close()


def test_a_change_inside_deeply_nested_json_is_described(telemetry):
    provider = SimulatedProvider()
    answer = {"role": "assistant", "content": "Send me the tree."}
    messages = [{"role": "system", "content": "Be brief. " * 600}, QUESTION, answer, None]
    for inner in ("1, [2]", "[2],1"):
        provider.evict()
        messages[3] = {"role": "user", "content": "[" * 100 + inner + "]" * 100}
        with otel_prefixcache.session("deep"):
            provider.openai().chat.completions.create(model="gpt-5.6", messages=messages)
        messages += [{"role": "assistant", "content": provider.calls[-1].reply.text}, QUESTION]
    assert telemetry.turns[1]["miss.change"] == "reordered"
