"""Many sessions at once through the real SDKs: is every call placed right, and is memory flat?

    python -m benchmarks.load [--calls 200000] [--sessions 10000] [--live 2500] [--trace]

The live sessions take turns, half on 32 threads and half on 500 asyncio tasks. One in ten has a
timestamp in its system prompt, and one stream in seven is abandoned. The agents and the provider
keep no state, so memory that stays allocated is the instrumentation's.

`merged` counts sessions that shared an id, and `split` turns whose session had been forgotten.
Of the `timestamps`, those `caught` had the right cause, and those `described` the right change.
The exit code is 1 if a call was lost or misjudged.
"""

import argparse
import asyncio
import gc
import json
import logging
import resource
import sys
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import product

import anthropic
import httpx2
import openai
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from otel_prefixcache import PrefixCacheInstrumentor

RULES = " ".join(f"Rule {n}: refund order class {n * 37} within {n} days." for n in range(200))
STAGE_TURNS = 5
MB = 2**20
calling = ContextVar("calling")


def has_timestamp(session):
    return session % 10 == 9


def is_abandoned(session, turn):
    return (session + turn) % 7 == 0


def request(session, turn):
    """Turn `turn` of a session, from 0. Even sessions speak to Anthropic, odd ones to OpenAI."""
    system = f"It is 2027-01-02T07:{turn // 60 % 60:02}:{turn % 60:02}Z. " * has_timestamp(session)
    messages = [{"role": "user", "content": f"I am customer {session}. Where is my parcel?"}]
    for n in range(turn):
        messages.append({"role": "assistant", "content": f"Let me look at scan {n}."})
        messages.append({"role": "user", "content": f"Parcel {session} passed depot {n}. " * 10})
    if session % 2:
        messages.insert(0, {"role": "system", "content": system + RULES})
        return {"model": "gpt-5.6", "messages": messages, "stream_options": {"include_usage": True}}
    fields = {"max_tokens": 64, "cache_control": {"type": "ephemeral"}, "system": system + RULES}
    return {"model": "claude-sonnet-4-6", "messages": messages} | fields


class Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, events):
        self.chunks = [
            f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n".encode() for e in events
        ]

    def __iter__(self):
        yield from self.chunks

    async def __aiter__(self):
        for chunk in self.chunks:
            await asyncio.sleep(0)
            yield chunk


def answer(http_request):
    """Reports the previous turn as read, unless the prompt begins with the time."""
    body = json.loads(http_request.content)
    texts = [body.get("system", ""), *(message["content"] for message in body["messages"])]
    turn = sum(message["role"] == "assistant" for message in body["messages"])
    tokens = sum(map(len, texts)) // 4
    warm = turn and not "".join(texts[:2]).startswith("It is")
    read = sum(map(len, texts[:-2])) // 4 if warm else 0
    text, reply = f"Let me look at scan {turn}.", {"id": "reply", "model": body["model"]}
    if "system" in body:
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read}
        events = [
            {"type": "message_start", "message": reply | {"usage": usage | {"input_tokens": 0}}},
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 6}},
            {"type": "message_stop"},
        ]
    else:
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": read}}
        events = [
            reply | {"choices": [{"index": 0, "delta": {"content": text}}]},
            reply | {"choices": [], "usage": usage | {"completion_tokens": 6}},
        ]
    headers = {"content-type": "text/event-stream"}
    return httpx2.Response(200, headers=headers, stream=Events(events))


def endpoints(is_async):
    def connect(package, name, **options):
        http = httpx2.AsyncClient if is_async else httpx2.Client
        return getattr(package, "Async" * is_async + name)(
            **options,
            api_key="unused",
            base_url="http://127.0.0.1",
            http_client=http(transport=httpx2.MockTransport(answer), trust_env=False),
        )

    messages = connect(anthropic, "Anthropic", open_telemetry=False).messages
    return messages, connect(openai, "OpenAI").chat.completions


