"""Tools for tests. Each is imported when first used, so importing this package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .guard import PrefixGuard, assert_prefix_stable
    from .simulator import Failure, Reply, SimulatedProvider, ToolCall

__all__ = [
    "Failure",
    "PrefixGuard",
    "Reply",
    "SimulatedProvider",
    "ToolCall",
    "assert_prefix_stable",
]

_MODULES = {
    "Failure": ".simulator",
    "PrefixGuard": ".guard",
    "Reply": ".simulator",
    "SimulatedProvider": ".simulator",
    "ToolCall": ".simulator",
    "assert_prefix_stable": ".guard",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
