"""A loopback HTTP server that answers from a script, down to chunks, pauses and dropped lines."""

import contextlib
import json
import select
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DROP = object()  # close the connection, with the body unfinished
HANG = object()  # send nothing more until the client goes away


@dataclass
class Answer:
    """Each step is a chunk of bytes, a pause in seconds, DROP or HANG."""

    steps: list
    status: int | None = 200  # None sends no headers at all
    content_type: str | None = "application/json"
    headers: dict = field(default_factory=dict)


def document(body, status=200):
    return Answer([json.dumps(body).encode()], status, headers={"retry-after-ms": "1"})


def events(*steps, **headers):
    return Answer(list(steps), content_type="text/event-stream", headers=headers)


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # The Anthropic SDK passes on whatever span is current, ours included.
        del self.headers["traceparent"]
        answer = self.server.answer(Request(self.path, dict(self.headers), body))
        if answer.status:
            self.send_response(answer.status)
            headers = {"content-type": answer.content_type, "transfer-encoding": "chunked"}
            for name, value in (headers | answer.headers).items():
                if value:
                    self.send_header(name, value)
            self.end_headers()
        for step in [*answer.steps, b""]:
            if step is HANG:
                self.server.hanging.set()
                select.select([self.connection], [], [], 20)
            if step is HANG or step is DROP:
                self.close_connection = True
                return
            if isinstance(step, float):
                time.sleep(step)
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))

    do_GET = do_POST

    def handle(self):
        with contextlib.suppress(ConnectionError):  # many tests hang up early
            super().handle()

    def log_message(self, *args):
        pass


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def script(self, *answers):
        """Start afresh with these answers, or functions of a request. The last one repeats."""
        self.answers = list(answers)
        self.requests = []
        self.hanging = threading.Event()

    def answer(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return answer(request) if callable(answer) else answer
