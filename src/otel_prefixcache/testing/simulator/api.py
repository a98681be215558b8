"""What each simulated API does for the provider, and the parts that most do alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from .cache import Plan
from .exchange import JSON, Answer, Call, Events, Failure, Json, Request, dump


class Api(ABC):
    name: str
    id_prefix = ""
    path: str  # A pattern for the end of the path. It names the `model`, if the body does not.

    @abstractmethod
    def plan(self, request: Request) -> Plan:
        """Where the request may read and write, or `InvalidRequest`."""

    @abstractmethod
    def respond(self, call: Call) -> Json:
        """The whole reply."""

    @abstractmethod
    def stream(self, call: Call, response: Json) -> Events:
        """The same reply as events."""

    @abstractmethod
    def error(self, failure: Failure) -> Answer:
        """The failure in this provider's shape."""

    def streams(self, request: Request) -> bool:
        return bool(request.body.get("stream"))

    def frame(self, request: Request, events: list[Json]) -> tuple[str, list[bytes]]:
        """A stream's content type, and a chunk for each event, then any that close it."""
        return server_sent(events)

    def headers(self, request: Request, call: Call) -> Mapping[str, str]:
        return {}


def server_sent(
    events: list[Json], *, named_by: str = "type", closing: bytes = b"", newline: str = "\n"
) -> tuple[str, list[bytes]]:
    chunks = []
    for event in events:
        name = f"event: {event[named_by]}{newline}" if named_by in event else ""
        chunks.append(f"{name}data: {dump(event)}{newline}{newline}".encode())
    return "text/event-stream", [*chunks, closing] if closing else chunks


def at_once(status: int, body: Json, headers: Mapping[str, str] | None = None) -> Answer:
    return Answer(status, {"content-type": JSON, **(headers or {})}, [(0.0, dump(body).encode())])
