import re
import zlib
from functools import partial

import pytest

from otel_prefixcache.testing import PrefixGuard, SimulatedProvider
from tests.scenarios.variants import scope
from tests.support.callers import Caller
from tests.support.spread import EVERY_COMBINATION

STYLES = ["plain", "streamed", "named"]


@pytest.fixture
def settings():
    """Keywords for `instrument()`. A test parametrises this to change them."""
    return {}


@pytest.fixture
def provider(telemetry, settings):
    provider = SimulatedProvider()
    telemetry.instrument(clock=provider.clock.now, **settings)
    return provider


@pytest.fixture
def turns(telemetry):
    return lambda: telemetry.turns


@pytest.fixture
def guarded(provider):
    """Gives the causes for which the guard, which sees no counts, fails the test's calls."""

    def causes():
        try:
            guard.assert_stable()
        except AssertionError as error:
            return set(re.findall(r"\w+_\w+|compaction", re.search(r"\((.*?)\)", str(error))[1]))
        return set()

    with PrefixGuard() as guard:
        yield causes


def pytest_generate_tests(metafunc):
    if "style" in metafunc.fixturenames and EVERY_COMBINATION:
        metafunc.parametrize("style", STYLES)


@pytest.fixture
def style(request):
    """One for each test, and always the same one."""
    return STYLES[zlib.crc32(request.node.name.encode()) % len(STYLES)]


@pytest.fixture
def make_caller(provider, flavour, style):
    """Its calls are streamed, all inside one named `session`, or neither."""
    with scope(style == "named"):
        yield partial(Caller, provider, flavour, stream=style == "streamed")
