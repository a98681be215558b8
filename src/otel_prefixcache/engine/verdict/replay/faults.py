"""Which breaks one fix mends, and the order in which fixes are made."""

import re
from typing import Final

from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.turn import Fault

MARKER_FAULTS: Final = ("no_breakpoint", "breakpoint_on_volatile", "history_not_cached")
# A change hides all that lies behind it, so changes go in cache order. Markers and lifetimes
# follow, because they only add to the cost of a prefix that keeps changing.
_ORDER: Final = (
    "model_changed",
    "scope_changed",
    "tools_changed",
    "system_changed",
    "settings_changed",
    "context_changed",
    "history_rewritten",
    "history_trimmed",
    *MARKER_FAULTS,
    "lookback_exceeded",
    "concurrent_start",
    "ttl_expired",
)
_HAVE_PLACES: Final = _ORDER[: _ORDER.index("history_trimmed")]
_INDEX: Final = re.compile(r"\[\d+\]")
# A text goes as a string or as a list of one block, depending on whether it carries a marker.
_LONE_TEXT: Final = re.compile(r"\[0\]\.text$")


def fault_of(found: Break) -> Fault:
    if found.cause not in _HAVE_PLACES or not found.path:
        return Fault(found.cause)
    place = _LONE_TEXT.sub("", found.path)
    if found.cause in ("tools_changed", "history_rewritten"):
        # One bug shows at another index on every turn.
        place = _INDEX.sub("[]", place)
    if found.cause == "tools_changed" and is_whole_tool(found):
        place = "tools" if found.change == "reordered" else "tools[]"
    return Fault(found.cause, place)


def is_whole_tool(found: Break) -> bool:
    return (found.path or "").endswith(("]", "tools", ".toolSpec"))


def order(fault: Fault) -> tuple[int, str, list[str], str]:
    stage = _ORDER.index(fault.cause) if fault.cause in _ORDER else len(_ORDER)
    by_number = [
        part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", fault.place)
    ]
    return stage, fault.cause, by_number, fault.maker
