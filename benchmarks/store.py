"""What the shared store adds to a call, and how large it grows. Needs valkey-server on PATH.

    python -m benchmarks.store [--sessions 100000] [--repeats 5]

Each call goes through the Anthropic SDK to a mock transport. Before each, the instrumentation
forgets every session, so it is the worst case: no turn ever meets the worker that had the last.
"""

import argparse
import json
import logging
import time
from statistics import median

from otel_prefixcache import instrumentor
from otel_prefixcache.store.memory import MemoryStore
from otel_prefixcache.store.server import Server
from tests.support.valkey_server import ValkeyServer
from tests.workers.fleet import Player
from tests.workers.traffic import Call

MODEL = "claude-sonnet-4-6"
RULES = " ".join(f"Rule {n}: refund order class {n * 37} within {n} days." for n in range(200))
TOOLS = [{"name": f"tool_{n}", "input_schema": {"type": "object"}} for n in range(20)]
MEASURED_TURNS = 20
SAMPLED_SESSIONS = 100
SIZED_TURN = 20


def call(session, turn):
    """Turn `turn` of a healthy agent's session, from 1."""
    messages = [{"role": "user", "content": f"I am customer {session}. Where is my parcel?"}]
    for n in range(1, turn):
        messages.append({"role": "assistant", "content": f"Parcel {session}: see scan {n}."})
        messages.append({"role": "user", "content": f"Parcel {session} passed depot {n}. " * 10})
    body = {"model": MODEL, "cache_control": {"type": "ephemeral"}, "tools": TOOLS}
    body = json.dumps(body | {"system": RULES, "messages": messages}).encode()
    usage = {"cache_read_input_tokens": 3000 + 90 * turn, "cache_creation_input_tokens": 90}
    content = [{"type": "text", "text": f"Parcel {session}: see scan {turn}."}]
    reply = {"model": MODEL, "content": content, "usage": usage | {"input_tokens": 0}}
    answer = json.dumps(reply).encode(), "application/json"
    return Call("", "", False, turn, "/v1/messages", body, False, *answer, turn, turn + 0.5)


def play(player, calls):
    """The CPU seconds of the whole process, and of the calling thread."""
    process = caller = 0.0
    flush = player.telemetry.tracer_provider.force_flush
    player.while_answering = flush  # a real provider is slower than the store
    for each in calls:
        memory = instrumentor._installed.recorder.engine.memory
        MemoryStore.__init__(memory, memory._memory)
        process, caller = process - time.process_time(), caller - time.thread_time()
        player.call(each)
        flush()
        process, caller = process + time.process_time(), caller + time.thread_time()
    player.telemetry.exporter.clear()
    return process, caller


def count_round_trips():
    trips, run = [], Server.run
    Server.run = lambda self, commands: trips.append(None) or run(self, commands)
    return trips


def counters(server, trips):
    info = server.client.info()
    sent, received = info["total_net_input_bytes"], info["total_net_output_bytes"]
    return [len(trips), sent, received, info["used_cpu_sys"] + info["used_cpu_user"]]


def per_call(server, turn, repeats, trips):
    """Medians of the added CPU, in turns with and without the store, and the rest's totals."""
    added = []
    for repeat in range(repeats):
        if turn == 1:
            calls = [call(f"1-{repeat}-{n}", 1) for n in range(2 + MEASURED_TURNS)]
        else:
            calls = [call(f"{turn}-{repeat}", turn - 2 + n) for n in range(2 + MEASURED_TURNS)]
        spent = []
        for store in (None, server.url):
            with Player(store=store) as player:
                play(player, calls[:2])
                idle, before = counters(server, trips), counters(server, trips)
                spent.append(play(player, calls[2:]))
                after = counters(server, trips)
        # Reading the counters moves them too.
        moved = [c - 2 * b + a for a, b, c in zip(idle, before, after, strict=True)]
        added.append([shared - alone for alone, shared in zip(*spent, strict=True)] + moved)
    return [median(column) / MEASURED_TURNS for column in zip(*added, strict=True)]


def size(server, sessions):
    """Bytes and keys. A sample of sessions is played, and copied under new names for the rest."""
    client, sampled = server.client, min(sessions, SAMPLED_SESSIONS)
    client.flushall()
    empty = server.stat("used_memory")
    with Player(store=server.url) as player:
        for session in range(sampled):
            play(player, [call(session, turn) for turn in range(1, SIZED_TURN + 1)])
    keys = list(client.scan_iter(count=10_000))
    for copy in range(1, sessions // sampled):
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.copy(key, b"%b%04x" % (key[:-4], int(key[-4:], 16) ^ copy))
        pipeline.execute()
    return server.stat("used_memory") - empty, client.dbsize()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    trips = count_round_trips()
    with ValkeyServer() as server:
        print(
            "| From turn | CPU added | On the caller's thread | Round trips | Bytes sent |", end=""
        )
        print(" Bytes received | Server's CPU |\n" + "|---" * 7 + "|")
        for turn in (1, 10, 100, 1000):
            cpu, caller, rounds, sent, received, its = per_call(
                server, turn, options.repeats, trips
            )
            print(
                f"| {turn} | {cpu * 1e6:,.0f} µs | {caller * 1e6:,.0f} µs | {rounds:.1f} "
                f"| {sent:,.0f} | {received:,.0f} | {its * 1e6:,.0f} µs |"
            )
        used, keys = size(server, options.sessions)
    each = used / options.sessions
    print(
        f"\n{options.sessions:,} sessions at turn {SIZED_TURN}: {used / 1e6:,.0f} MB in {keys:,} "
        f"keys. That is {each / 1e3:.1f} kB each, and {each / 1e3:.1f} GB for a million."
    )


if __name__ == "__main__":
    main()
