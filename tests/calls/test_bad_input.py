"""What we cannot read costs the span some attributes and is counted. The call goes on untouched."""

import json
import sys
from unittest.mock import Mock

import pytest
from opentelemetry.sdk.trace import Span, Tracer

from tests.calls import styles
from tests.calls.apis import CHAT, MAIN_APIS, MESSAGES, TOKENS
from tests.calls.harness import Caller, describe, instrumented, tokens_of
from tests.calls.server import Answer, document, events
from tests.calls.styles import result
from tests.support.programs import child_env, pointed_at, run

each_api = pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)


@pytest.fixture(autouse=True)
def as_in_production(monkeypatch):
    monkeypatch.setenv("OTEL_PREFIXCACHE_STRICT", "false")


def hashes_of(span):
    return [name for name in span.attributes if name.startswith("prefixcache.hash.")]


@each_api
@pytest.mark.parametrize("history", [7, {"role": "user"}, True])
def test_a_request_whose_history_is_no_list(caller, api, history):
    async def scenario(api, calls):
        return await result(calls.create(**api.request, extra_body={api.history: history}))

    recording = caller.compare(scenario)
    assert tokens_of(recording.span) == TOKENS
    assert hashes_of(recording.span) == []
    assert recording.total("prefixcache.errors") == 1


@each_api
@pytest.mark.parametrize(
    "extra",
    [
        lambda api: {api.history: [None, 7, "text", [], {}]},
        lambda api: {api.history: [{"role": 7, "content": {"text": None}}]},
        lambda api: {api.history: [{"role": "user", "content": [None, 1, {"type": []}]}]},
        lambda api: {api.history: []},
        lambda api: {"tools": "all", "system": 5, "instructions": [], "cache_control": 1},
        lambda api: {"model": {"name": "m"}},
        lambda api: {"model": None},
        lambda api: {"tools": [{"deep": json.loads("[" * 200 + "]" * 200)}]},
    ],
)
def test_an_odd_request_keeps_its_tokens(caller, api, extra):
    async def scenario(api, calls):
        return await result(calls.create(**api.request, extra_body=extra(api)))

    assert tokens_of(caller.compare(scenario).span) == TOKENS


@each_api
@pytest.mark.parametrize(
    "body", [b"not JSON", b"\xff\xfe\x00", b"[]", b'{"model": "m", "messages": [{']
)
def test_a_request_body_that_is_no_json_object(caller, api, body):
    path = {"messages": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}

    async def scenario(api, calls):
        return await result(calls._client.post(path[api.name], cast_to=object, content=body))

    recording = caller.compare(scenario, document(api.reply))
    assert tokens_of(recording.span) == TOKENS
    assert hashes_of(recording.span) == []
    assert recording.total("prefixcache.errors") == 1


@each_api
@pytest.mark.parametrize(
    "body",
    [
        b"<html>Sign in to this network</html>",
        b"\xff\xfe\x00",
        b"[1, 2]",
        b'{"id": "reply-1", "usage": {"input_tok',
        b'{"usage": "plenty"}',
        b'{"usage": {"input_tokens": "many", "prompt_tokens": "many"}}',
        b'{"usage": ' + b"[" * 5000 + b"]" * 5000 + b"}",
    ],
    ids=["html", "binary", "list", "cut_short", "usage_text", "count_text", "deep"],
)
@pytest.mark.parametrize("style", [styles.raw_response_never_parsed, styles.lazy_lines])
def test_an_unreadable_reply(caller, style, body):
    recording = caller.compare(style, Answer([body]))
    assert tokens_of(recording.span) == {}
    assert "prefixcache.hash.system" in recording.span.attributes
    assert recording.total("prefixcache.errors") == 1


@each_api
@pytest.mark.parametrize("usage", [None, {}, {"input_tokens": None, "prompt_tokens": None}])
def test_missing_usage_is_unreported_not_zero(caller, api, usage):
    recording = caller.compare(styles.create, document(api.reply | {"usage": usage}))
    assert tokens_of(recording.span) == {}
    assert recording.span.attributes["prefixcache.outcome"] == "unreported"
    assert recording.total("prefixcache.errors") == 0


@each_api
def test_negative_counts_are_not_exported(caller, api):
    reply = json.dumps(api.reply).replace("1024", "-1024").replace(": 9", ": -9")
    span = caller.compare(styles.create, Answer([reply.encode()])).span
    assert all(count >= 0 for count in tokens_of(span).values())


