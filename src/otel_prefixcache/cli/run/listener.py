"""The command's side of `run`. Events come over local sockets, so no prompt touches the disk."""

import asyncio
import secrets
import shutil
import socket
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from otel_prefixcache.cli.run import hook
from otel_prefixcache.cli.run.channel import LENGTH, PATIENCE, SECRET_BYTES, Door
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.serving import serve_in_thread

_BACKLOG = 1024
_TRANSFER_SECONDS = 30  # for one event, whose sender may have been stopped halfway
_decode = msgspec.msgpack.Decoder(Event).decode


class Listener:
    """Passes each event to `take`, on a thread of its own. The counts are final after `close`.

    A Unix socket serves programs with a network of their own. A loopback port serves those that
    cannot reach its file, having changed their user or root, or emptied the temporary folder.
    """

    def __init__(self, take: Callable[[Event], None]) -> None:
        self.lost_calls = 0
        self.unseen: list[str] = []
        self._take = take
        self._folder = Path(tempfile.mkdtemp(prefix="prefixcache-")).absolute()
        self._doors = {
            Door(
                address, secrets.token_bytes(SECRET_BYTES), secrets.token_bytes(SECRET_BYTES)
            ): server
            for address, server in _listen(self._folder)
        }
        self.variables = {
            hook.DOORS_VARIABLE: msgspec.json.encode(list(self._doors)).decode(),
            hook.FOLDER_VARIABLE: str(self._folder),
        }
        self._transfers: set[asyncio.Task[None]] = set()
        self._stop = serve_in_thread(self._serve)

    def close(self) -> None:
        """Everything that was sent before this call is kept."""
        self._stop()
        self.lost_calls += len(list(self._folder.glob(f"{hook.LOST_MARK}*")))
        self.unseen = [
            f"{mark.name.removeprefix(hook.UNWATCHED_MARK)}, in a Python without otel-prefixcache"
            for mark in self._folder.glob(f"{hook.UNWATCHED_MARK}*")
        ]
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _serve(self, stopping: asyncio.Event) -> None:
        self._closing = stopping
        servers = [
            await asyncio.start_server(partial(self._admit, door), sock=server, backlog=_BACKLOG)
            for door, server in self._doors.items()
        ]
        await self._closing.wait()
        for server in servers:
            server.close()
        await asyncio.gather(*self._transfers)

    async def _admit(
        self, door: Door, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(EOFError, OSError, asyncio.CancelledError):
            password = await asyncio.wait_for(reader.readexactly(SECRET_BYTES), PATIENCE)
            # A sender that has hung up gave up waiting, and has counted its own event.
            waiting = not (reader.at_eof() or self._closing.is_set())
            if waiting and secrets.compare_digest(password, door.password):
                writer.write(door.countersign)
                self._transfers.add(transfer := asyncio.create_task(self._receive(reader)))
                transfer.add_done_callback(self._transfers.discard)
                await transfer

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                message = await reader.readexactly(length)
            self._take(_decode(message))
        except Exception:  # whatever went wrong, the report must not pass for complete
            self.lost_calls += 1


def _listen(folder: Path) -> list[tuple[str | tuple[str, int], socket.socket]]:
    """Either kind may be unavailable: the path too long, or the machine without a network."""
    wanted: list[tuple[str | tuple[str, int], int]] = [(("127.0.0.1", 0), socket.AF_INET)]
    if hasattr(socket, "AF_UNIX"):
        wanted.insert(0, (str(folder / "socket"), socket.AF_UNIX))
    servers = []
    for address, family in wanted:
        with suppress(OSError):
            server = socket.create_server(address, family=family, backlog=_BACKLOG)
            servers.append((server.getsockname(), server))
    if not servers:
        raise OSError("cannot listen here or on a loopback port")
    return servers
