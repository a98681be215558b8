import socket
import threading
from contextlib import suppress

import pytest

from otel_prefixcache.cli.proxy.server import Proxy
from otel_prefixcache.cli.proxy.upstreams import Upstream


class Wire:
    """A proxy between two bare sockets, so that a test sees and times every byte."""

    def __init__(self, version=""):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.server.settimeout(20)
        self.host = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.exchanges, self._sockets, self._arrived = [], [self.server], threading.Event()
        self.proxy = Proxy([Upstream(f"http://{self.host}", version)], self._take)
        (self.port,) = self.proxy.ports.values()

    def _take(self, exchange):
        self.exchanges.append(exchange)
        self._arrived.set()

    def exchange(self):
        assert self._arrived.wait(20)
        (only,) = self.exchanges
        return only

    def send(self, line, headers=b"", body=b"", host=None):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        self._sockets.append(client)
        host = (host or f"127.0.0.1:{self.port}").encode()
        length = b"Content-Length: %d\r\n" % len(body) if body else b""
        client.sendall(
            b"%b HTTP/1.1\r\nHost: %b\r\n%b%b\r\n%b" % (line, host, headers, length, body)
        )
        return client

    def accept(self):
        upstream, _ = self.server.accept()
        upstream.settimeout(20)
        self._sockets.append(upstream)
        return upstream

    def close(self):
        for each in self._sockets:
            each.close()
        with suppress(RuntimeError):  # a test has closed it already
            self.proxy.close()


@pytest.fixture
def wire(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    wire = Wire(getattr(request, "param", ""))
    yield wire
    wire.close()
