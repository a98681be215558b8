"""A program that calls a model before it starts workers, in each of them, and afterwards."""

import multiprocessing
import os
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import openai

WORKERS, TURNS = 2, 3


def converse(name):
    messages = [{"role": "system", "content": "Be brief. " * 600}]
    with openai.OpenAI() as client:
        for turn in range(TURNS):
            messages.append({"role": "user", "content": f"I am {name}. This is question {turn}."})
            reply = client.chat.completions.create(model="gpt-5.6", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    return name


def with_processes(context, names):
    workers = [context.Process(target=converse, args=(name,)) for name in names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0


def converse_on_a_thread(name):
    threading.Timer(0.2, converse, [name]).start()


def with_threads_that_outlive_their_targets(context, names):
    workers = [context.Process(target=converse_on_a_thread, args=(name,)) for name in names]
    for worker in workers:
        worker.start()
        worker.join()


def rename():
    multiprocessing.current_process().name = "renamed"


def with_a_renamed_pool(context, names):
    with context.Pool(WORKERS, rename) as pool:
        assert pool.map(converse, names) == names


def with_a_closed_pool(context, names):
    pool = context.Pool(WORKERS)
    assert pool.map(converse, names) == names
    pool.close()
    pool.join()


def with_a_terminated_pool(context, names):
    with context.Pool(WORKERS) as pool:
        assert pool.map(converse, names) == names


def with_a_pool_that_replaces_its_workers(context, names):
    with context.Pool(1, maxtasksperchild=1) as pool:
        assert sorted(pool.imap_unordered(converse, names)) == names


def wait_for_lock(database):
    sqlite3.connect(database, timeout=60).execute("begin exclusive")


def with_a_worker_blocked_in_c(context, names):
    database = os.path.join(os.environ["TMPDIR"], "locked.db")  # noqa: PTH118
    with context.Pool(1) as pool:
        holder = sqlite3.connect(database)
        holder.execute("begin exclusive")
        assert pool.map(converse, names) == names
        assert pool.apply(signal.getsignal, [signal.SIGTERM]) == signal.SIG_DFL
        pool.apply_async(wait_for_lock, [database]).wait(0.3)
        left = time.monotonic()
    assert time.monotonic() - left < 1


def with_an_executor(context, names):
    with ProcessPoolExecutor(WORKERS, context) as pool:
        assert list(pool.map(converse, names)) == names


def with_os_fork(context, names):
    for name in names:
        if not os.fork():
            converse(name)
            sys.exit()
    assert [os.wait()[1] for _ in names] == [0] * len(names)


def application(environ, start_response):
    """For gunicorn."""
    start_response("200 OK", [])
    return [converse(environ["PATH_INFO"][1:]).encode()]


def preloaded():
    converse("master")
    return application


if __name__ == "__main__":
    converse("before")
    start = globals()[sys.argv[1]]
    start(multiprocessing.get_context(sys.argv[2]), [f"worker{n}" for n in range(WORKERS)])
    converse("after")
