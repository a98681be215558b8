"""What goes into and comes out of one simulated call."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from zlib import crc32

import msgspec

Json = dict[str, Any]
JSON = "application/json"
CHARS_PER_TOKEN = 4
_SEAL_BYTES = 15  # A multiple of three, so that it ends on a whole base64 character.
_TOOL_CALL_PREFIXES = {"messages": "toolu", "converse": "tooluse"}


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def dump(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def unsealed(sealed: str) -> str:
    """Text as long as the thinking that `Call.sealed_thinking` holds."""
    encoded = sealed.rstrip("=")[_SEAL_BYTES * 4 // 3 :]
    return encoded[: len(encoded) * 3 // 4].replace("-", "+").replace("_", "/")


def pieces(text: str) -> list[str]:
    """Split generated text into the few deltas that a stream carries."""
    size = max(16, -(-len(text) // 8))
    return [text[start : start + size] for start in range(0, len(text), size)]


class Request:
    """An HTTP request. Header names are in lower case."""

    def __init__(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> None:
        parts = urlsplit(url)
        self.method = method
        self.path = unquote(parts.path)
        self.query = dict(parse_qsl(parts.query))
        self.headers = headers
        self.model_in_path: str | None = None
        self._content = content

    @cached_property
    def body(self) -> Json:
        return msgspec.json.decode(self._content, type=Json)

    @property
    def model(self) -> str:
        return str(self.model_in_path or self.body["model"])

    @property
    def account(self) -> str:
        """Each API key, AWS access key or Google Cloud project has a cache of its own."""
        authorization = self.headers.get("authorization", "")
        owner = re.search(r"/projects/([^/]+)/locations/", self.path)
        owner = owner or re.search(r"Credential=([^/]+)", authorization)
        key = (
            (owner and owner[1])
            or self.headers.get("x-api-key")
            or self.headers.get("x-goog-api-key")
            or self.query.get("key")
            or authorization.removeprefix("Bearer ")
        )
        return f"account_{crc32(key.encode()):08x}"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScriptedReply:
    """What the model says. Each API carries `thinking` in its own way."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""

    @property
    def tokens(self) -> int:
        calls = "".join(call.name + dump(call.arguments) for call in self.tool_calls)
        return count_tokens(self.thinking + self.text + calls)

    @property
    def thinking_tokens(self) -> int:
        return count_tokens(self.thinking)


@dataclass(frozen=True)
class Failure:
    """An HTTP error in place of a reply. It leaves the cache as it was."""

    status: int = 500
    message: str = "The simulated provider was told to fail."


class InvalidRequest(Exception):
    """A request that the real provider refuses."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.failure = Failure(status, message)


@dataclass(frozen=True)
class Call:
    """One answered request. `input_tokens` is the whole prompt, cached tokens included."""

    api: str
    id: str
    body: Json
    reply: ScriptedReply
    input_tokens: int
    cache_read: int
    cache_creation: int
    cache_creation_long: int
    output_tokens: int
    ttft: float
    duration: float
    model: str

    @property
    def uncached_tokens(self) -> int:
        """Neither read from the cache nor written to it."""
        return self.input_tokens - self.cache_read - self.cache_creation

    @property
    def sealed_thinking(self) -> str:
        """The thinking as the opaque text that a client must send back."""
        return b64encode((self.id[-_SEAL_BYTES:] + self.reply.thinking).encode()).decode()

    def tool_call_id(self, index: int = 0) -> str:
        return f"{_TOOL_CALL_PREFIXES.get(self.api, 'call')}_{self.id}_{index}"


class Events(NamedTuple):
    """A stream: the events before the first generated token, and all from there on."""

    opening: list[Json]
    rest: list[Json]


class Answer(NamedTuple):
    """An HTTP response. Each chunk is due so many seconds after the request arrived."""

    status: int
    headers: dict[str, str]
    chunks: list[tuple[float, bytes]]
