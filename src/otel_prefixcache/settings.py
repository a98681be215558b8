"""OTEL_PREFIXCACHE_* variables, each also a keyword of `instrument()`."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct

from otel_prefixcache.analysis.rules import Rules
from otel_prefixcache.pricing import Price

PREFIX: Final = "OTEL_PREFIXCACHE_"
_WORDS: Final = {"yes": True, "on": True, "no": False, "off": False}
_log = logging.getLogger("otel_prefixcache")


class Settings(Struct, frozen=True):
    capture_excerpt: bool = False
    hash_key: str | None = None
    request_usage: bool = False
    genai_usage: Literal["auto", "always", "never"] = "auto"
    max_memory_mb: Annotated[float, Meta(gt=0, le=1 << 20)] = 64
    prices: dict[str, Price] = {}
    cache_rules: dict[str, Rules] = {}
    strict: bool = False

    @classmethod
    def load(cls, **keywords: Any) -> "Settings":
        """A keyword outranks its variable. A bad value logs one line and takes the default."""
        values = {}
        for field in msgspec.structs.fields(cls):
            variable = PREFIX + field.name.upper()
            given = keywords.get(field.name, keywords.get(field.name.upper()))
            if given is None:
                given = os.environ.get(variable, "").strip() or None
            if given is None:
                continue
            try:
                values[field.name] = msgspec.convert(
                    _parse(field.name, given), field.type, strict=False
                )
            except (msgspec.MsgspecError, OSError, ValueError) as error:
                _log.warning("%s is ignored and takes its default: %s", variable, error)
        return cls(**values)


def _parse(name: str, given: Any) -> Any:
    if name == "hash_key" or not isinstance(given, str | Path):
        return given
    if name not in ("prices", "cache_rules"):
        word = str(given).lower()
        return _WORDS.get(word, word)
    import json  # it reads bytes in whichever Unicode encoding an editor saved them

    return json.loads(str(given) if str(given).startswith("{") else Path(given).read_bytes())
