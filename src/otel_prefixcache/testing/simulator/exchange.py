"""What goes into and comes out of one simulated call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

Json = dict[str, Any]
CHARS_PER_TOKEN = 4


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def dump(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def account(headers: Mapping[str, str]) -> str:
    """Each API key stands for a workspace or organisation of its own."""
    key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
    return f"account_{crc32(key.encode()):08x}"


def pieces(text: str) -> list[str]:
    """Split generated text into the few deltas that a stream carries."""
    size = max(16, -(-len(text) // 8))
    return [text[start : start + size] for start in range(0, len(text), size)]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScriptedReply:
    """What the model says. Only Anthropic's API shows `thinking`."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""

    @property
    def tokens(self) -> int:
        calls = "".join(call.name + dump(call.arguments) for call in self.tool_calls)
        return count_tokens(self.thinking + self.text + calls)


@dataclass(frozen=True)
class Failure:
    """An HTTP error in place of a reply. It leaves the cache as it was."""

    status: int = 500
    message: str = "The simulated provider was told to fail."


class InvalidRequest(Exception):
    """A request that the real provider refuses with status 400."""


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

    def tool_call_id(self, index: int = 0) -> str:
        return f"{'toolu' if self.api == 'messages' else 'call'}_{self.id}_{index}"


class Events(NamedTuple):
    """A stream: the events before the first generated token, and all from there on."""

    opening: list[Json]
    rest: list[Json]


class Answer(NamedTuple):
    """An HTTP response. Each chunk is due so many seconds after the request arrived."""

    status: int
    headers: dict[str, str]
    chunks: list[tuple[float, bytes]]
