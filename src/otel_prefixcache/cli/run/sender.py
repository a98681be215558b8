"""The program's side of `run`. Each event is sent as its call ends, so a crash loses nothing."""

import _socket  # test plug-ins, proxies and gevent replace `socket.socket`
import os
import sys
from contextlib import closing, suppress
from hmac import compare_digest
from pathlib import Path

import msgspec
from msgspec.structs import replace

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.run.channel import LENGTH, PATIENCE, SECRET_BYTES, Door
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.hook import LOST_MARK
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.telemetry.observers import Observation, Unseen

_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)


class Sender:
    def __init__(self, doors: str, folder: str) -> None:
        self._doors = msgspec.json.decode(doors, type=list[Door])
        self._folder = Path(folder)
        self._warned = False

    def send(self, seen: Observation | Task | Turn | Unseen) -> None:
        sent = False
        try:
            with suppress(OSError, ValueError, OverflowError):  # it cannot be put into bytes
                message = _encoded(Event.of(seen))
                sent = any(_deliver(door, message) for door in self._doors)
        finally:
            if not sent and not isinstance(seen, Task):
                self._count_as_lost()

    def _count_as_lost(self) -> None:
        try:
            # Making a folder needs no file descriptor, of which the program may have run out.
            (self._folder / f"{LOST_MARK}{os.urandom(8).hex()}").mkdir()
        except OSError:
            if not self._warned:
                self._warned = True
                with suppress(OSError, ValueError):
                    print(
                        f"Warning: process {os.getpid()} cannot reach `otel-prefixcache run`, so "
                        "its model calls are missing from the report.",
                        file=sys.stderr,
                    )


def _encoded(event: Event) -> bytes:
    try:
        return msgspec.msgpack.encode(event)
    except UnicodeError:  # a file name that is not UTF-8 costs only the source line
        return msgspec.msgpack.encode(replace(event, origin=Origin()))


def _deliver(door: Door, message: bytes) -> bool:
    """True once the listener has answered: from then on, it counts an event that is cut short."""
    family = _socket.AF_UNIX if isinstance(door.address, str) else _socket.AF_INET
    answered = False
    with suppress(OSError), closing(_socket.socket(family)) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(door.address)
        connection.sendall(door.password, _NO_SIGPIPE)
        if answered := compare_digest(connection.recv(SECRET_BYTES), door.countersign):
            connection.sendall(LENGTH.pack(len(message)), _NO_SIGPIPE)
            connection.sendall(message, _NO_SIGPIPE)
    return answered
