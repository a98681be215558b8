"""Bytes in, Prompt and Reply out. One file per API."""

from typing import Any, Final

from otel_prefixcache.model.exchange import Api, Route
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import chat, messages, responses
from otel_prefixcache.wire.dialect import MALFORMED, Unreadable
from otel_prefixcache.wire.requests import RequestReader

__all__ = ["DIALECTS", "Unreadable", "guess_api", "read_prompt", "read_reply"]

DIALECTS: Final = {each.api: each for each in (messages.DIALECT, chat.DIALECT, responses.DIALECT)}

_MESSAGES_FIELDS: Final = {
    *("system", "thread", "speed", "output_config", "output_format"),
    *("anthropic_version", "anthropic_beta"),
}
_MESSAGES_BLOCKS: Final = ("tool_use", "tool_result", "thinking", "image", "document")


def read_prompt(api: Api, body: bytes) -> Prompt:
    """Read one request on its own."""
    return RequestReader(memory=0).read(DIALECTS[api], body, Route())


def read_reply(api: Api, body: bytes) -> Reply:
    """Read a reply that was not streamed."""
    try:
        return DIALECTS[api].reply(body)
    except MALFORMED as error:
        raise Unreadable(f"not a {api} reply ({type(error).__name__})") from None


def guess_api(request: dict[str, Any]) -> Api:
    """Which API a request is written for. Plain text turns read alike under either of two."""
    if "messages" not in request:
        if request.keys() & {"input", "instructions", "previous_response_id", "prompt"}:
            return "responses"
        raise Unreadable("not a model request (no messages or input)")
    turns = _objects(request["messages"])
    if request.keys() & _MESSAGES_FIELDS:
        return "messages"
    if any("input_schema" in tool for tool in _objects(request.get("tools"))):
        return "messages"
    blocks = (block for turn in turns for block in _objects(turn.get("content")))
    return "messages" if any(block.get("type") in _MESSAGES_BLOCKS for block in blocks) else "chat"


def _objects(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list | tuple) else ()
    return [item for item in items if isinstance(item, dict)]
