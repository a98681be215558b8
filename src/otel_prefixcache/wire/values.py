"""Values from a provider or a request, made safe to keep."""

import re
from typing import Any, Final

import msgspec

from otel_prefixcache.model.model_names import public_name
from otel_prefixcache.wire.blocks import Json

_LABEL: Final = re.compile(r"[A-Za-z][\w.-]{0,63}|\d{3}")
_COUNT_LIMIT: Final = 2**40


def text_of(value: Any) -> str | None:
    """An id or name, cut to a length that is safe to keep."""
    return value[:256] if type(value) is str and value else None


def model_of(value: Any) -> str | None:
    """A model's name, without the account that a cloud's full name for it holds."""
    name = text_of(value)
    return name and public_name(name)


def label(value: Any) -> str | None:
    """A provider's code word, or None for free text, which may quote the prompt."""
    text = str(value) if type(value) in (str, int) else ""
    return text if _LABEL.fullmatch(text) else None


def error_type(error: Any, fields: tuple[str, ...] = ("type", "code")) -> str | None:
    """The code word in the first of these fields of an error that has one."""
    if not error:
        return None
    words = (label(error.get(field)) for field in fields if type(error) is dict)
    return next(filter(None, words), "error")


def count(first: Any, *others: Any) -> int | None:
    """The first of these that is a token count."""
    if type(first) is int and 0 <= first < _COUNT_LIMIT:
        return first
    for value in (first, *others):
        if value is None:
            continue
        if type(value) in (int, float) and 0 <= value < _COUNT_LIMIT:
            return int(value)
        if type(value) is str:
            return count(msgspec.convert(value, int, strict=False))  # raises unless it is a number
    return None


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    items = value if isinstance(value, list | tuple) else ()
    return [item for item in items if isinstance(item, dict)]
