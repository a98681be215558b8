"""A batch's results: one line from any provider, or many of OpenAI's at once."""

from typing import Any, Final

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.blocks import Json
from otel_prefixcache.wire.dialect import MALFORMED, Unreadable
from otel_prefixcache.wire.openai_common import read_usage

Counted = tuple[Api, str | None, Usage | None]  # a result's API, its model as given, and its counts

_APIS: Final[dict[str, Api]] = {"chat.completion": "chat", "response": "responses"}
_REPLY_WORDS: Final = (b"chat.completion", b'"output', b'"succeeded"')


class _Line(Struct):
    """What every provider's lines have: the caller's id, and some outcome."""

    custom_id: Any
    result: Raw = Raw()
    response: Raw = Raw()
    error: Raw = Raw()


_decode_line = Decoder(_Line).decode


def read_result(line: bytes) -> tuple[Api, Reply] | None:
    """None for a request that failed or expired, or that was not a model call."""
    try:
        for dialect in DIALECTS.values():
            if dialect.batch_reply and (body := dialect.batch_reply(line)):
                return dialect.api, dialect.reply.whole(body)
        parsed = _decode_line(line)
    except MALFORMED as error:
        raise Unreadable(f"not a batch result ({type(error).__name__})") from None
    if all(bytes(raw) in (b"", b"null") for raw in (parsed.result, parsed.response, parsed.error)):
        raise Unreadable("not a batch result (no result, response or error)")
    return None


def may_hold_replies(lines: bytes) -> bool:
    """False for lines of failures or embeddings, and sooner than they could be parsed."""
    return any(word in lines for word in _REPLY_WORDS)


class _Body(Struct, gc=False):
    object: str = ""
    model: str | None = None
    usage: Json | None = None
    timings: Json | None = None


class _Answer(Struct, gc=False):
    body: _Body | str | None = None
    status_code: int = 200


class _OpenAiLine(Struct, gc=False):
    custom_id: Raw
    response: _Answer | None = None
    error: Any = None


_decode_openai_lines = Decoder(_OpenAiLine).decode_lines


def read_openai_results(lines: bytes) -> list[Counted] | None:
    """The replies that `read_result` would find, or None if any line has to be left to it.

    OpenAI's SDK only copies such a file, which takes a tenth of the time of reading line by line.
    """
    results: list[Counted] = []
    try:
        for line in _decode_openai_lines(lines):
            if (answer := line.response) is None:
                if line.error is None:
                    return None
            elif type(body := answer.body) is _Body and (api := _APIS.get(body.object)):
                if not body.usage:
                    return None  # some servers have it elsewhere
                if answer.status_code == 200:
                    results.append((api, body.model, read_usage(body.usage, body.timings, None)))
    except MALFORMED:
        return None
    return results
