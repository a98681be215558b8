"""How a program's events reach `run`. Both ends share this.

Each event has its own connection, which is safe across fork, threads and closed files. The sender
gives the door's password, the listener answers with its countersign, and only then come the
event's length and bytes. Both secrets travel in the environment, which other users cannot read,
so they can neither add events nor, by taking over an address, receive any.
"""

import struct
from typing import Final

from msgspec import Struct

SECRET_BYTES: Final = 16
LENGTH: Final = struct.Struct("!I")
PATIENCE: Final = 5.0  # seconds that either end waits for the other


class Door(Struct, frozen=True):
    """One place where the command listens. Each has secrets of its own."""

    address: str | tuple[str, int]  # the path of a Unix socket, or a loopback host and port
    password: bytes
    countersign: bytes
