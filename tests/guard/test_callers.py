"""Which line is said to make a call, when the stack does not simply show it."""

import asyncio
import runpy
import threading

import pytest

from otel_prefixcache.testing import PrefixGuard, SimulatedProvider

LIBRARY = """\
import asyncio, concurrent.futures

def ask(client, request):
    return client.messages.create(**request)

def in_a_thread(client, request, first=lambda: None):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool.submit(lambda: (first(), ask(client, request))).result()

async def ask_async(client, request):
    return await client.messages.create(**request)

async def in_a_task(client, request):
    async with asyncio.TaskGroup() as group:
        group.create_task(ask_async(client, request))

async def later(client, request):
    await asyncio.sleep(0)
    await ask_async(client, request)
"""
REQUESTS = [
    {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    for model in ("claude-sonnet-5-5", "claude-haiku-5-5")
]
NONE = "none found in your own code"


@pytest.fixture
def library(tmp_path):
    file = tmp_path / "site-packages" / "agentkit" / "core.py"
    file.parent.mkdir(parents=True)
    file.write_text(LIBRARY)
    return runpy.run_path(str(file))


def failure_of(call):
    with PrefixGuard() as guard:
        for request in REQUESTS:
            call(request)
    with pytest.raises(AssertionError, match="model_changed") as failure:
        guard.assert_stable()
    assert "site-packages" not in str(failure.value)
    return str(failure.value)


def test_the_line_that_waits_for_a_librarys_thread(library):
    client = SimulatedProvider().anthropic()
    assert "in_a_thread" in failure_of(lambda request: library["in_a_thread"](client, request))


def test_the_line_that_waits_for_a_librarys_task(library):
    async def ask(request):
        await library["in_a_task"](SimulatedProvider().async_anthropic(), request)

    assert "in_a_task" in failure_of(lambda request: asyncio.run(ask(request)))


def test_the_line_that_runs_a_librarys_coroutine(library):
    client, later = SimulatedProvider().async_anthropic(), library["later"]
    assert "run(later" in failure_of(lambda request: asyncio.run(later(client, request)))


def test_the_line_that_gathers_a_clients_coroutines():
    async def ask(request):
        await asyncio.gather(SimulatedProvider().async_anthropic().messages.create(**request))

    assert "asyncio.gather" in failure_of(lambda request: asyncio.run(ask(request)))


def test_a_line_that_only_runs_the_event_loop_is_not_named(library):
    async def start(request):
        await asyncio.wait([asyncio.create_task(library["later"](client, request))])

    client = SimulatedProvider().async_anthropic()
    assert NONE in failure_of(lambda request: asyncio.run(start(request)))


def test_neither_of_two_waiting_lines_is_named(library):
    client, waiting, done = SimulatedProvider().anthropic(), threading.Event(), threading.Event()

    def wait_elsewhere():
        def stall():
            waiting.set()
            done.wait(60)

        library["in_a_thread"](client, REQUESTS[1], stall)

    other = threading.Thread(target=wait_elsewhere)
    other.start()
    try:
        assert waiting.wait(60)
        assert NONE in failure_of(lambda request: library["in_a_thread"](client, request))
    finally:
        done.set()
        other.join()
