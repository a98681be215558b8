"""Whatever a program does to itself, its calls reach `run` or are counted."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

import msgspec
import pytest

from otel_prefixcache.cli.run import hook
from otel_prefixcache.cli.run.channel import LENGTH, SECRET_BYTES, Door
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.listener import Listener
from otel_prefixcache.cli.run.sender import Sender
from otel_prefixcache.model.turn import Task

# The first session loads all that the SDK imports late, while the files are still in reach.
PROGRAM = """
import os, resource, shutil, tempfile
from otel_prefixcache.testing import SimulatedProvider
client = SimulatedProvider().openai()
def talk(name, stamped):
    history = []
    for turn in range(2):
        history.append({"role": "user", "content": f"{name} {turn}"})
        system = f"{name} at 09:0{turn * stamped}. " + "Be brief and exact. " * 400
        messages = [{"role": "system", "content": system}, *history]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})
talk("before", False)
%s
talk("after", True)
os._exit(0)
"""
TASK = Task("job", "succeeded", 1.0)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user or root")


@pytest.fixture
def run(cli, tmp_path):
    def run(change):
        (tmp_path / "temp").mkdir()
        options = "--fail-on-miss", "--save", "turns.json"
        program = sys.executable, "-c", PROGRAM % change
        return cli("run", *options, "--", *program, env={"TMPDIR": str(tmp_path / "temp")})

    return run


@pytest.mark.parametrize(
    "change",
    [
        pytest.param("os.setgid(65534); os.setuid(65534)", marks=as_root, id="user"),
        pytest.param("os.chroot('temp'); os.chdir('/')", marks=as_root, id="root"),
        pytest.param("shutil.rmtree(tempfile.gettempdir())", id="temporary folder"),
        pytest.param(
            "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); os.environ.clear()\n"
            "os.closerange(3, 1024)\nif os.fork(): os.wait(); os._exit(0)\n"
            "import socket; socket.socket = None",
            id="daemon",
        ),
    ],
)
def test_calls_arrive_after_a_change_of(run, change):
    done = run(change)
    assert done.returncode == 1, done.stderr
    assert "2 sessions, 4 turns" in done.stderr


def test_calls_that_cannot_be_sent_are_counted_saved_and_fail_the_check(run, cli):
    done = run("resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))")
    assert done.returncode == 2
    assert "2 did not reach the command" in " ".join(done.stderr.split())
    again = cli("report", "--json", "--fail-on-miss", "turns.json")
    verdict = json.loads(again.stdout)["verdict"]
    assert (again.returncode, verdict["status"]) == (2, "incomplete")
    assert verdict["not_judged"]["did_not_arrive"] == 2


def test_a_python_without_the_package_is_named(cli, tmp_path):
    (tmp_path / "openai.py").touch()
    code = "import sys; sys.modules['otel_prefixcache'] = None; import sitecustomize, openai"
    done = cli("run", "--fail-on-miss", "--", sys.executable, "-S", "-c", code)
    assert done.returncode == 2
    assert "Not seen: any calls by openai, in a Python without otel-prefixcache" in done.stderr


@pytest.fixture
def listening():
    taken = []
    listener = Listener(taken.append)
    doors = msgspec.json.decode(listener.variables[hook.DOORS_VARIABLE], type=list[Door])
    return listener, doors, taken


def test_only_a_process_with_the_password_is_heard(listening):
    listener, doors, taken = listening
    message = msgspec.msgpack.encode(Event(task=TASK))
    folder = Path(listener.variables[hook.FOLDER_VARIABLE])
    assert folder.stat().st_mode & 0o077 == 0
    with (
        socket.create_connection(doors[-1].address),  # says nothing, and holds nobody up
        socket.create_connection(doors[-1].address) as wrong,
    ):
        wrong.sendall(bytes(SECRET_BYTES) + LENGTH.pack(len(message)) + message)
        assert wrong.recv(SECRET_BYTES) == b""
        Sender(*listener.variables.values()).send(TASK)
        listener.close()
    assert (taken, listener.lost_calls, folder.exists()) == ([Event(task=TASK)], 0, False)


def test_an_event_cut_short_is_counted(listening):
    listener, doors, taken = listening
    with socket.create_connection(doors[-1].address) as killed:
        killed.sendall(doors[-1].password)
        assert killed.recv(SECRET_BYTES) == doors[-1].countersign
        killed.sendall(LENGTH.pack(100) + b"half")
    listener.close()
    assert (taken, listener.lost_calls) == ([], 1)


def test_nothing_is_sent_to_a_server_without_the_countersign(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        door = Door(server.getsockname(), b"p" * SECRET_BYTES, b"c" * SECRET_BYTES)
        sender = Sender(msgspec.json.encode([door]).decode(), str(tmp_path))
        threading.Thread(target=sender.send, args=[TASK]).start()
        connection, _ = server.accept()
        with connection, connection.makefile("rb") as received:
            connection.sendall(b"x" * SECRET_BYTES)
            assert received.read() == door.password
