"""The core tests, run again on the oldest versions we declare, a set between, and the newest."""

import re
import tomllib

import pytest

from tests.support.programs import CACHE, ROOT, child_env, require_program, run
from tests.support.venvs import cached_venv

CORE = [
    "tests/calls",
    "tests/wire",
    "tests/money/test_prices.py",
    "tests/privacy",
    "tests/scenarios/test_sessions.py",
    "tests/load/test_processes.py",
]
# Beta and Azure clients share the hooks, and each way to start workers takes seconds.
REPEATS = ["beta-messages", "azure", "with_processes", "closed_pool", "executor", "gunicorn"]
REPEATS += ["forkserver", "with_os_fork", "while_prices_load"]
# These run in a virtualenv of their own, whichever one starts them.
REPEATS += ["web_server", "celery", "gevent", "eventlet"]
BEYOND_THE_OLDEST = [
    # The oldest SDKs lack these methods.
    "(messages and sync-parse)",
    "test_the_tool_runner",
    "test_a_thread_on_the_server",
    "test_other_endpoints",
    # Their child processes make httpx2 clients, which the oldest SDKs refuse.
    "test_only_a_process_with_the_same_real_key",
    "test_hash_key_outranks",
    # They raise on the event but leave the stream open, so its span ends when it is collected.
    "test_an_error_event_mid_stream",
]


def floors():
    """Every requirement that users install, pinned to the lowest version that it allows."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["instruments-any"], *extras["distro"]]
    declared += extras["html"]
    assert all(re.fullmatch(r"[\w-]+>=[\w.]+", requirement) for requirement in declared)
    return [requirement.replace(">=", "==") for requirement in declared]


def run_core_tests(programs, *options, without=()):
    selected = " and ".join(f"not {words}" for words in [*REPEATS, *without])
    command = programs / "python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"
    done = run(*command, *options, "-k", selected, *CORE, env=child_env(), cwd=ROOT, timeout=1500)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 900


def test_the_oldest_of_everything():
    programs = cached_venv("oldest", "pytest", *floors())
    run_core_tests(programs, "-p", "tests.versions.old_sdks", without=BEYOND_THE_OLDEST)


@pytest.fixture
def between():
    versions = "anthropic==1.17.0", "openai==2.54.0", "wrapt==1.17.3", "opentelemetry-sdk==1.45.*"
    return cached_venv("between", "pytest", *versions, extras="distro,html")


def test_versions_between(between):
    run_core_tests(between, without=["test_a_thread_on_the_server"])


def test_old_http_libraries():
    old = "httpx==0.27.0", "aiohttp==3.9.5", "requests==2.31.0", "urllib3<2"
    aws = "aiobotocore==2.13.3", "boto3==1.34.162"
    programs = cached_venv("old-libraries", "pytest", *old, *aws, extras="anthropic,openai")
    files = (f"tests/routes/test_{name}.py" for name in ("http", "layers", "bedrock"))
    # They came later: Bedrock's API keys, cache points and token counts, httpx in aiobotocore, and
    # a path in aiohttp's base URL.
    later = "api_key", "conversation", "other_operations", "over_httpx", "other_kinds", "httpx2"
    selected = " and ".join(f"not {words}" for words in later)
    command = programs / "python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"
    done = run(*command, "-k", selected, *files, cwd=ROOT)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


@pytest.fixture
def newest_python():
    prefix = CACHE / "newest-python"
    if not (prefix / "bin" / "python").exists():
        create = require_program("micromamba"), "create", "--yes", "--prefix", prefix
        run(*create, "-c", "conda-forge", "python")
    return prefix / "bin" / "python"


def test_the_newest_python(newest_python, tmp_path):
    uv = require_program("uv")
    run(uv, "venv", "--python", newest_python, tmp_path)
    run(uv, "pip", "install", "--python", tmp_path, "--editable", f"{ROOT}[all]", "pytest")
    run_core_tests(tmp_path / "bin")
