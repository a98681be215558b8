"""The results as Markdown."""

import os
import platform
import re
from pathlib import Path

from benchmarks.overhead.contenders import OURS, PLAIN, TITLES
from benchmarks.overhead.results import fastest_peer, ratio

_ABSENT = "-"
_FEWEST_FOR_ERROR = 6


def heading(names):
    titles = [TITLES[name] for name in names]
    ours = ("Ours / fastest peer", "Ours / one healthy session", "Ours before send")
    columns = ["Cell", "KB", "Bare SDK", *titles, *ours]
    caption = (
        "Added CPU per call in ms: the median of paired differences, ± its standard error. "
        "The library's own conversions are left out of both sides of a difference."
    )
    return f"{caption}\n\n{_head(columns)}"


def row(cell, results, names):
    first, ours, peer = next(iter(results.values())), results.get(OURS), fastest_peer(results)
    compared = ours and not ours.problems and peer is not None and peer > 0
    return _line(
        cell.name,
        f"{first.typical('size') / 1000:,.1f}",
        _ms(first.typical("bare")),
        *(_added(results.get(name)) for name in names),
        f"{ratio(ours.typical(), peer):.2f}x" if compared else _ABSENT,
        f"{ratio(ours.typical(), results[PLAIN].typical()):.2f}x" if PLAIN in results else _ABSENT,
        _ms(ours.typical("before_send")) if ours and cell.library == "sdks" else _ABSENT,
    )


def failed_checks(rows):
    return [
        f"- Failed check, {name} in {cell}, {count} of {len(measured.samples)} calls: {problem}"
        for cell, results in rows.items()
        for name, measured in results.items()
        for problem, count in measured.problems.most_common(3)
    ]


def startup_table(startups):
    columns = ["Start-up, CPU ms", "After the SDKs", "Before them", "Imports an SDK left unused"]
    lines = [
        _line(
            TITLES[name],
            f"{startup.after_sdks * 1000:.0f}",
            f"{startup.before_sdks * 1000:.0f}",
            ", ".join(startup.unwanted) or "no",
        )
        for name, startup in startups.items()
    ]
    return "\n".join([_head(columns), *lines])


def machine(versions, seconds):
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    packages = ", ".join(dict.fromkeys(versions))
    return (
        f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}. "
        f"The run took {seconds:.0f} s, at a load average of {os.getloadavg()[1]:.1f}.\n{packages}."
    )


def _added(measured):
    if measured is None:
        return _ABSENT
    error = _ms(measured.error()) if len(measured.samples) >= _FEWEST_FOR_ERROR else "?"
    figure = f"{_ms(measured.typical())} ±{error}"
    return f"{figure} (failed check)" if measured.problems else figure


def _ms(seconds):
    return f"{seconds * 1000:.{3 if abs(seconds) < 0.001 else 2}f}"


def _head(columns):
    return f"{_line(*columns)}\n|---|{'--:|' * (len(columns) - 1)}"


def _line(*values):
    return f"| {' | '.join(values)} |"
