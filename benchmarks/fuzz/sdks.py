"""Damaged requests and replies, through the Anthropic and OpenAI SDKs.

Each seed damages a few recorded conversations, and plays them without the instrumentation and
with it. The bytes sent and what the caller gets must be the same, every call must give one span,
and nothing may count as an internal error.
"""

import random
from collections import Counter
from functools import cache

import anthropic
import httpx2
import openai
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from benchmarks.fuzz.damage import Exchange, damage
from otel_prefixcache.testing import SimulatedProvider
from tests.calls.harness import instrumented
from tests.support.agents import FLAVOURS, Agent
from tests.support.providers import mock_sdk


def client_of(package, respond):
    kind = anthropic.Anthropic if package is anthropic else openai.OpenAI
    return mock_sdk(kind, respond, max_retries=0)


def record(flavour, streamed):
    """Five turns that all miss, so that each is compared with the one before."""
    provider, exchanges = SimulatedProvider(), []
    transport = provider.transport()

    def respond(request):
        response = transport.handle_request(request)
        chunks = list(response.stream)
        exchanges.append(Exchange(request.url.path, request.content, chunks, streamed))
        provider.evict()
        return httpx2.Response(200, headers=response.headers, content=b"".join(chunks))

    agent = Agent(provider, flavour, stream=streamed, size=40, tail=streamed)
    agent.client = client_of(anthropic if flavour.api == "messages" else openai, respond)
    agent.run(5)
    return exchanges


@cache
def conversations():
    return [record(flavour, streamed) for flavour in FLAVOURS for streamed in (False, True)]


def play(exchanges):
    """What the provider was sent and the caller was given, for each exchange."""
    seen = []

    def respond(request):
        seen.append(request.content)
        kind = "text/event-stream" if exchange.streamed else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, content=iter(exchange.reply))

    clients = {package: client_of(package, respond) for package in (anthropic, openai)}
    for exchange in exchanges:
        package = anthropic if exchange.path.endswith("messages") else openai
        streaming = {"stream": exchange.streamed, "stream_cls": package.Stream[object]}
        try:
            result = clients[package].post(
                exchange.path, cast_to=object, content=exchange.request, **streaming
            )
            for item in result if exchange.streamed else [result]:
                seen.append(hash(repr(item)))
        except Exception as error:
            seen.append(type(error))
    return seen


def check(seed):
    """Returns how many calls had each outcome."""
    rng = random.Random(seed)
    turns = [turn for each in rng.choices(conversations(), k=6) for turn in each]
    exchanges = [damage(rng, turn) for turn in turns]
    outcomes = compare(seed, play, exchanges)
    assert outcomes.total() == len(exchanges), f"seed {seed}: a call has no span"
    return outcomes


def compare(seed, play, exchanges):
    """Plays them without the instrumentation and with it, and counts the outcomes."""
    bare = play(exchanges)
    with instrumented(strict=False, capture_excerpt=seed % 2 == 0) as recording:
        assert play(exchanges) == bare, f"seed {seed}: the application saw a difference"
        errors = recording.points("prefixcache.errors")
    assert recording.started == len(recording.spans), f"seed {seed}: a span never ended"
    stages = {point.attributes["prefixcache.stage"] for point in errors}
    assert stages <= {"unreadable_request", "unreadable_reply"}, f"seed {seed}: {stages}"
    encode_spans(recording.spans).SerializeToString()  # one bad value would lose a whole batch
    return Counter(turn.get("outcome", "no verdict") for turn in recording.turns)
