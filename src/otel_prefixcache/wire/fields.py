"""A request body cut into its top-level fields, with nothing decoded that need not be."""

from functools import cache
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct, defstruct
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_prefixcache.wire.blocks import Json, decode, encode
from otel_prefixcache.wire.dialect import HeadField, RequestFormat, SettingField, Unreadable
from otel_prefixcache.wire.spelling import snake_case

_split_object: Final = Decoder(dict[str, Raw] | None).decode
split_list: Final = Decoder(list[Raw] | None).decode


class Split(Struct, frozen=True, gc=False):
    """A body's top-level fields, undecoded. An absent one is empty."""

    messages: list[Raw]
    others: tuple[Raw, ...]  # in the order of `field_names`
    lone: type | None = None  # what the messages were, if one string or object and not a list
    spellings: tuple[str, ...] = ()  # the names of those that were in snake_case


def _place_of(format: RequestFormat, path: str) -> tuple[str, str]:
    """The top-level field that holds a setting, and the setting's name inside it, if any."""
    outer, _, inner = path.partition(".")
    return (path, "") if outer in format.opened_fields else (outer, inner)


@cache
def _setting_places(format: RequestFormat) -> tuple[tuple[SettingField, str, str], ...]:
    return tuple((setting, *_place_of(format, setting.path)) for setting in format.settings)


@cache
def field_names(format: RequestFormat) -> tuple[str, ...]:
    """The head's fields, then those that hold settings and options."""
    settings = (outer for _, outer, _ in _setting_places(format))
    heads = (field.name for field in format.head)
    return tuple(dict.fromkeys((*heads, *settings, *format.option_fields)))


@cache
def _second_names(format: RequestFormat) -> tuple[tuple[int, str], ...]:
    """Each field that has a name in snake_case too: its place, and that name."""
    names = enumerate(field_names(format)) if format.vocabulary.either_case else ()
    return tuple((at, snake_case(name)) for at, name in names if snake_case(name) != name)


@cache
def _splitter(format: RequestFormat) -> Decoder[Any]:
    messages: Any = list[Raw] | str | None
    if format.takes_lone_message:
        messages |= dict[str, Raw]
    names = (*field_names(format), *(name for _, name in _second_names(format)))
    names += format.opened_fields
    fields: list[Any] = [(format.messages_field, messages, None)]
    fields += [
        (f"_{at}", Raw, msgspec.field(default=Raw(), name=name)) for at, name in enumerate(names)
    ]
    return Decoder(defstruct("Request", fields, gc=False))


def split(format: RequestFormat, body: bytes) -> Split:
    fields = astuple(_splitter(format).decode(body))
    messages, others = fields[0], fields[1:]
    spellings: tuple[str, ...] = ()
    if format.opened_fields or format.vocabulary.either_case:
        others, spellings = _gathered(format, others)
    if type(messages) is list:
        return Split(messages, others, None, spellings)
    if type(messages) is dict:
        return Split([Raw(encode(messages))], others, dict, spellings)
    if format.text_message is None or (messages is None and not any(map(len, others))):
        raise Unreadable(f"no list of {format.messages_field}")
    if messages is None:
        return Split([], others)
    return Split([Raw(encode(format.text_message(messages)))], others, str)


def _gathered(
    format: RequestFormat, raws: tuple[Raw, ...]
) -> tuple[tuple[Raw, ...], tuple[str, ...]]:
    """Puts the fields that came under a second name, or inside another, in their places."""
    names = field_names(format)
    others, rest, spellings = list(raws[: len(names)]), iter(raws[len(names) :]), []
    for (at, name), raw in zip(_second_names(format), rest, strict=False):
        if len(raw):
            others[at] = raw
            spellings.append(name)
    for outer, raw in zip(format.opened_fields, rest, strict=True):
        for inner, value in ((len(raw) and _split_object(raw)) or {}).items():
            if (name := f"{outer}.{inner}") in names:
                others[names.index(name)] = value
    return tuple(others), tuple(spellings)


def items_of(field: HeadField, raw: Raw) -> list[Raw]:
    """What `field.parts` is given, one at a time."""
    if not len(raw):
        return []
    return split_list(raw) or [] if field.itemwise else [raw]


def small_fields(format: RequestFormat, others: tuple[Raw, ...]) -> Json:
    """The fields that hold settings and options, decoded."""
    named = list(zip(field_names(format), others, strict=True))[len(format.head) :]
    return {name: decode(raw) for name, raw in named if len(raw)}


def setting_values(format: RequestFormat, fields: Json) -> Json:
    """By path, leaving out those that are absent or state the default."""
    found = {}
    for setting, outer, inner in _setting_places(format):
        if (value := fields.get(outer)) is None:
            continue
        if inner:
            value = (
                value.get(format.vocabulary.key_of(value, inner)) if type(value) is dict else None
            )
        if value is not None and value != setting.default:
            found[setting.path] = format.vocabulary.canonical(value, nested=True)
    return found
