"""A real Valkey server, started with the command in docker-compose.yml."""

import subprocess

import pytest
import valkey

from tests.stack.services import COMPOSE, wait_until
from tests.support.programs import free_port, require_program


@pytest.fixture
def client(tmp_path):
    program, *options = COMPOSE["valkey"]["command"]
    port = free_port()
    command = [require_program(program), *options, "--bind", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            with valkey.Valkey("127.0.0.1", port) as client:
                yield client
        finally:
            server.terminate()
    assert list(tmp_path.iterdir()) == [], "it saved its data"


def test_when_full_it_forgets_rather_than_refuses_and_it_saves_nothing(client):
    bound = client.info("memory")["maxmemory"]
    assert 0 < bound <= 2**28
    for key in range(bound // 2**20 + 50):
        client.setrange(key, 2**20, "x")
    assert client.info("stats")["evicted_keys"] > 0
    assert wait_until(lambda: client.info("memory")["used_memory"] < bound * 1.05, 10)
