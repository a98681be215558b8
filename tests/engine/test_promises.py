"""What the engine promises of its keys, its states, its step and its threads."""

import copy
import gc
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from otel_prefixcache.engine import tracker
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.model.exchange import Exchange, Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import NO_REQUESTS
from otel_prefixcache.store.memory import MemoryStore
from otel_prefixcache.testing import SimulatedProvider
from tests.support.agents import FLAVOURS
from tests.support.callers import Caller, assistant, system, user, words
from tests.support.verdicts import column, misses, sessions

SECRET = "zebracorn"


def exchange(number, name=None, rules=""):
    """Turn `number` of a chat that has the secret in every part."""
    messages = [
        {"role": "system", "content": f"{SECRET} {rules} {words('rules', 1200)}"},
        {"role": "user", "content": f"{SECRET} {words('task', 300)}"},
    ]
    for turn in range(number):
        messages.append({"role": "assistant", "content": f"{SECRET} {turn} {words(turn, 30)}"})
        messages.append({"role": "user", "content": f"{SECRET} Question {turn}"})
    tool = {"type": "function", "function": {"name": SECRET, "description": SECRET}}
    body = {"model": "gpt-4.1", "messages": messages, "tools": [tool], "prompt_cache_key": SECRET}
    body["response_format"] = {"type": "json_schema", "json_schema": {"name": SECRET}}
    usage = Usage(1600 + 40 * number, 0 if rules or not number else 1536)
    return Exchange(
        api="chat",
        server=Server("openai"),
        request=json.dumps(body).encode(),
        reply=Reply(usage=usage, lead=f"{SECRET} {number} {words(number, 30)}"),
        started=float(number),
        session_name=name,
    )


def stored(exchanges):
    """Each state that these calls file, with the keys that are not its random session's."""
    filed, put = [], MemoryStore.put

    def recording(store, state, keys, **options):
        filed.append((state.with_requests(NO_REQUESTS), sorted({*keys} - {state.session.key})))
        return put(store, state, keys, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemoryStore, "put", recording)
        engine = Engine()
        for each in exchanges:
            engine.turn(each)
    return filed


def story():
    return [
        exchange(0),
        exchange(1),
        exchange(2, rules="new"),
        exchange(0, "job"),
        exchange(1, "job"),
    ]


def test_keys_are_the_same_whatever_the_hash_seed():
    code = "from tests.engine.test_promises import *; print([k for _, k in stored(story())])"
    printed = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "4711"},
        capture_output=True,
        check=True,
    )
    assert json.loads(printed.stdout) == [keys for _, keys in stored(story())]


def test_a_state_is_plain_data_with_no_prompt_text():
    states = [state for state, _ in stored(story())]
    assert len(states) == 5
    for state in states:
        packed = msgspec.msgpack.encode(state)
        assert SECRET.encode() not in packed
        assert words("rules", 1200)[:16].encode() not in packed


def test_the_step_is_pure(monkeypatch):
    steps, step = [], tracker.step

    def recording(*arguments):
        placement = arguments[0]
        before = copy.deepcopy(placement.state.with_requests(NO_REQUESTS))
        steps.append((arguments, step(*arguments)))
        assert placement.state.with_requests(NO_REQUESTS) == before
        return steps[-1][1]

    monkeypatch.setattr(tracker, "step", recording)
    stored(story())
    assert [taken.verdict.outcome for _, taken in steps][:3] == ["cold", "hit", "miss"]
    for arguments, taken in reversed(steps):  # after the store has moved on, and in another order
        assert step(*arguments) == taken


def test_many_threads_on_one_session():
    engine, threads, verdicts = Engine(), 8, []
    together = threading.Barrier(threads)
    first = engine.turn(exchange(0)).verdict

    def work(sample):
        """All ask for the same turn at once, and the first one's reply is kept."""
        for number in range(1, 25):
            together.wait(60)
            call = exchange(number)
            if sample:
                call = replace(call, reply=replace(call.reply, lead=words((number, sample), 30)))
            verdicts.append(engine.turn(call).verdict)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        workers = [threading.Thread(target=work, args=[n]) for n in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(verdicts) == 24 * threads
    assert {verdict.basis for verdict in verdicts} == {"turn"}
    assert {verdict.miss and verdict.miss.cause for verdict in verdicts} <= {None, "provider_miss"}
    assert {verdict.session_id for verdict in verdicts} == {first.session_id}


@pytest.mark.parametrize("flavour", FLAVOURS[:3], ids=str)
@pytest.mark.parametrize("dropped", [0, 2])
def test_a_dropped_stream_keeps_its_session_and_joins_no_other(telemetry, flavour, dropped):
    provider = SimulatedProvider()
    telemetry.instrument(clock=provider.clock.now)
    caller = Caller(provider, flavour, stream=True)
    api = (
        caller.client.chat.completions
        if flavour.api == "chat"
        else getattr(caller.client, flavour.api)
    )
    histories = {name: [system(words("rules", 1500)), user("Hello.")] for name in ("ada", "bo")}
    gc.disable()
    try:
        for number in range(4):
            for name, history in histories.items():
                said = words((name, number), 60)
                provider.clock.advance(2)
                provider.script(said)
                stream = api.create(**caller.body(history))
                for event in stream:
                    if number == dropped and said[:8] in str(event):
                        break
                stream.cycle = stream  # so only the collector can end it
                history += [assistant(said), user(words((name, number, "next"), 600))]
        del stream
    finally:
        gc.enable()
    gc.collect()
    order = sorted(range(8), key=lambda index: telemetry.spans[index].start_time)
    seen = [telemetry.turns[index] for index in order]
    assert sessions(seen)[2:] in ("ab" * 3, "ba" * 3)
    assert column(seen, "turn")[2:] == [2, 2, 3, 3, 4, 4]
    assert misses(seen) == {}


def test_a_usual_turn_does_not_search_the_open_streams():
    class Streams:
        def __iter__(self):
            raise AssertionError("the search costs as much as there are open calls")

    engine = Engine()
    turns = [engine.turn(exchange(number), unfinished=Streams()) for number in range(3)]
    assert [turn.verdict.turn for turn in turns] == [1, 2, 3]
