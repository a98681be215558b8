"""Getting along with other instrumentors that wrap the same method."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import unwrap
from typing import Any, Final

from opentelemetry import context

_SUPPRESSION_KEYS: Final = (context._SUPPRESS_INSTRUMENTATION_KEY, "suppress_instrumentation")


def bypassers(base: type) -> Iterator[Any]:
    """Subclasses and clients whose `request` goes straight to the one that `base` has now.

    An instrumentor that came before us leaves these, and they would never reach our wrapper.
    """
    original = unwrap(vars(base)["request"])
    owners: list[Any] = base.__subclasses__()
    for owner in owners:
        owners += owner.__subclasses__()
    if "logfire" in sys.modules:  # it also wraps single clients, and keeps no list of them
        owners += [each for each in gc.get_objects() if issubclass(type(each), base)]
    for owner in dict.fromkeys(owners):
        method = unwrap(vars(owner)["request"]) if "request" in vars(owner) else None
        if getattr(method, "__func__", method) is original:
            yield owner


def is_suppressed() -> bool:
    return any(map(context.get_current().get, _SUPPRESSION_KEYS))


@contextmanager
def unsuppressed() -> Iterator[None]:
    kept = {k: v for k, v in context.get_current().items() if k not in _SUPPRESSION_KEYS}
    token = context.attach(context.Context(kept))
    try:
        yield
    finally:
        context.detach(token)
