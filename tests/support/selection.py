"""Which tests run, and on how many workers.

    pytest          the quick tests, which need no outside program, on every core
    pytest --all    the slow ones too
    pytest PATH     all that is there, in this process

A test is slow if it has the marker `slow`, lies in SLOW_PATHS or uses one of SLOW_FIXTURES.
"""

import gc
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SLOW_PATHS = [
    "advice/test_frameworks.py",
    "benchmarks",
    "calls/test_failures.py",
    "cli",
    "faults/test_exporters.py",
    "faults/test_fuzz.py",
    "faults/test_injection.py",
    "frameworks",
    "guard/test_edits.py",
    "guard/test_guard.py",
    "install",
    "llama",
    "load",
    "peers",
    "privacy/test_secrets.py",
    "proxy",
    "recorded",
    "report/test_page.py",
    "routes/test_bedrock.py",
    "routes/test_gemini.py",
    "scenarios/test_across_sessions.py",
    "scenarios/test_cache_busters.py",
    "scenarios/test_counts.py",
    "scenarios/test_earlier_call.py",
    "scenarios/test_every_break.py",
    "scenarios/test_evidence.py",
    "scenarios/test_random_conversations.py",
    "stack",
    "store",
    "versions",
    "wire/test_incremental.py",
    "workers",
]
SLOW_FIXTURES = {"llama", "recorded"}
# Each of these can fill two cores and keeps to a clock, so they take turns on one worker.
CROWDED_PATHS = ["load", "stack"]
MOST_WORKERS = 4  # each collects every test, so more gain little


def lies_in(path, places):
    return any(path.is_relative_to(TESTS / place) for place in places)


def names_paths(config):
    return config.args_source == pytest.Config.ArgsSource.ARGS


def wants_slow(config):
    return config.getoption("--all") or names_paths(config)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    option = config.option
    if hasattr(config, "workerinput"):
        option.loadgroup = True  # a worker reads the command line afresh, and misses what is below
    elif config.pluginmanager.hasplugin("xdist"):
        if option.numprocesses is None and not names_paths(config):
            option.numprocesses, option.maxprocesses = "auto", MOST_WORKERS
        if option.numprocesses and option.dist == "no":
            option.dist = "loadgroup"
    return (yield)


def pytest_ignore_collect(collection_path, config):
    return (not wants_slow(config) and lies_in(collection_path, SLOW_PATHS)) or None


@pytest.hookimpl(tryfirst=True)  # before -m and xdist read the markers
def pytest_collection_modifyitems(config, items):
    slow_files = {path for path in {item.path for item in items} if lies_in(path, SLOW_PATHS)}
    for item in items:
        if item.path in slow_files or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        if hasattr(config, "workerinput"):
            # A file's tests stay together, so that the servers they share start once.
            crowded = item.path in slow_files and lies_in(item.path, CROWDED_PATHS)
            group = "crowded" if crowded else f"{item.path.parent.name}.{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group(group))
    if not wants_slow(config):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish(session):
    """Walking the SDKs and all tests in each garbage collection takes a fifth of a run."""
    if hasattr(session.config, "workerinput"):
        gc.collect()
        gc.freeze()
