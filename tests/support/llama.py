"""llama.cpp's server, which has a true prefix cache and speaks all three APIs.

Import the `llama` fixture into a conftest.py, or use `with LlamaServer(folder) as server:`.
"""

import hashlib
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.programs import CACHE, free_port, pointed_at, require_program

MODEL = "smollm2"
FINISHED_CALL = re.compile(
    r"prompt eval time = +(\S+) ms / +(\d+) tokens.*?"
    r" eval time = +\S+ ms / +(\d+) tokens.*?"
    r"stop processing: n_tokens = (\d+)",
    re.DOTALL,
)


class Counts(NamedTuple):
    """One call, as the server's log tells it."""

    input: int
    cache_read: int
    output: int
    prefill_seconds: float


def model_file():
    recipe = Path(__file__).with_name("gguf_model.py").read_bytes()
    path = CACHE / f"{MODEL}-{hashlib.sha256(recipe).hexdigest()[:8]}.gguf"
    if not path.exists():
        from tests.support.gguf_model import write_model

        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        write_model(partial)
        partial.replace(path)
    return path


class LlamaServer:
    """A server on loopback with one slot and an empty cache."""

    def __init__(self, folder, *options):
        self.program = require_program("llama-server")
        self.options = options
        self.port = free_port()
        self.log = Path(folder) / f"llama-{self.port}.log"
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = pointed_at(self.url)

    def __enter__(self):
        # One thread, because llama.cpp's threads spin while they wait for a busy core.
        options = (
            f"--host 127.0.0.1 --port {self.port} --alias {MODEL} --ctx-size 8192 --parallel 1 "
            "--cache-ram 0 --threads 1 --temp 0 --jinja --offline --no-warmup"
        )
        command = [self.program, "--model", model_file(), *options.split(), *self.options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            self.wait_for(self.is_healthy)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def is_healthy(self):
        try:
            with urllib.request.urlopen(f"{self.url}/health", timeout=5):
                return True
        except OSError:
            return False

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def counts(self):
        """Every call so far, from the server's log rather than from its replies."""

        def all_logged():
            log = self.log.read_text()
            return log.count("processing task") == log.count("stop processing")

        self.wait_for(all_logged)
        calls = []
        for milliseconds, computed, output, held in FINISHED_CALL.findall(self.log.read_text()):
            prompt = int(held) - (int(output) - 1)  # the last token is never fed back in
            calls.append(
                Counts(prompt, prompt - int(computed), int(output), float(milliseconds) / 1000)
            )
        return calls


@pytest.fixture
def llama(tmp_path):
    with LlamaServer(tmp_path) as server:
        yield server
