"""Tools for tests. Each is imported when first used, so importing this package costs nothing."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .guard import PrefixGuard, assert_prefix_stable
    from .simulator import Failure, SimulatedProvider, ToolCall
    from .simulator import ScriptedReply as Reply

__all__ = [
    "Failure",
    "PrefixGuard",
    "Reply",
    "SimulatedProvider",
    "ToolCall",
    "assert_prefix_stable",
]

_DEFINED_AS = {
    "Failure": "simulator:Failure",
    "PrefixGuard": "guard:PrefixGuard",
    "Reply": "simulator:ScriptedReply",
    "SimulatedProvider": "simulator:SimulatedProvider",
    "ToolCall": "simulator:ToolCall",
    "assert_prefix_stable": "guard:assert_prefix_stable",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINED_AS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_DEFINED_AS[name]}")
