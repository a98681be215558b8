"""One connection to a Valkey or Redis server. Only one thread may use it."""

from collections.abc import Sequence
from typing import Any, Final
from urllib.parse import urlsplit

from valkey import ConnectionPool, exceptions

Command = tuple[str | bytes | int, ...]

_TIMEOUT_SECONDS: Final = 0.5  # unless the URL has ?socket_timeout=
_SCHEMES: Final = ("redis", "rediss", "valkey", "valkeys")
SILENT: Final = "it did not answer in time"
# The client's own messages are never shown, since a server's error can quote the password.
_REASONS: Final = (
    (exceptions.AuthenticationError, "it refused the user name or password"),
    (exceptions.NoPermissionError, "it denied a command"),
    (exceptions.OutOfMemoryError, "it is full"),
    (exceptions.ReadOnlyError, "it is a read-only replica"),
    (exceptions.TimeoutError, SILENT),
    (exceptions.ResponseError, "it refused a command, as a cluster does"),
    (exceptions.ConnectionError, "the connection failed"),
)


class StoreError(Exception):
    """Its message is safe to log."""


class Server:
    def __init__(self, url: str) -> None:
        """Does not connect yet."""
        try:
            parts = urlsplit(url)
            # An unescaped /, ? or # in a password would leave part of it in the host's place.
            if parts.scheme not in _SCHEMES or not parts.hostname or "@" in "".join(parts[2:]):
                raise ValueError
            tls = {"ssl_check_hostname": True} if parts.scheme in ("rediss", "valkeys") else {}
            pool = ConnectionPool.from_url(  # type: ignore[no-untyped-call]
                url, socket_timeout=_TIMEOUT_SECONDS, lib_name=None, lib_version=None, **tls
            )
            # A bare connection, whose commands no Redis instrumentor turns into spans.
            self._connection: Any = pool.make_connection()
        except (TypeError, ValueError, exceptions.ValkeyError):
            raise StoreError(
                "it is not a URL like redis://user:password@host:6379/0 (or rediss:// or "
                "valkey://), with any special characters in the password percent-encoded"
            ) from None
        self.address = parts.netloc.rpartition("@")[2]
        self.timeout: float = self._connection.socket_timeout
        self._was_open = False

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """In one round trip, all or none. A command that fails by itself gives None."""
        was_open, self._was_open = self._was_open, False
        try:
            replies = self._transaction(commands)
        except Exception as error:  # what is listening may not even speak the protocol
            self.close()
            if was_open and isinstance(error, exceptions.ConnectionError):
                return self.run(commands)  # servers and proxies close idle connections
            reasons = (reason for kind, reason in _REASONS if isinstance(error, kind))
            raise StoreError(next(reasons, "its answer could not be read")) from None
        self._was_open = True
        return [None if isinstance(reply, Exception) else reply for reply in replies]

    def close(self) -> None:
        self._connection.disconnect()

    def _transaction(self, commands: Sequence[Command]) -> list[Any]:
        connection = self._connection
        packed = connection.pack_commands([("MULTI",), *commands, ("EXEC",)])
        connection.send_packed_command([b"".join(packed)])
        for _ in range(1 + len(commands)):
            connection.read_response()
        replies: list[Any] = connection.read_response()
        if len(replies) != len(commands):
            raise ValueError
        return replies
