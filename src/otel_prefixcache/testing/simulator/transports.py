"""Two ways to reach the provider: inside the process, and over loopback HTTP."""

import asyncio
import io
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from importlib.metadata import requires
from typing import Any

from .clock import Clock
from .exchange import Answer, Request

Handler = Callable[[Request], Answer]


class _Body:
    """Reading a chunk moves the clock to when it is due, so unread responses overlap."""

    def __init__(self, answer: Answer, clock: Clock) -> None:
        self._chunks = answer.chunks
        self._clock = clock
        self._start = clock.now()

    def __iter__(self) -> Iterator[bytes]:
        for due, chunk in self._chunks:
            self._clock.advance_to(self._start + due)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await asyncio.sleep(0)  # Calls gathered with this one start before time passes.
        for chunk in self:
            yield chunk


@cache
def _http_library(sdk: str) -> tuple[Any, type]:
    """The HTTP library that this SDK is built on, and a response body that it accepts."""
    if sdk == "google-genai":
        packages = [re.split(r"\W", requirement)[0] for requirement in requires(sdk) or ()]
    else:
        client = import_module(sdk).DefaultHttpxClient
        packages = [base.__module__.partition(".")[0] for base in client.__mro__]
    http = import_module(next(name for name in packages if name.startswith("httpx")))
    return http, type("Body", (_Body, http.SyncByteStream, http.AsyncByteStream), {})


def in_process(sdk: str, handle: Handler, clock: Clock) -> Any:
    http, body_type = _http_library(sdk)

    def respond(request: Any) -> Any:
        answer = handle(Request(request.method, str(request.url), request.headers, request.content))
        return http.Response(answer.status, headers=answer.headers, stream=body_type(answer, clock))

    return http.MockTransport(respond)


def http_client(sdk: str, transport: Any, *, is_async: bool) -> Any:
    http, _ = _http_library(sdk)
    # Proxy variables would otherwise take the place of the transport.
    return (http.AsyncClient if is_async else http.Client)(transport=transport, trust_env=False)


class _RawBody(io.RawIOBase):
    """As much of a urllib3 response as botocore uses."""

    def __init__(self, body: _Body) -> None:
        self._chunks = iter(body)
        self._unread = b""

    def stream(self, *_: Any, **__: Any) -> Iterator[bytes]:
        return self._chunks

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        self._unread += b"".join(self._chunks)
        end = len(self._unread) if size is None or size < 0 else size
        data, self._unread = self._unread[:end], self._unread[end:]
        return data


class BotocoreSession:
    """Takes the place of a botocore client's connection pool."""

    def __init__(self, handle: Handler, clock: Clock) -> None:
        self._handle = handle
        self._clock = clock

    def send(self, request: Any) -> Any:
        body = request.body.read() if hasattr(request.body, "read") else request.body
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        answer = self._handle(Request(request.method, request.url, headers, body or b""))
        raw = _RawBody(_Body(answer, self._clock))
        response = import_module("botocore.awsrequest").AWSResponse
        return response(request.url, answer.status, answer.headers, raw)

    def close(self) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def loopback(handle: Handler, port: int) -> Iterator[str]:
    class Connection(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):  # A client may drop its stream.
                super().handle()

        def do_POST(self) -> None:
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            if self.headers.get("transfer-encoding") == "chunked":
                while size := int(self.rfile.readline().partition(b";")[0], 16):
                    content += self.rfile.read(size)
                    self.rfile.readline()
                self.rfile.readline()
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = handle(Request(self.command, self.path, headers, content))
            start = time.monotonic()
            time.sleep(answer.chunks[0][0])
            self.send_response(answer.status)
            for name, value in (answer.headers | {"transfer-encoding": "chunked"}).items():
                self.send_header(name, value)
            self.end_headers()
            for due, chunk in [*answer.chunks, (0, b"")]:
                time.sleep(max(0, start + due - time.monotonic()))
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

        do_GET = do_PATCH = do_DELETE = do_POST

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with _Server(("127.0.0.1", port), Connection) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
