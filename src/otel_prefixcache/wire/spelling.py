"""Google's APIs take each field's name in camelCase or in snake_case."""

import re
from functools import lru_cache

_LONGEST_NAME = 64  # anything longer is not a field's name, and must not be kept


def camel_case(name: str) -> str:
    return _camel_case(name) if "_" in name and len(name) <= _LONGEST_NAME else name


@lru_cache(maxsize=256)
def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)


def snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def spelled(fields: dict[str, object], name: str) -> str:
    """The key under which `fields` has the field `name`, which is in camelCase."""
    return name if name in fields else next((k for k in fields if camel_case(k) == name), name)
