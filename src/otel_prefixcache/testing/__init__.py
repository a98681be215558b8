"""Tools for tests. Each is imported when first used, so importing this package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .simulator import Failure, Reply, SimulatedProvider, ToolCall

__all__ = ["Failure", "Reply", "SimulatedProvider", "ToolCall"]

_MODULES = {
    "Failure": ".simulator",
    "Reply": ".simulator",
    "SimulatedProvider": ".simulator",
    "ToolCall": ".simulator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
