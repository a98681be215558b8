"""Receives events over a private local socket, so that excerpts never touch the disk."""

import threading
from contextlib import suppress
from multiprocessing.connection import Client, Listener

import msgspec

from otel_prefixcache.run.events import Event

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
        while True:
            try:
                with self._listener.accept() as connection:
                    message = connection.recv_bytes() if connection.poll(_PATIENCE) else b""
                if message == _END:
                    return
                self.events.append(decode(message))
            except (EOFError, OSError, msgspec.DecodeError):
                self.unreadable += 1
