"""Figures and users' text, worded the same way in the terminal, the page and a failing test."""

from collections.abc import Iterable

from otel_prefixcache.engine.diff.changes import common_prefix
from otel_prefixcache.model.breaks import Excerpt

UNKNOWN = "-"
_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str) -> str:
    """Spell out whatever would move a cursor, reorder a line or go unseen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _NAMED_ESCAPES.get(c, ascii(c)[1:-1]) for c in text)


def shorten(name: str, room: int) -> str:
    """Ids differ at either end, so the middle goes."""
    name, room = printable(name), max(room, 9)
    return name if len(name) <= room else f"{name[: room // 2 - 1]}..{name[1 - (room + 1) // 2 :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.2f} s" if value < 10 else f"{value:,.0f} s"


def dollars(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    digits = 2 if not usd or abs(usd) >= 0.1 else 3 if abs(usd) >= 0.01 else 4
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{digits}f}"


def joined(parts: Iterable[object]) -> str:
    return ", ".join(str(part) for part in parts if part)


def sides(excerpt: Excerpt) -> list[tuple[str, str, str, str]]:
    """For before and after: its label, the shared start, what differs, and the shared end."""
    rests = [excerpt.before[excerpt.at :], excerpt.after[excerpt.at :]]
    shared = common_prefix(rests[0][::-1], rests[1][::-1])
    start = printable(excerpt.before[: excerpt.at])
    return [
        (label, start, printable(rest[: len(rest) - shared]), printable(rest[len(rest) - shared :]))
        for label, rest in zip(("before", "after"), rests, strict=True)
    ]
