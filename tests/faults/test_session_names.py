"""Each call gets the name of the block that it is in, however blocks overlap."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_prefixcache import session
from otel_prefixcache.testing import SimulatedProvider


@pytest.fixture
def name(telemetry):
    """Makes a call, and returns the name that its span got."""
    client = SimulatedProvider().openai()

    def name():
        made = client.responses.create(model="gpt-4o", input="Hello")
        (turn,) = (turn for turn in telemetry.turns if turn["gen_ai.response.id"] == made.id)
        return turn.get("gen_ai.conversation.id")

    return name


def test_two_tasks_in_one_session_keep_their_outer_names(name):
    shared = session("shared")

    async def work(outer):
        with session(outer):
            with shared:
                await asyncio.sleep(0)
                inside = name()
            return inside, name()

    async def main():
        return await asyncio.gather(work("a"), work("b"))

    assert asyncio.run(main()) == [("shared", "a"), ("shared", "b")]


def test_two_threads_in_one_session_keep_their_outer_names(name):
    shared, steps = session("shared"), [threading.Event() for _ in range(3)]

    def work(outer, enter_after, entered, leave_after):
        with session(outer):
            assert enter_after is None or enter_after.wait(30)
            with shared:
                entered.set()
                assert leave_after.wait(30)
            found = name()
            steps[2].set()
            return found

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(work, "a", None, steps[0], steps[1])
        second = pool.submit(work, "b", steps[0], steps[1], steps[2])
    assert (first.result(), second.result()) == ("a", "b")


def suspended_in(session_id):
    with session(session_id):
        yield


def test_generators_may_end_in_any_order(name):
    first, second = suspended_in("a"), suspended_in("b")
    with session("outer"):
        next(first), next(second)
        first.close()
        assert name() == "b"
        second.close()
        assert name() == "outer"
    assert name() is None


@pytest.mark.parametrize("elsewhere", [contextvars.Context, contextvars.copy_context])
def test_a_generator_closed_from_another_context_takes_its_name_along(name, elsewhere):
    with session("outer"):
        generator = suspended_in("a")
        next(generator)
        elsewhere().run(generator.close)
        assert name() == "outer"
    assert name() is None


def test_a_task_keeps_the_name_after_the_block_that_started_it(name):
    async def later():
        return name()

    async def main():
        with session("a"):
            task = asyncio.create_task(later())
        return await task, name()

    assert asyncio.run(main()) == ("a", None)
