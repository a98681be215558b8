"""One model call as plain data: what every front end hands to the engine."""

from typing import Literal

from msgspec import Struct

from otel_prefixcache.model.reply import Reply

Api = Literal["messages", "chat", "responses", "converse", "generate_content", "interactions"]


class Server(Struct, frozen=True, gc=False):
    """Who was called, as it is exported."""

    provider: str
    address: str | None = None
    port: int | None = None


class Route(Struct, frozen=True, gc=False):
    """What a call's URL and headers say about its cache."""

    model: str | None = None  # clouds move it into the URL
    endpoint: str | None = None
    workspace: bytes | None = None
    betas: str | None = None


class Exchange(Struct, frozen=True, kw_only=True, gc=False):
    """Times are seconds since the epoch, or None if unknown."""

    api: Api
    server: Server
    route: Route = Route()
    request: bytes | None = None  # None when only the result was seen
    reply: Reply = Reply()
    error: str | None = None  # the type of the exception, or the HTTP status
    started: float | None = None
    answered: float | None = None  # when the reply began, and so its cache entry could be read
    first_token: float | None = None
    ended: float | None = None
    session_name: str | None = None
    streamed: bool = False
    batch: bool = False
    resends: int = 0
    secret: bytes | None = None  # derived one way from a long-lived provider key, to key hashes

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the request
