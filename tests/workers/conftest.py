import pytest

from tests.workers import fleet, traffic


@pytest.fixture(scope="session")
def calls():
    return traffic.record()


@pytest.fixture(scope="session")
def in_one_process(calls):
    return fleet.on_workers(calls, 1)


@pytest.fixture(scope="session")
def on_16_workers(calls):
    return fleet.on_workers(calls, 16)
