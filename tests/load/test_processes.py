"""A forked child inherits the SDK's totals, and many children skip its flush at exit."""

import socket
import subprocess
import sys
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price

from otel_prefixcache.testing import SimulatedProvider
from tests.load.workers import TURNS, WORKERS
from tests.support.otlp import OtlpReceiver
from tests.support.programs import child_env, run
from tests.support.venvs import cached_venv

HERE = Path(__file__).parent
WAYS = ["with_processes", "with_a_closed_pool", "with_a_terminated_pool", "with_an_executor"]


@pytest.fixture
def provider():
    return SimulatedProvider(base_ttft=0, seconds_per_input_token=0, seconds_per_output_token=0)


@pytest.fixture
def otlp():
    with OtlpReceiver() as otlp:
        yield otlp


@pytest.fixture
def env(provider, otlp):
    with provider.serve() as url:
        yield child_env(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="unused", **otlp.env)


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
    ],
)
def test_workers(provider, otlp, env, way, method):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    done = run(launcher, sys.executable, HERE / "workers.py", way, method, env=env, timeout=120)
    assert "Traceback" not in done.stderr
    assert_each_call_counts_once(provider, otlp, WORKERS + 2)


def test_gunicorn_with_preload(provider, otlp, env, tmp_path):
    programs = cached_venv("gunicorn", "gunicorn", extras="openai,distro")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [programs / "opentelemetry-instrument", programs / "gunicorn", "--preload"]
        command += ["--bind", f"fd://{listener.fileno()}", "--pythonpath", HERE]
        # Each worker is replaced after two requests, so several are forked, early and late.
        command += ["--workers", "2", "--max-requests", "2", "workers:preloaded()"]
        env |= {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        with subprocess.Popen(command, env=env, cwd=tmp_path, pass_fds=[listener.fileno()]) as web:
            try:
                for number in range(7):
                    connection = HTTPConnection(*listener.getsockname(), timeout=120)
                    connection.request("GET", f"/visitor{number}")
                    assert connection.getresponse().read() == b"visitor%d" % number
                    connection.close()
            finally:
                web.terminate()
    assert_each_call_counts_once(provider, otlp, 8)
