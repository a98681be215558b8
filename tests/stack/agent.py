"""Agents with one habit each, to run under opentelemetry-instrument.

    agent.py HABIT [--calls N] [--fork os|multiprocessing] [--scatter workers|processes]

Without --calls, the agent works until its standard input closes.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import random
import select
import sys
import threading
import time
import uuid
from datetime import UTC, datetime

from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

import otel_prefixcache

TURNS_PER_SESSION = 16
SECONDS_PER_CALL = 0.4
CALLS_BEFORE_THE_DEPLOY = 112
CALLS_BEFORE_THE_FORK = 3
WORKERS = 4
BALANCED_WORKERS = 16
FORKING = multiprocessing.get_context("fork")
RULES = "\n".join(f"Rule {number}: check the work before going on." for number in range(250))
MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [{"name": "look", "description": "Look around.", "input_schema": {"type": "object"}}]


def stamped():
    return f"Current time: {datetime.now(UTC).isoformat()}\n{RULES}"


def ask_claude(client, system, history, **options):
    with client.messages.stream(
        model="claude-sonnet-4-5",
        max_tokens=100,
        system=system,
        messages=history,
        **options,
    ) as stream:
        return stream.get_final_text()


def healthy(client, history, call):
    return ask_claude(client, RULES, history, tools=TOOLS, **MARK)


def flat_zero(client, history, call):
    system = [{"type": "text", "text": stamped(), **MARK}, {"type": "text", "text": "Be brief."}]
    return ask_claude(client, system, history, tools=TOOLS, **MARK)


def sawtooth(client, history, call):
    instructions = f"Plan, revision {call // 3}\n{RULES}"
    with client.responses.stream(
        model="gpt-5", instructions=instructions, input=history, reasoning={"effort": "low"}
    ) as stream:
        return stream.get_final_response().output_text


def steady_decline(client, history, call):
    return ask_claude(client, [{"type": "text", "text": RULES, **MARK}], history)


def one_shot(client, history, call):
    return ask_claude(client, [{"type": "text", "text": stamped(), **MARK}], history)


def bad_deploy(client, history, call):
    return (healthy if call < CALLS_BEFORE_THE_DEPLOY else flat_zero)(client, history, call)


def unreported(client, history, call):
    if call == 0:
        with contextlib.suppress(Exception):  # one call that is unreadable, and that fails
            client.chat.completions.create(model="gpt-5", messages=None)
    messages = [{"role": "system", "content": RULES}, *history]
    chunks = client.chat.completions.create(model="gpt-5", messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


HABITS = [healthy, flat_zero, sawtooth, steady_decline, one_shot, bad_deploy, unreported]


def connect(habit):
    if habit in (sawtooth, unreported):
        import openai

        return openai.OpenAI()
    import anthropic

    return anthropic.Anthropic()


def paced():
    """Numbers the calls, until standard input closes."""
    due = 0
    for call in itertools.count():
        if select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            return
        due = time.monotonic() + SECONDS_PER_CALL
        yield call


def findings():
    return {"role": "user", "content": " ".join(uuid.uuid4().hex for _ in range(70))}


def work(habit, calls):
    """Runs one task after another. Every second one fails."""
    client = connect(habit)
    turns = 1 if habit is one_shot else TURNS_PER_SESSION
    for task, its_calls in itertools.groupby(calls, lambda call: call // turns):
        history = []
        with otel_prefixcache.session(f"{habit.__name__}-{os.getpid()}-{task}") as session:
            for call in its_calls:
                history.append(findings())
                history.append({"role": "assistant", "content": habit(client, history, call)})
            session.failed() if task % 2 else session.succeeded()


def fork_with_os(habit, calls):
    for _ in range(WORKERS):
        if not os.fork():
            work(habit, calls)
            sys.exit()
    return [os.wait()[1] for _ in range(WORKERS)]


def fork_with_multiprocessing(habit, calls):
    """Its workers end with os._exit, which skips the SDK's flush."""
    workers = [FORKING.Process(target=work, args=(habit, calls)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [worker.exitcode for worker in workers]


class Worker:
    """A process that makes the calls that it is handed, and keeps no history."""

    def __init__(self, habit, client):
        self.pipe, theirs = FORKING.Pipe()
        self.process = FORKING.Process(target=self.serve, args=(theirs, habit, client), daemon=True)
        self.process.start()
        theirs.close()

    @staticmethod
    def serve(pipe, habit, client):
        for history, call in iter(pipe.recv, None):
            pipe.send(habit(client, history, call))

    def ask(self, history, call):
        self.pipe.send((history, call))
        return self.pipe.recv()

    def stop(self):
        self.pipe.send(None)
        self.process.join()
        assert self.process.exitcode == 0


def fork_only_between_exports():
    """The SDK leaves its lock held in a child that is forked while the parent exports metrics."""
    exporting, collect = threading.Lock(), PeriodicExportingMetricReader.collect

    def collect_alone(*args, **kwargs):
        with exporting:
            return collect(*args, **kwargs)

    PeriodicExportingMetricReader.collect = collect_alone
    release = exporting.release
    os.register_at_fork(before=exporting.acquire, after_in_parent=release, after_in_child=release)


def scatter(habit, calls, pool_size):
    """Hands each turn to a random worker of a pool or, with no pool, to a new process."""
    fork_only_between_exports()
    habit(connect(habit), [findings()], 0)  # loads what each child would otherwise load anew
    client = connect(habit)  # it has no connection yet, so each child opens its own
    pool = [Worker(habit, client) for _ in range(pool_size)]
    balancer = random.Random(0)
    for _, its_calls in itertools.groupby(calls, lambda call: call // TURNS_PER_SESSION):
        history = []
        for call in its_calls:
            worker = balancer.choice(pool) if pool else Worker(habit, client)
            history.append(findings())
            history.append({"role": "assistant", "content": worker.ask(history, call)})
            if not pool:
                worker.stop()
    for worker in pool:
        worker.stop()


def main():
    habits = {habit.__name__: habit for habit in HABITS}
    forks = {"os": fork_with_os, "multiprocessing": fork_with_multiprocessing}
    pool_sizes = {"workers": BALANCED_WORKERS, "processes": 0}
    parser = argparse.ArgumentParser()
    parser.add_argument("habit", choices=habits)
    parser.add_argument("--calls", type=int)
    parser.add_argument("--fork", choices=forks)
    parser.add_argument("--scatter", choices=pool_sizes)
    args = parser.parse_args()
    habit, calls = habits[args.habit], range(args.calls) if args.calls else paced()
    if args.fork:
        work(habit, range(CALLS_BEFORE_THE_FORK))
        sys.exit(any(forks[args.fork](habit, calls)))
    elif args.scatter:
        scatter(habit, calls, pool_sizes[args.scatter])
    else:
        work(habit, calls)


if __name__ == "__main__":
    main()
