import pytest

from otel_prefixcache.testing import SimulatedProvider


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
