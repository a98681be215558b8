"""The proxy itself. Each upstream has a loopback port, which forwards to it and nowhere else."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Final
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from otel_prefixcache.cli.proxy.tap import Tap
from otel_prefixcache.cli.proxy.upstreams import LOOPBACK, Upstream
from otel_prefixcache.cli.run.serving import serve_in_thread
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.wire import urls

# These describe one connection, and not the message.
_HOP_BY_HOP: Final = frozenset(
    (
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization"),
        *("proxy-connection", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
    )
)
_ADDED_TO_REQUESTS: Final = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_ADDED_TO_RESPONSES: Final = ("Content-Type", "Date", "Server")
_LONGEST_HEADER: Final = 1 << 17
_BACKLOG: Final = 1024
_CLOSING_SECONDS: Final = 1.0  # for the calls of processes that outlive the program
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Relayed(web.StreamResponse):
    """Knows which of aiohttp's default headers the upstream did not send."""

    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        headers = _end_to_end(answer.headers)
        super().__init__(status=answer.status, reason=answer.reason, headers=headers)
        self.unsent = [name for name in _ADDED_TO_RESPONSES if name not in headers]


class Proxy:
    """Passes each model call to `take`, on a thread of its own. `close` makes the counts final."""

    def __init__(self, upstreams: Iterable[Upstream], take: Callable[[Exchange], None]) -> None:
        self.lost_calls = 0
        self.websockets = 0  # that carried model calls, which are relayed but not read
        self.failures: dict[str, None] = {}
        self._take = take
        self._sockets = {
            each: socket.create_server((LOOPBACK, 0), backlog=_BACKLOG) for each in set(upstreams)
        }
        self.ports = {each: server.getsockname()[1] for each, server in self._sockets.items()}
        self._worker = ThreadPoolExecutor(1)
        self._stop = serve_in_thread(self._serve)

    def close(self) -> None:
        self._stop()
        self._worker.shutdown()

    async def _serve(self, closing: asyncio.Event) -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),  # the program's own timeouts are the only ones
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_ADDED_TO_REQUESTS,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        ) as self._client:
            runners = [await self._listen(upstream) for upstream in self._sockets]
            await closing.wait()
            await asyncio.gather(*(runner.cleanup() for runner in runners))

    async def _listen(self, upstream: Upstream) -> web.AppRunner:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", partial(self._handle, upstream))
        app.on_response_prepare.append(_drop_default_headers)
        silent = logging.Logger(__name__, logging.CRITICAL)  # its errors quote headers
        runner = web.AppRunner(
            app,
            handler_cancellation=True,  # so that a client's disconnect reaches the upstream
            auto_decompress=False,
            access_log=None,
            logger=silent,
            shutdown_timeout=_CLOSING_SECONDS,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        await runner.setup()
        await web.SockSite(runner, self._sockets[upstream], backlog=_BACKLOG).start()
        return runner

    async def _handle(self, upstream: Upstream, request: web.Request) -> web.StreamResponse:
        # Another host, in the target or the header, is a relay's request or a web page's.
        names = [f"{name}:{self.ports[upstream]}" for name in (LOOPBACK, "localhost")]
        if not request.raw_path.startswith("/") or request.headers.get("Host") not in names:
            return _error(421, "it forwards only requests made to its own address")
        url = upstream.url_for(request.raw_path)
        target = urls.recognise(url)
        tap = Tap(target, request.raw_headers) if target and request.method == "POST" else None
        try:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._relay_websocket(request, url, target is not None)
            return await self._relay(request, url, tap)
        except (aiohttp.ClientError, OSError) as error:
            # Only the type is given, since the message can hold a URL with its key.
            failure = f"could not reach {upstream.origin} ({type(error).__name__})"
            self.failures[f"the proxy {failure}"] = None
            if tap:
                tap.error = type(error).__name__
            return _error(502, f"it {failure}")
        finally:
            if tap:
                tap.end()
                self._worker.submit(self._hand_over, tap)

    async def _relay(self, request: web.Request, url: str, tap: Tap | None) -> web.StreamResponse:
        async with self._client.request(
            request.method,
            URL(url, encoded=True),
            headers=_end_to_end(request.headers),
            data=_body(request, tap) if request.body_exists else None,
            allow_redirects=False,
            proxy=_outer_proxy(url),
        ) as answer:
            if tap:
                tap.answered(answer.status, answer.raw_headers)
            response = _Relayed(answer)
            with suppress(ConnectionError):  # the client has left
                await response.prepare(request)
                while chunk := await _next_chunk(answer, request, tap):
                    await response.write(chunk)
            return response

    async def _relay_websocket(
        self, request: web.Request, url: str, carries_calls: bool
    ) -> web.StreamResponse:
        headers = _end_to_end(request.headers)
        offered = ",".join(headers.popall("Sec-WebSocket-Protocol", ()))
        for part in ("Key", "Version", "Extensions"):
            headers.popall(f"Sec-WebSocket-{part}", None)
        try:
            theirs = await self._client.ws_connect(
                URL(url, encoded=True),
                headers=headers,
                protocols=offered.replace(",", " ").split(),
                max_msg_size=0,
                proxy=_outer_proxy(url),
            )
        except aiohttp.WSServerHandshakeError as refusal:
            return _error(refusal.status if refusal.status >= 400 else 502, "no WebSocket opened")
        self.websockets += carries_calls
        async with theirs:
            ours = web.WebSocketResponse(
                protocols=[theirs.protocol] if theirs.protocol else (), max_msg_size=0
            )
            await ours.prepare(request)
            await asyncio.gather(_pump(ours, theirs), _pump(theirs, ours))
        return ours

    def _hand_over(self, tap: Tap) -> None:
        try:
            if exchange := tap.exchange():
                self._take(exchange)
        except Exception:  # whatever went wrong, the report must not pass for complete
            self.lost_calls += 1


async def _body(request: web.Request, tap: Tap | None) -> AsyncIterator[bytes]:
    async for chunk in request.content.iter_any():
        if tap:
            tap.sent(chunk)
        yield chunk


async def _next_chunk(
    answer: aiohttp.ClientResponse, request: web.Request, tap: Tap | None
) -> bytes:
    try:
        chunk = await answer.content.readany()
    except (aiohttp.ClientError, OSError) as error:
        if tap:
            tap.error = type(error).__name__
        if request.transport:
            request.transport.close()  # so that the client, too, sees a reply that broke off
        raise ConnectionAbortedError from None
    if tap:
        tap.received(chunk)
    return chunk


async def _pump(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            send = sink.send_str if message.type is WSMsgType.TEXT else sink.send_bytes
            await send(message.data)
        if message.type is WSMsgType.CLOSE:
            await sink.close(code=message.data or 1000, message=(message.extra or "").encode())
    await sink.close(code=aiohttp.WSCloseCode.GOING_AWAY)


async def _drop_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name in response.unsent if isinstance(response, _Relayed) else ():
        response.headers.popall(name, None)


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if pair[0].lower() not in _HOP_BY_HOP)


def _outer_proxy(url: str) -> str | None:
    """The HTTP proxy that the program would have used. `trust_env` would also apply .netrc."""
    parts, proxies = URL(url, encoded=True), getproxies()
    outer = proxies.get(parts.scheme) or proxies.get("all")
    if not outer or proxy_bypass(parts.raw_authority):
        return None
    return outer if "://" in outer else f"http://{outer}"


def _error(status: int, reason: str) -> web.Response:
    error = {"type": "proxy_error", "message": f"The otel-prefixcache proxy: {reason}."}
    return web.json_response({"type": "error", "error": error}, status=status)