@each_api
def test_counts_sent_as_text(caller, api):
    reply = json.dumps(api.reply).replace("1024", '"1024"').encode()
    recording = caller.compare(styles.raw_response_never_parsed, Answer([reply]))
    assert tokens_of(recording.span) == TOKENS


@each_api
def test_odd_content_does_not_cost_the_usage(caller, api):
    odd = {"id": 7, "content": "text", "choices": [{"message": {"content": [7]}}], "output": [7]}
    recording = caller.compare(styles.raw_response_never_parsed, document(api.reply | odd))
    assert tokens_of(recording.span) == TOKENS


@each_api
@pytest.mark.parametrize("junk", [b"data: {broken\n\n", b"data: \xff\xfe\n\n", b"data: [7]\n\n"])
def test_an_unreadable_event_does_not_cost_the_others(caller, api, junk):
    answer = events(junk, *api.opening, junk, *api.tokens, junk, *api.closing)
    recording = caller.compare(styles.stream_bytes, answer)
    assert tokens_of(recording.span) == TOKENS
    assert recording.total("prefixcache.errors") <= 1


@each_api
def test_a_stream_with_nothing_readable(caller):
    recording = caller.compare(styles.stream_lines, events(*[b'data: {"usage": {broken\n\n'] * 5))
    assert tokens_of(recording.span) == {}
    assert recording.total("prefixcache.errors") == 1


@pytest.mark.parametrize("method", ["start_span", "set_attributes", "end"])
@pytest.mark.parametrize("style", [styles.create, styles.stream])
def test_a_tracer_that_raises_does_not_fail_the_call(
    server, asynchronous, monkeypatch, style, method
):
    caller = Caller(CHAT, server, asynchronous)
    bare = caller.run(style)
    with instrumented() as recording:
        owner = Tracer if method == "start_span" else Span
        monkeypatch.setattr(owner, method, Mock(side_effect=RuntimeError))
        assert describe(caller.run(style)) == describe(bare)
    # When the SDK's hook cannot start a span, the one in its HTTP library tries too.
    assert recording.total("prefixcache.errors") == (2 if method == "start_span" else 1)


MOVED_SDK = """
import importlib.util, pathlib, shutil, sys

sdk, old, new, folder = sys.argv[1:]
copy = pathlib.Path(folder, sdk)
shutil.copytree(pathlib.Path(importlib.util.find_spec(sdk).origin).parent, copy)
for file in copy.rglob("*.py"):
    source = file.read_text()
    if old in source:
        file.write_text(source.replace(old, new))
    if file.stem == old:
        file.rename(file.with_stem(new))
sys.path.insert(0, folder)

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from otel_prefixcache import PrefixCacheInstrumentor

spans, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
PrefixCacheInstrumentor().instrument(tracer_provider=provider, meter_provider=MeterProvider())

import anthropic, openai

question = [{"role": "user", "content": "Hi"}]
for _ in range(2):
    print(anthropic.Anthropic().messages.create(model="a", max_tokens=1, messages=question).id)
    print(openai.OpenAI().chat.completions.create(model="o", messages=question).id)
print(*(span.name for span in spans.get_finished_spans()), sep=",")
PrefixCacheInstrumentor().uninstrument()
"""


@pytest.mark.parametrize(
    ("sdk", "old", "new"),
    [
        ("anthropic", "_base_client", "_core_client"),
        ("anthropic", "_build_request", "_make_http_request"),
        ("openai", "_process_response", "_handle_response"),
        ("openai", "AsyncAPIClient", "AsyncCoreClient"),
    ],
)
@pytest.mark.slow
def test_an_sdk_whose_internals_have_moved(server, tmp_path, sdk, old, new):
    """A copy of the SDK is refactored. One warning names it, and httpx still shows its calls."""
    server.script(
        lambda request: (MESSAGES if "messages" in request.path else CHAT).answer(request)
    )
    env = child_env(**pointed_at(server.url), OTEL_PREFIXCACHE_STRICT="false")
    done = run(sys.executable, "-c", MOVED_SDK, sdk, old, new, tmp_path, env=env)

    *replies, spans = done.stdout.splitlines()
    assert replies == ["reply-1"] * 4
    assert spans.split(",") == ["chat a", "chat o"] * 2
    [warning] = done.stderr.splitlines()
    assert sdk in warning
