"""One line of a batch's results, from any provider."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.dialect import MALFORMED, Unreadable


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
