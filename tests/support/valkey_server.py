"""A real Valkey server on loopback, and a relay in front of it that can hold its answers back."""

import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress

import valkey

from tests.support.programs import free_port, require_program


class ValkeyServer:
    def __init__(self, *options):
        self.port, self._options = free_port(), [str(option) for option in options]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = valkey.Valkey("127.0.0.1", self.port)

    def __enter__(self):
        own = "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""
        command = [require_program("valkey-server"), *own, *self._options]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.01)
        raise RuntimeError("valkey-server did not start")

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    start, kill = __enter__, __exit__

    def contents(self):
        """Every key, with its fields and values."""
        client = self.client
        return {
            key: client.hgetall(key) if client.type(key) == b"hash" else {b"": client.get(key)}
            for key in client.scan_iter(count=1000)
        }

    def stat(self, name):
        return self.client.info()[name]


class Relay(socketserver.ThreadingTCPServer):
    """Accepts connections, but passes answers on only while `open` is set, after `delay`."""

    daemon_threads = True

    def __init__(self, server, delay=0):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        self.open = threading.Event()
        self.open.set()
        self._port, self._delay = server.port, delay

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.open.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", self._port)) as server, suppress(OSError):
            threading.Thread(target=self._answer, args=(server, client), daemon=True).start()
            while data := client.recv(1 << 16):
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _answer(self, server, client):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                self.open.wait()
                time.sleep(self._delay)
                client.sendall(data)
