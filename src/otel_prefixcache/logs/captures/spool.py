"""Where requests wait until they are in order. No prompt text reaches the disk."""

import secrets
import tempfile
from pathlib import Path
from typing import BinaryIO, Final

from otel_prefixcache.logs.files import naming

_IN_MEMORY: Final = 64 << 20  # bytes; more wait in a file that has no name

Ticket = bytes | tuple[int, int]  # the data itself, or its offset and length in the file


class Spool:
    """The file is enciphered under a key that exists only in this object. Put all, then get."""

    def __init__(self) -> None:
        self._room = _IN_MEMORY
        self._key = secrets.token_bytes(32)
        self._file: BinaryIO | None = None

    def put(self, data: bytes) -> Ticket:
        if len(data) <= self._room:
            self._room -= len(data)
            return data
        with naming(Path(tempfile.gettempdir())):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.tell()
            self._file.write(self._masked(data, offset))
            self._file.flush()
        return offset, len(data)

    def get(self, ticket: Ticket) -> bytes:
        if isinstance(ticket, bytes):
            return ticket
        assert self._file
        offset, length = ticket
        with naming(Path(tempfile.gettempdir())):
            self._file.seek(offset)
            return self._masked(self._file.read(length), offset)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _masked(self, data: bytes, offset: int) -> bytes:
        """Its own inverse. The offset is the nonce, since no two requests have the same."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes  # seldom used

        counter = modes.CTR(offset.to_bytes(8) + bytes(8))
        return Cipher(algorithms.AES(self._key), counter).encryptor().update(data)
