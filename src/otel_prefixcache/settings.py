"""OTEL_PREFIXCACHE_* variables, each also a keyword of `instrument()`."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct

from otel_prefixcache.engine.pricing.prices import Price
from otel_prefixcache.engine.verdict.rules import Rules

PREFIX: Final = "OTEL_PREFIXCACHE_"
_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_log = logging.getLogger("otel_prefixcache")


class Settings(Struct, frozen=True):
    capture_excerpt: bool = False
    hash_key: str | None = None
    request_usage: bool = False
    genai_usage: Literal["auto", "always", "never"] = "auto"
    max_memory_mb: Annotated[float, Meta(gt=0, le=1 << 20)] = 64
    prices: dict[str, Price] = {}
    cache_rules: dict[str, Rules] = {}
    store: str | None = None
    strict: bool = False

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the secrets

    @classmethod
    def load(cls, **keywords: Any) -> "Settings":
        """A keyword outranks its variable. A bad value logs one line and takes the default."""
        values = {}
        for field in msgspec.structs.fields(cls):
            variable = PREFIX + field.name.upper()
            given = keywords.get(field.name, keywords.get(field.name.upper()))
            if given is None:
                given = _unquoted(os.environ.get(variable, "").strip()) or None
            if given is None:
                continue
            try:
                values[field.name] = msgspec.convert(
                    _parse(field.name, given), field.type, strict=False
                )
            except (msgspec.MsgspecError, OSError, RuntimeError, ValueError) as error:
                _log.warning("%s is ignored and takes its default: %s", variable, error)
        return cls(**values)


def sdk_is_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _unquoted(text: str) -> str:
    """Docker's --env-file and a Compose list pass quotes on as part of the value."""
    return text[1:-1] if text.startswith(("'", '"')) and text.endswith(text[0], 1) else text


def _parse(name: str, given: Any) -> Any:
    if name in ("hash_key", "store"):
        return given.decode(errors="backslashreplace") if isinstance(given, bytes) else given
    if not isinstance(given, str | Path | bool):
        return given
    text = str(given).strip()
    word = text.lower()
    if name == "max_memory_mb":
        return word.removesuffix("mb").strip()
    if name == "genai_usage":
        return "always" if word in _ON else "never" if word in _OFF else word
    if name not in ("prices", "cache_rules"):
        return word in _ON if word in _ON + _OFF else word
    import json  # it reads bytes in whichever Unicode encoding an editor saved them

    return json.loads(text if text.startswith("{") else Path(text).expanduser().read_bytes())
