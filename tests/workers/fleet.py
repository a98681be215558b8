"""Worker processes behind a load balancer. They are forked, as a preloading server's are."""

import multiprocessing
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from random import Random
from typing import NamedTuple

import anthropic
import httpx2
import openai
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_prefixcache import session
from tests.conftest import Telemetry
from tests.support.providers import mock_sdk

API_KEY = "sk-test-9fQ2xLm7Vb4Tz8Kc1Rw6Yh3Nd5Js0PgA"  # random enough to derive a secret from
FORK = multiprocessing.get_context("fork")


class Player:
    """Makes recorded calls through the real SDKs, on a clock that shows their times."""

    def __init__(self, api_key=API_KEY, warm_up=(), **settings):
        self.now, self.while_answering = 0.0, lambda: None
        self._anthropic = mock_sdk(
            anthropic.Anthropic, self._answer, api_key=api_key, open_telemetry=False
        )
        self._openai = mock_sdk(openai.OpenAI, self._answer, api_key=api_key)
        for call in warm_up:  # or else each child would load what an SDK loads at its first call
            self.call(call)
        self.telemetry = Telemetry().instrument(clock=lambda: self.now, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.telemetry.uninstrument()

    def call(self, call):
        self._call, self.now = call, call.started
        is_claude = call.path.endswith("messages")
        client = self._anthropic if is_claude else self._openai
        path = call.path if is_claude else call.path.removeprefix("/v1")
        with session(call.session) if call.named else nullcontext():
            client.post(path, cast_to=bytes, content=call.body)

    def turn(self, call):
        """The call's attributes, with the whole span as `otlp`."""
        self.call(call)
        self.telemetry.tracer_provider.force_flush()
        [turn] = self.telemetry.turns
        turn["otlp"] = encode_spans(self.telemetry.spans).SerializeToString()
        self.telemetry.exporter.clear()
        return turn

    def _answer(self, request):
        self.while_answering()
        self.now = self._call.ended
        headers = {"content-type": self._call.reply_type}
        return httpx2.Response(200, content=self._call.reply, headers=headers)


@contextmanager
def worker(player, answer=Player.turn):
    """Yields a function that has a call made in another process."""
    ours, theirs = FORK.Pipe()

    def serve():
        while call := theirs.recv():
            theirs.send(answer(player, call))

    process = FORK.Process(target=serve, daemon=True)
    process.start()
    theirs.close()

    def ask(call):
        ours.send(call)
        return ours.recv()

    try:
        yield ask
    finally:
        ours.send(None)
        process.join()
    assert process.exitcode == 0


@contextmanager
def workers(count, **settings):
    """Yields a function that has a call made by any one of them."""
    with Player(**settings) as player, ExitStack() as stack:
        pool, choose = [stack.enter_context(worker(player)) for _ in range(count)], Random(0).choice
        yield lambda call: choose(pool)(call)


def on_workers(calls, count, **settings):
    with workers(count, warm_up=calls[::100], **settings) as route:
        return list(map(route, calls))


def on_hurried_workers(calls, count, latency, **settings):
    """Each call is sent the moment that the last returns, and spans are collected at the end."""

    def answer(player, call):
        if call != "spans":
            return player.call(call)
        player.telemetry.tracer_provider.force_flush()
        return player.telemetry.turns

    with Player(warm_up=calls[::100], **settings) as player, ExitStack() as stack:
        player.while_answering = lambda: time.sleep(latency)
        pool = [stack.enter_context(worker(player, answer)) for _ in range(count)]
        chosen = Random(0).choices(pool, k=len(calls))
        for ask, call in zip(chosen, calls, strict=True):
            ask(call)
        spans = {ask: iter(ask("spans")) for ask in pool}
    return [next(spans[ask]) for ask in chosen]


def on_a_process_each(calls, **settings):
    turns = []
    with Player(warm_up=calls[::100], **settings) as player:
        for call in calls:
            with worker(player) as ask:
                turns.append(ask(call))
    return turns


class Score(NamedTuple):
    """Shares of what one process found."""

    lost_tokens: float
    right_causes: float
    wrong_causes: float  # of the misses found here; `unexplained` is not wrong
    changes: float
    patterns: float
    whole_sessions: float
    disagreements: Counter


def score(calls, expected, found):
    tally, disagreements = Counter(), Counter()
    for call, want, got in zip(calls, expected, found, strict=True):
        lost, cause = want.get("tokens.missed", 0), got.get("miss.cause")
        tally["lost"] += lost
        tally["found"] += min(lost, got.get("tokens.missed", 0))
        tally["misses"] += bool(lost)
        tally["right"] += bool(lost) and cause == want["miss.cause"]
        tally["claimed"] += bool(cause)
        tally["wrong"] += cause not in (None, "unexplained", want.get("miss.cause"))
        tally["changes"] += "miss.change" in want
        tally["same change"] += (
            "miss.change" in want and got.get("miss.change") == want["miss.change"]
        )
        tally["patterns"] += got["pattern"] == want["pattern"]
        if cause != want.get("miss.cause"):
            disagreements[call.scenario, want.get("miss.cause"), cause] += 1
    sessions = _sessions(expected)
    return Score(
        tally["found"] / tally["lost"],
        tally["right"] / tally["misses"],
        tally["wrong"] / tally["claimed"],
        tally["same change"] / tally["changes"],
        tally["patterns"] / len(calls),
        len(sessions & _sessions(found)) / len(sessions),
        disagreements,
    )


def _sessions(turns):
    members = defaultdict(list)
    for number, turn in enumerate(turns):
        members[turn["session.id"]].append(number)
    return set(map(tuple, members.values()))
