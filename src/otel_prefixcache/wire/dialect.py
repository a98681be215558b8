"""What each API's file provides. No other code knows an API's field names."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.prompt import Effect, Traits
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.blocks import Json, Marker, Part, Vocabulary

# What reading valid JSON of the wrong shape raises, besides msgspec's own errors.
MALFORMED: Final = (
    msgspec.MsgspecError,
    RecursionError,
    UnicodeError,
    TypeError,
    AttributeError,
    LookupError,
)


class Unreadable(ValueError):
    """A body that is not what its API describes. The message holds none of its text."""


class SettingField(Struct, frozen=True):
    path: str  # a field, or `field.inner`
    effect: Effect
    default: Any = None  # stating it is the same as leaving it out


class Aside(Struct, frozen=True):
    """A block of the head that most servers keep out of the prefix, so it counts as a setting."""

    path: str
    effect: Effect
    value: Any


class HeadField(Struct, frozen=True, eq=False):
    """A top-level field that holds tools or the system prompt."""

    name: str
    parts: Callable[[Any], Sequence[Part | Aside | Marker]]
    itemwise: bool = False  # it is a list, and `parts` takes one item at a time
    names_cache: bool = False  # it holds only the name of a cache that was made beforehand


class RequestFormat(Struct, frozen=True, kw_only=True, eq=False):
    vocabulary: Vocabulary
    traits: Traits
    head: tuple[HeadField, ...]  # in cache order, the tools first
    opened_fields: tuple[str, ...] = ()  # their own fields count as top-level, as `field.inner`
    messages_field: str
    parts: Callable[[Json], Sequence[Part | Marker]]  # a message's: at least one Part
    merges_messages: bool  # adjacent messages of one role render as one
    text_message: Callable[[str], Json] | None = None  # if the messages may be a string, or absent
    takes_lone_message: bool = False  # in place of a list of one
    # Matches the start of a system message, and captures what the next message starts with too.
    leading_system: re.Pattern[bytes] | None = None
    # Matches what a marker adds at the very end of a message.
    closing_marker: re.Pattern[bytes] | None = None
    settings: tuple[SettingField, ...]
    option_fields: tuple[str, ...]  # the top-level fields that `options` reads
    options: Callable[[Json], Json]  # those fields, to keywords of an Envelope
    # How sure it is that a body is written for this API: 0 is not, and the highest wins.
    resemblance: Callable[[Json], int]
    # Moves an SDK's own keyword arguments to where that SDK sends them, in place.
    place_arguments: Callable[[Json], None] = lambda _: None


class ReplyFormat(Struct, frozen=True, kw_only=True, eq=False):
    whole: Callable[[bytes], Reply]  # reads one that was not streamed
    output_fields: tuple[str, ...]  # hold what was generated, which the usage can do without
    wrapper_field: str | None = None  # an event holds the reply so far under this
    is_token: Callable[[bytes], bool]  # whether an event carries generated output
    fold: Callable[[Reply, bytes], Reply]  # applies an event that `wanted` found
    wanted: tuple[bytes, ...]  # only events that hold one of these carry usage or an error
    last_event: bytes  # bytes that the last event holds, and generated text may too
    is_last: Callable[[bytes], bool]
    last_repeats_all: bool = False  # the last event holds the whole reply
    text_delta: re.Pattern[bytes]  # captures the JSON string of a piece of text
    call_id: re.Pattern[bytes]  # captures a tool call's id
    reasoning_delta: re.Pattern[bytes] | None = None  # matches an event that carries reasoning


class UsageRequest(Struct, frozen=True, kw_only=True):
    """For an API whose streams carry no usage unless the request asks."""

    # Given a body's fields, those to add so that it asks. None if it asks already.
    fields: Callable[[Mapping[str, Any]], Json | None]
    is_answer: Callable[[bytes], bool]  # whether an event is the one that asking adds


RawFields = Mapping[str, Raw]  # a body's top level. Empty if it is not a JSON object


class Url(Struct, frozen=True, eq=False):
    """A kind of path at which an API is served."""

    endings: tuple[str, ...]  # every such path has one, whether or not it is percent-encoded
    # Matches the end of the decoded path. It may have the groups `model`, `stream` (it is there
    # if the reply is streamed) and `scope` (something that has a cache of its own).
    pattern: re.Pattern[str]
    accepts: Callable[[RawFields], bool] | None = None  # where other requests use the path too
    provider: str | None = None  # if the path alone tells


class Dialect(Struct, frozen=True, kw_only=True, eq=False):
    api: Api
    provider: str  # who is taken to serve it, where neither host nor path tells
    urls: tuple[Url, ...]  # the first that matches counts
    model_field: str | None = None
    stream_field: str | None = None
    request: RequestFormat
    reply: ReplyFormat
    # The reply in one line of a batch's results, if it is this API's and the request succeeded.
    batch_reply: Callable[[bytes], bytes | None] | None = None
    betas_header: bytes | None = None
    workspace_header: bytes | None = None  # of the reply
    usage_request: UsageRequest | None = None
