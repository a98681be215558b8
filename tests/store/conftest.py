import pytest

from tests.support.agents import CLAUDE
from tests.support.valkey_server import Relay, ValkeyServer
from tests.workers.traffic import record_one


@pytest.fixture
def server():
    with ValkeyServer() as server:
        yield server


@pytest.fixture
def relay(server):
    with Relay(server) as relay:
        yield relay


@pytest.fixture(scope="session")
def turns():
    """One unnamed session with a timestamp in its system prompt, from its first turn."""
    return [call for call in record_one("timestamp", CLAUDE) if not call.named]


@pytest.fixture
def logged(caplog):
    """The lines that were logged about the store."""
    return lambda: [line for line in caplog.messages if not line.startswith("Session")]
