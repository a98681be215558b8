"""Bytes in, Prompt and Reply out. One file per API."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from otel_prefixcache.model.exchange import Api, Route
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.wire import (
    chat,
    converse,
    generate_content,
    interactions,
    messages,
    responses,
)
from otel_prefixcache.wire.blocks import Json
from otel_prefixcache.wire.checkpoints import CheckpointReader
from otel_prefixcache.wire.dialect import MALFORMED, Dialect, Unreadable
from otel_prefixcache.wire.framing import AWS_CONTENT_TYPE
from otel_prefixcache.wire.requests import RequestReader
from otel_prefixcache.wire.streams import BodyReader, StreamReader

__all__ = [
    "DIALECTS",
    "Unreadable",
    "body_of",
    "guess_api",
    "messages_of",
    "read_prompt",
    "reply_reader",
]

# Where one URL serves several, the first that accepts a body has it.
DIALECTS: Final[dict[Api, Dialect]] = {
    each.DIALECT.api: each.DIALECT
    for each in (messages, converse, chat, responses, generate_content, interactions)
}

# What every SDK takes for itself, and the stand-ins that they have for an absent argument.
_NOT_SENT: Final = ("extra_body", "extra_headers", "extra_query", "timeout")
_ABSENT: Final = ("NotGiven", "Omit")
_NO_ROUTE: Final = Route()


def read_prompt(
    api: Api,
    body: bytes,
    route: Route = _NO_ROUTE,
    reader: RequestReader | CheckpointReader | None = None,
) -> Prompt:
    """A `reader` that has seen earlier requests only makes it quicker."""
    try:
        return (reader or RequestReader(memory=0)).read(DIALECTS[api].request, body, route)
    except Unreadable as error:
        raise Unreadable(f"not a {api} request ({error})") from None
    except MALFORMED as error:
        raise Unreadable(f"not a {api} request ({type(error).__name__})") from None


def reply_reader(
    api: Api, content_type: bytes, streamed: bool | None, clock: Callable[[], float]
) -> StreamReader | BodyReader:
    """`streamed` is whether the request asked for a stream.

    Either reader goes by the bytes in the end, but only a stream's times the first token.
    """
    format = DIALECTS[api].reply
    if streamed or content_type.startswith((b"text/event-stream", AWS_CONTENT_TYPE)):
        return StreamReader(format, clock)
    return BodyReader(format)


def guess_api(*requests: Json) -> Api:
    """The one API that these are written for. A first turn alone may read alike under two."""
    scores = {
        api: [each.request.resemblance(r) for r in requests] for api, each in DIALECTS.items()
    }
    if not all(map(any, zip(*scores.values(), strict=True))):
        raise Unreadable("not a model request (no messages or input)")
    if possible := [api for api in scores if all(scores[api])]:
        return max(possible, key=lambda api: max(scores[api]))
    raise Unreadable("for different APIs")


def body_of(arguments: Mapping[str, Any]) -> Json:
    """The fields that an SDK would send for these keyword arguments. A body stays as it is."""
    body = {
        key: value
        for key, value in arguments.items()
        if key not in _NOT_SENT and type(value).__name__ not in _ABSENT
    }
    for dialect in DIALECTS.values():
        dialect.request.place_arguments(body)
    return body | dict(arguments.get("extra_body") or {})


def messages_of(arguments: Mapping[str, Any]) -> Iterable[Any] | None:
    """The very object that holds a request's messages."""
    fields = (dialect.request.messages_field for dialect in DIALECTS.values())
    return next((arguments[field] for field in fields if field in arguments), None)
