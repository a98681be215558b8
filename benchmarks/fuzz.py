"""Mutated, truncated and deeply nested requests and replies, through the real SDKs.

    python -m benchmarks.fuzz [--seconds 300] [--seed 0]

Each seed damages a few recorded conversations, and plays them without the instrumentation and
with it. The bytes sent and what the caller gets must be the same, every call must give one span,
and nothing may count as an internal error.
"""

import argparse
import json
import logging
import random
import time
from collections import Counter
from functools import cache
from itertools import count
from typing import NamedTuple

import anthropic
import httpx2
import openai
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_prefixcache.testing import SimulatedProvider
from tests.calls.harness import instrumented
from tests.support.agents import FLAVOURS, Agent

DEEP = "\0deep"  # stands for nesting that Python's own encoder would refuse
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**64, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "\0", "\ud83d", "é☃😀" * 40, "9" * 5000, '{"a": [1', "[" * 3000 + "]" * 3000),
    *('{"a": 1e999, "b": NaN}', '"usage":', "data: [DONE]\n\n", "2027-13-45T99:99:99Z"),
    *([], {}, [[]], [None], [{}], ["a", 1], {"type": []}, {"type": "text", "text": 1}, DEEP),
]
# fmt: off
FIELDS = [
    "type", "role", "content", "text", "id", "name", "input", "output", "arguments", "function",
    "cache_control", "prompt_cache_breakpoint", "ttl", "model", "system", "instructions", "tools",
    "tool_choice", "tool_calls", "thinking", "thread", "previous_response_id", "conversation",
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning", "usage",
    "error", "status", "background", "iterations", "diagnostics", "context_management",
    "service_tier", "timings", "defer_loading", "call_id", "tool_call_id", "message", "response",
]
# fmt: on
ODD_BYTES = [b'"', b"\\", b"{", b"]", b",", b"\n\n", b"\r", b"\xff", b"\0", b"data:", b"\\ud800"]


class Exchange(NamedTuple):
    path: str
    request: bytes
    reply: list[bytes]
    streamed: bool


def client_of(package, respond):
    http = httpx2.Client(transport=httpx2.MockTransport(respond), trust_env=False)
    kind = anthropic.Anthropic if package is anthropic else openai.OpenAI
    return kind(api_key="unused", base_url="http://127.0.0.1", http_client=http, max_retries=0)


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


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def mutate_json(rng, data):
    document = json.loads(data)
    nodes = list(containers(document))
    for node in rng.choices([document, *nodes, *nodes[-12:]], k=rng.choice([1, 1, 2, 5])):
        value = json.loads(json.dumps(rng.choice(ODD_VALUES if rng.random() < 0.8 else nodes)))
        keys, action = list(node if isinstance(node, dict) else range(len(node))), rng.random()
        if keys and action < 0.5:
            node[rng.choice(keys)] = value
        elif keys and action < 0.7:
            del node[rng.choice(keys)]
        elif isinstance(node, dict):
            node[rng.choice(FIELDS)] = value
        else:
            node.insert(rng.randint(0, len(node)), value)
    text = json.dumps(document, separators=rng.choice([(",", ":"), (",", ":"), (", ", ": ")]))
    depth, (opening, closing) = rng.choice([200, 900, 20_000]), rng.choice(["[]", ('{"a":', "}")])
    return text.replace(json.dumps(DEEP), f"{opening * depth}0{closing * depth}").encode()


def mutate_bytes(rng, data):
    at = rng.randrange(len(data))
    rest = data[at + rng.choice([0, 1, 30]) :]
    return data[:at] + rng.choice([b"", rest, data, rng.choice(ODD_BYTES) + rest])


def mutate(rng, data):
    prefix, brace, rest = data.partition(b"{")
    if not brace or rng.random() < 0.2:
        return mutate_bytes(rng, data)
    return prefix + mutate_json(rng, brace + rest) + b"\n\n" * bool(prefix)


def damage(rng, exchange):
    part = rng.random()
    if part < 0.45:
        return exchange._replace(request=mutate(rng, exchange.request))
    if part < 0.75:
        chunks = list(exchange.reply)
        at = rng.choice([0, len(chunks) - 1, max(0, len(chunks) - 2), rng.randrange(len(chunks))])
        chunks[at] = mutate(rng, chunks[at])
        if rng.random() < 0.1:
            rng.shuffle(chunks)
        whole = b"".join(chunks)
        whole = whole[: rng.randint(0, len(whole))] if rng.random() < 0.15 else whole
        size = rng.choice([61, 1000, 100_000])
        return exchange._replace(reply=[whole[n : n + size] for n in range(0, len(whole), size)])
    return exchange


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
    bare = play(exchanges)
    with instrumented(strict=False, capture_excerpt=seed % 2 == 0) as recording:
        assert play(exchanges) == bare, f"seed {seed}: the application saw a difference"
        errors = recording.points("prefixcache.errors")
    assert recording.started == len(recording.spans) == len(exchanges), f"seed {seed}"
    stages = {point.attributes["prefixcache.stage"] for point in errors}
    assert stages <= {"unreadable_request", "unreadable_reply"}, f"seed {seed}: {stages}"
    encode_spans(recording.spans).SerializeToString()  # one bad value would lose a whole batch
    return Counter(turn.get("outcome", "no verdict") for turn in recording.turns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: "Internal error" in record.getMessage())
    logging.basicConfig(handlers=[handler])
    deadline, calls, failures = time.monotonic() + options.seconds, Counter(), 0
    for seed in count(options.seed):
        try:
            calls += check(seed)
        except AssertionError as failure:
            failures += 1
            print(failure)
        if time.monotonic() > deadline:
            break
    print(f"{calls.total()} calls {dict(calls)}")
    print(f"Seeds {options.seed} to {seed}: {failures} failed")
    raise SystemExit(bool(failures))
