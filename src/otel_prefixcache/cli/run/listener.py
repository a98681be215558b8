"""Receives events over a private local socket, so that excerpts never touch the disk."""

import threading
from contextlib import suppress
from multiprocessing.connection import Client, Listener

import msgspec
from msgspec.structs import replace

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.run.events import Event

_PATIENCE = 5.0  # seconds, for a sender that was stopped between connecting and sending
_END = b"end"


class EventListener:
    """Each event has its own connection, which is safe across fork, threads and closed files."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.unreadable = 0
        self._listener = Listener(backlog=1024)
        self.address = str(self._listener.address)
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Connections are accepted in order, so everything sent before this call is kept."""
        with suppress(OSError), Client(self.address) as connection:
            connection.send_bytes(_END)
            self._thread.join()
        with suppress(OSError):  # the program may have emptied the temporary folder
            self._listener.close()

    def _receive(self) -> None:
        decode = msgspec.json.Decoder(Event).decode
        origins: dict[Origin | None, Origin | None] = {}
        while True:
            try:
                with self._listener.accept() as connection:
                    message = connection.recv_bytes() if connection.poll(_PATIENCE) else b""
                if message == _END:
                    return
                event = decode(message)
                # An origin lists every file of the program, and most misses share one.
                origin = origins.setdefault(event.origin, event.origin)
                self.events.append(replace(event, origin=origin))
            except (EOFError, OSError, msgspec.DecodeError):
                self.unreadable += 1
