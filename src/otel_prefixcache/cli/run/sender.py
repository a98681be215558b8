"""The program's side of `run`."""

from contextlib import suppress
from multiprocessing.connection import Client

import msgspec

from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.model.turn import Task
from otel_prefixcache.telemetry.observers import Observation


def start(address: str) -> None:
    def send(seen: Observation | Task) -> None:
        # Sent as each call ends, so a crash loses nothing. A daemon can outlive the listener.
        with suppress(OSError):
            message = msgspec.json.encode(Event.of(seen))
            with Client(address) as connection:
                connection.send_bytes(message)

    watch(send)
