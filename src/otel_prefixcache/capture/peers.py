"""Getting along with other instrumentors that wrap the same method."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import unwrap
from types import FrameType
from typing import Any, Final

from msgspec import Struct
from opentelemetry import context

_SUPPRESSION_KEYS: Final = (context._SUPPRESS_INSTRUMENTATION_KEY, "suppress_instrumentation")


class Peer(Struct, frozen=True):
    """Another instrumentor. Most record only some of the ways to reach a model."""

    module: str
    name: str
    # The calls that it records come through a module whose name starts so; by default, its own.
    through: str | None = None

    def records_this_call(self) -> bool:
        instance = getattr(getattr(sys.modules[self.module], self.name, None), "_instance", None)
        if instance is None or not instance.is_instrumented_by_opentelemetry:
            return False
        through = self.module if self.through is None else self.through
        frame: FrameType | None = sys._getframe(1)
        while frame and not str(frame.f_globals.get("__name__")).startswith(through):
            frame = frame.f_back
        return frame is not None


def descendants(base: type) -> Iterable[Any]:
    """The subclasses and clients that another instrumentor may have given a `request`."""
    owners: list[Any] = base.__subclasses__()
    for owner in owners:
        owners += owner.__subclasses__()
    if "logfire" in sys.modules:  # it also wraps single clients, and keeps no list of them
        owners += [each for each in gc.get_objects() if issubclass(type(each), base)]
    return dict.fromkeys(owners)


def bypassers(base: type, owners: Iterable[Any], is_ours: Callable[[Any], bool]) -> Iterator[Any]:
    """The owners whose `request` goes straight to the SDK's own, and so past our wrapper.

    An instrumentor that came before us leaves these, both while it is on and once it is off.
    """
    original = unwrap(vars(base)["request"])
    for owner in owners:
        if "request" in vars(owner):
            method = unwrap(vars(owner)["request"], stop=lambda m: is_ours(_function_of(m)))
            if _function_of(method) is original:
                yield owner


def _function_of(method: Any) -> Any:
    return getattr(method, "__func__", method)


def is_suppressed(current: context.Context) -> bool:
    key, older_key = _SUPPRESSION_KEYS
    return bool(current and (current.get(key) or current.get(older_key)))


@contextmanager
def unsuppressed() -> Iterator[None]:
    kept = {k: v for k, v in context.get_current().items() if k not in _SUPPRESSION_KEYS}
    token = context.attach(context.Context(kept))
    try:
        yield
    finally:
        context.detach(token)
