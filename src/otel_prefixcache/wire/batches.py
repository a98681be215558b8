"""One line of a batch's results, from either provider."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.dialect import MALFORMED, Unreadable


class _Outcome(Struct):
    message: Raw = Raw()  # Anthropic's
    body: Raw = Raw()  # OpenAI's
    status_code: int = 200


class _Line(Struct):
    custom_id: Any
    result: _Outcome | None = None
    response: _Outcome | None = None
    error: Any = None


class _Body(Struct):
    object: str | None = None


_decode_line = Decoder(_Line).decode
_decode_body = Decoder(_Body | None).decode
_OPENAI_APIS: dict[str | None, Api] = {"chat.completion": "chat", "response": "responses"}


def read_result(line: bytes) -> tuple[Api, Reply] | None:
    """None for a request that failed or expired, or that was not a model call."""
    try:
        parsed = _decode_line(line)
        if parsed.result and len(parsed.result.message):
            return "messages", DIALECTS["messages"].reply(bytes(parsed.result.message))
        if parsed.response and parsed.response.status_code == 200 and len(parsed.response.body):
            body = _decode_body(parsed.response.body)
            api = _OPENAI_APIS.get(body.object) if body else None
            return (api, DIALECTS[api].reply(bytes(parsed.response.body))) if api else None
    except MALFORMED as error:
        raise Unreadable(f"not a batch result ({type(error).__name__})") from None
    if not (parsed.result or parsed.response or parsed.error):
        raise Unreadable("not a batch result (no result, response or error)")
    return None
