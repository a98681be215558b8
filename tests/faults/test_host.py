"""What the instrumentation does to the process that it runs in."""

import atexit
import gc
import signal
import sys
import threading
import weakref

import pytest
import wrapt

from otel_prefixcache.engine import core
from otel_prefixcache.telemetry import observers
from otel_prefixcache.testing import PrefixGuard, SimulatedProvider
from tests.calls.harness import instrumented, sdk_members
from tests.support.programs import child_env, run


def ask(client=None, **request):
    client = client or SimulatedProvider().openai()
    return client.responses.create(**{"model": "gpt-4o", "input": "Hello"} | request)


TIME_OUTS = """
import gc, json, signal
from otel_prefixcache import PrefixCacheInstrumentor

def interrupt(*_):
    raise TimeoutError

PrefixCacheInstrumentor().instrument()
signal.signal(signal.SIGALRM, interrupt)
document, caught = json.dumps([[number] for number in range(5000)]), 0
gc.collect()
for _ in range(30):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        for _ in range(500):
            json.loads(document)
    except TimeoutError:
        caught += 1
print(caught)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no interval timer")
def test_no_signal_is_swallowed():
    """In a process of its own, where no other test's threads or finalizers can take one."""
    assert run(sys.executable, "-c", TIME_OUTS).stdout.strip() == "30"


class TimedOut(Exception):
    pass


def time_out(number, frame):
    raise TimedOut


@pytest.mark.parametrize("handler", [time_out, lambda *arguments: time_out(0, None)])
@pytest.mark.parametrize("stage", ["read_prompt", "layer_hashes"])
def test_what_a_signal_handler_raises_inside_our_code_reaches_the_program(
    monkeypatch, handler, stage
):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(core, stage, interrupted)
    before = signal.signal(signal.SIGINT, handler)
    try:
        with instrumented(strict=False) as recording, pytest.raises(Exception) as raised:
            ask(SimulatedProvider().openai(max_retries=0))
    finally:
        signal.signal(signal.SIGINT, before)
    # The SDK wraps whatever interrupts its reading of a reply.
    assert TimedOut in (raised.type, type(raised.value.__cause__))
    assert (len(recording.spans), recording.total("prefixcache.errors")) == (1, 0)


def test_nothing_of_ours_runs_when_a_finished_stream_is_collected(telemetry):
    stream, files = ask(stream=True), set()
    list(stream)
    gc.collect()  # streams that earlier tests left unfinished do run our code
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        del stream
        gc.collect()
    finally:
        sys.setprofile(None)
    assert [name for name in files if "otel_prefixcache/capture" in name] == []


def test_no_handler_or_thread_is_added_and_uninstrument_leaves_nothing(monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, list(gc.callbacks), set(threading.enumerate())

    class Clock:
        def __call__(self):
            return 0.0

    at_exit = set()
    monkeypatch.setattr(atexit, "register", lambda function, *_: at_exit.add(function))
    monkeypatch.setattr(atexit, "unregister", at_exit.discard)
    client, clock = SimulatedProvider().openai(), Clock()
    before, held = state(), weakref.ref(clock)
    with instrumented(clock=clock):
        ask(client)
        assert state() == before
        assert at_exit
    del clock
    gc.collect()
    assert (state(), at_exit, held()) == (before, set(), None)


def test_import_hooks_do_not_pile_up(monkeypatch):
    registered = []
    monkeypatch.setattr(wrapt, "register_post_import_hook", lambda _, name: registered.append(name))
    monkeypatch.delitem(sys.modules, "openai.resources.beta.responses.responses", raising=False)
    for _ in range(3):
        with instrumented():
            pass
    assert len(registered) == len(set(registered))


@pytest.mark.slow
def test_an_sdk_imported_after_uninstrument_is_left_alone():
    program = """if True:
        import sys
        from otel_prefixcache import PrefixCacheInstrumentor
        PrefixCacheInstrumentor().instrument()
        PrefixCacheInstrumentor().uninstrument()
        from openai._base_client import SyncAPIClient
        print(hasattr(SyncAPIClient.request, "__wrapped__"), "genai_prices" in sys.modules)
    """
    assert run(sys.executable, "-c", program, env=child_env()).stdout.split() == ["False"] * 2


@pytest.mark.parametrize("value", ["true", " TRUE "])
def test_a_disabled_sdk_turns_everything_off(monkeypatch, caplog, value):
    monkeypatch.setenv("OTEL_SDK_DISABLED", value)
    monkeypatch.setenv("OTEL_PREFIXCACHE_MAX_MEMORY_MB", "a bad value, which would be logged")
    before = sdk_members()
    with instrumented():
        ask()
        assert sdk_members() == before
    assert not [record for record in caplog.records if record.name == "otel_prefixcache"]


def test_a_disabled_sdk_holds_again_after_a_guard(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    before = sdk_members()
    with instrumented():
        for _ in range(2):
            with PrefixGuard():
                ask()
                assert sdk_members() != before
            assert sdk_members() == before


def test_prices_are_ready_for_providers_that_an_observed_program_sets_later():
    program = """if True:
        import sys, httpx
        from otel_prefixcache.cli.run.watch import watch
        watch(print)
        print("genai_prices" in sys.modules)
    """
    assert run(sys.executable, "-c", program, env=child_env()).stdout.split() == ["True"]


def test_an_observer_needs_no_sdk(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    seen = []
    with instrumented():
        unsubscribe = observers.subscribe(seen.append)
        ask()
        unsubscribe()
    assert [each.exchange.reply.model for each in seen] == ["gpt-4o"]
