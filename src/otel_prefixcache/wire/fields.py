"""A request body cut into its top-level fields, with nothing decoded that need not be."""

from functools import cache
from typing import Any, Final, NamedTuple

from msgspec import Raw, defstruct
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_prefixcache.wire.blocks import Json, decode, encode
from otel_prefixcache.wire.dialect import HeadField, RequestFormat, Unreadable

_split_list: Final = Decoder(list[Raw] | None).decode


class Split(NamedTuple):
    """A body's top-level fields, undecoded. An absent one is empty."""

    messages: list[Raw]
    others: tuple[Raw, ...]  # in the order of `field_names`
    bare_text: bool = False  # the messages were one string


@cache
def field_names(format: RequestFormat) -> tuple[str, ...]:
    """The head's fields, then those that hold settings and options."""
    settings = (setting.path.partition(".")[0] for setting in format.settings)
    heads = (field.name for field in format.head)
    return tuple(dict.fromkeys((*heads, *settings, *format.option_fields)))


@cache
def _splitter(format: RequestFormat) -> Decoder[Any]:
    fields: list[Any] = [(format.messages_field, list[Raw] | str | None, None)]
    fields += [(name, Raw, Raw()) for name in field_names(format)]
    return Decoder(defstruct("Request", fields, gc=False))


def split(format: RequestFormat, body: bytes) -> Split:
    fields = astuple(_splitter(format).decode(body))
    messages, others = fields[0], fields[1:]
    if type(messages) is list:
        return Split(messages, others)
    if format.text_message is None or (messages is None and not any(map(len, others))):
        raise Unreadable(f"no list of {format.messages_field}")
    if messages is None:
        return Split([], others)
    return Split([Raw(encode(format.text_message(messages)))], others, bare_text=True)


def items_of(field: HeadField, raw: Raw) -> list[Raw]:
    """What `field.parts` is given, one at a time."""
    if not len(raw):
        return []
    return _split_list(raw) or [] if field.itemwise else [raw]


def small_fields(format: RequestFormat, others: tuple[Raw, ...]) -> Json:
    """The fields that hold settings and options, decoded."""
    named = list(zip(field_names(format), others, strict=True))[len(format.head) :]
    return {name: decode(raw) for name, raw in named if len(raw)}


def setting_values(format: RequestFormat, fields: Json) -> Json:
    """By path, leaving out those that are absent or state the default."""
    found = {}
    for setting in format.settings:
        outer, _, inner = setting.path.partition(".")
        value = fields.get(outer)
        if inner:
            value = value.get(inner) if type(value) is dict else None
        if value is not None and value != setting.default:
            found[setting.path] = format.vocabulary.canonical(value, nested=True)
    return found