@dataclass
class Result(SpanProcessor):
    """Checks each span as it ends, and keeps none."""

    counts: Counter = field(default_factory=Counter)
    peak_rss_mb: list = field(default_factory=list)  # at the start, and after each stage
    objects_k: list = field(default_factory=list)  # thousands of live small allocations
    traced_mb: list = field(default_factory=list)
    _open: dict = field(default_factory=dict, repr=False)
    _id_of: dict = field(default_factory=dict, repr=False)
    _lock: threading.RLock = field(default_factory=threading.RLock, repr=False)

    def on_start(self, span, parent_context=None):
        self._open[span.context.span_id] = calling.get()

    def on_end(self, span):
        session, turn = self._open.pop(span.context.span_id)
        found = span.attributes
        session_id = found["prefixcache.session.id"]
        missed = found["prefixcache.outcome"] == "miss"
        with self._lock:
            counts = self.counts
            counts["spans"] += 1
            counts["abandoned"] += is_abandoned(session, turn)
            counts["split"] += self._id_of.get(session, session_id) != session_id
            self._id_of[session] = session_id
            counts["false_alarms"] += bool(missed and turn and not has_timestamp(session))
            if turn and has_timestamp(session) and not is_abandoned(session, turn):
                counts["timestamps"] += 1
                counts["caught"] += found.get("prefixcache.miss.cause") == "system_changed"
                change = found.get("prefixcache.miss.change")
                counts["described"] += change == "timestamp"
                counts["misdescribed"] += change not in ("timestamp", None)

    def note_progress(self):
        gc.collect()
        self.counts["merged"] += len(self._id_of) - len(set(self._id_of.values()))
        self.peak_rss_mb.append(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
        self.objects_k.append(sys.getallocatedblocks() // 1000)
        if tracemalloc.is_tracing():
            self.traced_mb.append(round(tracemalloc.get_traced_memory()[0] / MB, 2))


def work(apis, sessions, turns):
    for turn in turns:
        for session in sessions:
            calling.set((session, turn))
            stream = apis[session % 2].create(**request(session, turn), stream=True)
            for _ in stream:
                if is_abandoned(session, turn):
                    break


async def work_async(apis, sessions, turns):
    for turn in turns:
        for session in sessions:
            calling.set((session, turn))
            stream = await apis[session % 2].create(**request(session, turn), stream=True)
            async for _ in stream:
                if is_abandoned(session, turn):
                    break


async def drive(result, sessions, live, turns, threads, tasks):
    apis, async_apis = endpoints(False), endpoints(True)
    in_thread = asyncio.get_running_loop().run_in_executor
    with ThreadPoolExecutor(threads) as pool:
        for wave, stage in product(range(0, sessions, live), range(0, turns, STAGE_TURNS)):
            group, now = range(sessions)[wave : wave + live], range(turns)[stage:][:STAGE_TURNS]
            threaded, others = group[: live // 2], group[live // 2 :]
            await asyncio.gather(
                *(in_thread(pool, work, apis, threaded[n::threads], now) for n in range(threads)),
                *(work_async(async_apis, others[n::tasks], now) for n in range(tasks)),
            )
            result.note_progress()


def run(calls, sessions, live, threads=32, tasks=500, trace=False, **settings):
    result, reader = Result(), InMemoryMetricReader()
    providers = {
        "tracer_provider": TracerProvider(shutdown_on_exit=False),
        "meter_provider": MeterProvider([reader], shutdown_on_exit=False),
    }
    instrumentor = PrefixCacheInstrumentor()
    instrumentor.instrument(**providers, **settings)
    try:
        # Imports and the price list are loaded once, whatever the traffic.
        asyncio.run(drive(Result(), sessions=4, live=4, turns=2, threads=1, tasks=1))
        before = totals(reader)
        instrumentor.uninstrument()
        providers["tracer_provider"].add_span_processor(result)
        instrumentor.instrument(**providers, **settings)
        if trace:
            tracemalloc.start()
        result.note_progress()
        asyncio.run(drive(result, sessions, live, calls // sessions, threads, tasks))
        gc.collect()
        counted = totals(reader) - before
    finally:
        tracemalloc.stop()
        instrumentor.uninstrument()
    result.counts.update(counted=counted["prefixcache.turns"], errors=counted["prefixcache.errors"])
    return result


def totals(reader):
    found = Counter()
    for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics:
        for metric in scope.metrics:
            found[metric.name] = sum(getattr(p, "value", 0) for p in metric.data.data_points)
    return found


def faults_of(counts, calls):
    """The memory limit may cost a miss its kind of change, and then a session its history."""
    if not counts["spans"] == counts["counted"] == calls:
        yield f"{counts['spans']} spans and {counts['counted']} counted turns for {calls} calls"
    yield from (
        name for name in ("merged", "false_alarms", "misdescribed", "errors") if counts[name]
    )
    if not (counts["split"] or counts["timestamps"] == counts["caught"]):
        yield "a timestamp went unexplained"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--live", type=int, default=2500, help="sessions under way at once")
    parser.add_argument("--max-memory-mb", type=float, default=64)
    parser.add_argument("--trace", action="store_true", help="also trace allocations (slower)")
    logging.disable(logging.WARNING)  # one for each session with a timestamp
    started = time.monotonic()
    options = parser.parse_args()
    outcome = run(**vars(options))
    print(*(f"{name}: {count}" for name, count in outcome.counts.items()), sep="\n")
    print(f"peak RSS, MB: {outcome.peak_rss_mb}\ntraced, MB: {outcome.traced_mb}")
    print(f"live objects, thousands: {outcome.objects_k}")
    print(f"seconds: {time.monotonic() - started:.0f}")
    made = options.calls // options.sessions * options.sessions
    faults = ", ".join(faults_of(outcome.counts, made))
    sys.exit(f"Failed: {faults}" if faults else 0)
