"""A forked child inherits the SDK's totals, and many children skip its flush at exit."""

import socket
import subprocess
import sys
import time
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price

from tests.load.workers import TURNS, WORKERS
from tests.support.otlp import OtlpReceiver
from tests.support.programs import LAUNCHER, child_env, pointed_at, run
from tests.support.providers import instant_provider
from tests.support.venvs import cached_venv

HERE = Path(__file__).parent
WAYS = ["with_processes", "with_a_closed_pool", "with_a_terminated_pool", "with_an_executor"]


@pytest.fixture
def provider():
    return instant_provider()


@pytest.fixture
def otlp():
    with OtlpReceiver() as otlp:
        yield otlp


@pytest.fixture
def env(provider, otlp, tmp_path):
    with provider.serve() as url:
        folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(tmp_path))
        # Nothing is exported on a timer, so only a flush can deliver it.
        slow = dict.fromkeys(("OTEL_BSP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL"), "600000")
        yield child_env(**pointed_at(url), **folders, **slow, **otlp.env)


@pytest.fixture(scope="module")
def programs():
    return cached_venv("servers", "gunicorn", "uvicorn", "celery", extras="openai,distro")


def assert_each_call_counts_once(provider, otlp, conversations):
    calls, spans = provider.calls, [span.attributes for span in otlp.spans()]
    assert len(calls) == conversations * TURNS
    assert sorted(span["gen_ai.response.id"] for span in spans) == [call.id for call in calls]
    assert otlp.total("prefixcache.turns") == otlp.total("prefixcache.duration") == len(calls)
    assert otlp.total("prefixcache.tokens") == sum(c.input_tokens + c.output_tokens for c in calls)
    assert otlp.total("prefixcache.errors") == 0
    sessions = Counter(span["prefixcache.session.id"] for span in spans)
    assert list(sessions.values()) == [TURNS] * conversations
    assert otlp.total("prefixcache.cost.uncached_usd") == pytest.approx(uncached_cost(calls))


def uncached_cost(calls):
    usages = (Usage(input_tokens=c.input_tokens, output_tokens=c.output_tokens) for c in calls)
    return float(sum(calc_price(usage, "gpt-5.6").total_price for usage in usages))


@pytest.mark.parametrize(
    ("way", "method"),
    [
        *((way, method) for way in WAYS for method in ("fork", "spawn")),
        ("with_a_terminated_pool", "forkserver"),
        ("with_os_fork", "fork"),
        ("with_threads_that_outlive_their_targets", "fork"),
        ("with_a_renamed_pool", "fork"),
        ("with_a_pool_that_replaces_its_workers", "fork"),
        ("with_a_worker_blocked_in_c", "fork"),
    ],
)
def test_workers(provider, otlp, env, way, method):
    done = run(LAUNCHER, sys.executable, HERE / "workers.py", way, method, env=env, timeout=120)
    assert "Traceback" not in done.stderr
    assert_each_call_counts_once(provider, otlp, WORKERS + 2)


@pytest.mark.parametrize(
    ("command", "conversations_at_start"),
    [
        # Each worker is replaced after two requests, so several are forked, early and late.
        ("gunicorn --preload --bind fd://{} --workers 2 --max-requests 2 workers:preloaded()", 1),
        ("uvicorn --fd {} --lifespan off --workers 2 servers:asgi", 0),
        ("uvicorn --fd {} --lifespan off servers:asgi", 0),
    ],
    ids=["gunicorn", "uvicorn with workers", "uvicorn"],
)
def test_a_web_server_is_stopped(
    provider, otlp, env, programs, tmp_path, command, conversations_at_start
):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        name, *arguments = command.format(listener.fileno()).split()
        with subprocess.Popen(
            [programs / "opentelemetry-instrument", programs / name, *arguments],
            env=env | {"PYTHONPATH": str(HERE)},
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
        ) as web:
            try:
                for number in range(7):
                    connection = HTTPConnection(*listener.getsockname(), timeout=120)
                    connection.request("GET", f"/visitor{number}")
                    assert connection.getresponse().read() == b"visitor%d" % number
                    connection.close()
            finally:
                web.terminate()
    assert_each_call_counts_once(provider, otlp, 7 + conversations_at_start)


def test_celery_is_stopped(provider, otlp, env, programs, tmp_path):
    (tmp_path / "queue").mkdir()
    env |= {"PYTHONPATH": str(HERE), "QUEUE_FOLDER": str(tmp_path / "queue")}
    send = "import servers; [servers.talk.delay(f'task{n}') for n in range(5)]"
    run(programs / "python", "-c", send, env=env)
    command = [programs / "opentelemetry-instrument", programs / "celery", "-A", "servers:queue"]
    command += ["worker", "--concurrency=2", "--max-tasks-per-child=2", "--without-mingle"]
    with subprocess.Popen(command, env=env, cwd=tmp_path) as celery:
        try:
            deadline = time.monotonic() + 90
            while len(list(tmp_path.glob("*.done"))) < 5 and celery.poll() is None:
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            celery.terminate()
    assert_each_call_counts_once(provider, otlp, 5)
