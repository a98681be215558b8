"""A batch's results: one line from any provider, or many of OpenAI's at once."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field
from msgspec.json import Decoder

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.dialect import MALFORMED, Unreadable

Counted = tuple[Api, str | None, Usage | None]  # a result's API, its model as given, and its counts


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


_Count = Annotated[int, Meta(ge=0, lt=2**40)]


class _Details(Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    cached_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None
    audio_tokens: Any = None
    image_tokens: Any = None
    text_tokens: Any = None


class _Counts(Struct, forbid_unknown_fields=True, gc=False):
    input_tokens: _Count
    output_tokens: _Count
    total_tokens: _Count
    input_tokens_details: _Details = _Details()
    output_tokens_details: Raw = Raw()


class _ChatCounts(Struct, forbid_unknown_fields=True, gc=False):
    input_tokens: _Count = field(name="prompt_tokens")
    output_tokens: _Count = field(name="completion_tokens")
    total_tokens: _Count
    input_tokens_details: _Details = field(name="prompt_tokens_details", default=_Details())
    completion_tokens_details: Raw = Raw()


class _Response(Struct, tag_field="object", tag="response", gc=False):
    model: str
    usage: _Counts


class _Completion(Struct, tag_field="object", tag="chat.completion", gc=False):
    model: str
    usage: _ChatCounts


class _Success(Struct, gc=False):
    status_code: Literal[200]
    body: _Completion | _Response


class _PlainLine(Struct, gc=False):
    custom_id: Raw
    response: _Success


_decode_plain_lines = Decoder(_PlainLine).decode_lines


def read_plain_results(lines: bytes) -> list[Counted] | None:
    """What `read_result` would give, if each line is a success counted just as OpenAI counts.

    Its SDK only copies such a file, which takes a tenth of the time of reading it line by line.
    """
    try:
        bodies = [line.response.body for line in _decode_plain_lines(lines)]
    except MALFORMED:
        return None
    results: list[Counted] = []
    for body in bodies:
        counts, cache = body.usage, body.usage.input_tokens_details
        sent, output = counts.input_tokens, counts.output_tokens
        if counts.total_tokens != sent + output:
            return None
        usage = Usage(sent, cache.cached_tokens, cache.cache_write_tokens, output)
        results.append(("chat" if type(body) is _Completion else "responses", body.model, usage))
    return results
