"""The speed targets, each judged by its worst cell or by the mean of its cells."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.overhead.cells import CELLS
from benchmarks.overhead.contenders import OURS, PLAIN
from benchmarks.overhead.driver import contenders_in
from benchmarks.overhead.results import fastest_peer, ratio


class Target(NamedTuple):
    title: str
    applies: Callable
    figure: Callable  # of a cell and all rows; None if what it needs was not run
    limit: float
    form: str
    by_mean: bool = False


def _to_peer(cell, rows):
    peer = fastest_peer(rows[cell.name])
    return None if peer is None else ratio(rows[cell.name][OURS].typical(), peer)


def _to_sdk(cell, rows):
    ours = rows[cell.name][OURS]
    return ratio(ours.typical(), ours.typical("bare"))


def _to_plain(cell, rows):
    return ratio(rows[cell.name][OURS].typical(), rows[cell.name][PLAIN].typical())


def _before_send(cell, rows):
    return rows[cell.name][OURS].typical("before_send") * 1000


def _on_other_libraries(streamed):
    return lambda c: c.library != "sdks" and c.streamed == streamed


_TIMES = "{:.2f}x"
_OTHERS = "LiteLLM, boto3 and google-genai"
TARGETS = (
    Target(
        "The SDKs at 400 KB, to the fastest peer",
        lambda c: c.library == "sdks" and c.is_headline,
        _to_peer,
        0.6,
        _TIMES,
        by_mean=True,
    ),
    Target(
        f"{_OTHERS} streamed, to the fastest peer", _on_other_libraries(True), _to_peer, 0.5, _TIMES
    ),
    Target(
        f"{_OTHERS} not streamed, to the fastest peer",
        _on_other_libraries(False),
        _to_peer,
        1.0,
        _TIMES,
    ),
    Target(
        "4 MB, share of the SDK's own time",
        lambda c: c.size == "4MB" and not c.fault,
        _to_sdk,
        0.03,
        "{:.1%}",
    ),
    Target("A miss, to a healthy turn", lambda c: c.fault, _to_plain, 2.0, _TIMES),
    Target("1,000 live sessions, to one", lambda c: c.sessions > 1, _to_plain, 1.2, _TIMES),
    Target(
        "Added before the request is sent",
        lambda c: c.library == "sdks",
        _before_send,
        0.1,
        "{:.3f} ms",
    ),
)


def verdicts(rows, startups):
    """A line for each target that something was measured for."""
    for target in TARGETS:
        if verdict := _judge(target, rows):
            yield f"{target.title}, at most {target.form.format(target.limit)}: {verdict}"
    ours, official = startups.get(OURS), startups.get("official")
    if ours and official:
        met = ours.after_sdks < official.after_sdks and ours.before_sdks < official.before_sdks
        yield f"Start-up, under the official instrumentors': {_met(met)}"
    if ours:
        yield f"An SDK that the program never imports is not imported: {_met(not ours.unwanted)}"


def _met(met):
    return "**met**" if met else "**not met**"


def _judge(target, rows):
    wanted = [cell for cell in CELLS.values() if target.applies(cell)]
    ran = [cell for cell in wanted if OURS in rows.get(cell.name, ())]
    figures = {c.name: f for c in ran if (f := target.figure(c, rows)) is not None}
    if not figures:
        return None
    worst = max(figures, key=figures.get)
    over = sum(figure > target.limit for figure in figures.values())
    broken = [name for name in figures if rows[name][OURS].problems]
    notes = [f"worst {target.form.format(figures[worst])} in {worst}"]
    if target.by_mean:
        mean = geometric_mean(figures.values())
        over = mean > target.limit
        notes.insert(0, f"geometric mean {target.form.format(mean)} over {len(figures)} cells")
    else:
        notes.append(f"{over} of {len(figures)} cells over")
    if broken:
        notes.append(f"checks failed in {', '.join(broken)}")
    if len(figures) < len(wanted):
        notes.append(f"{len(wanted) - len(figures)} not run")
    absent = any(name not in rows[cell.name] for cell in ran for name in contenders_in(cell))
    if absent and target.figure is _to_peer:
        notes.append("not all peers were run")
    return f"{_met(not over and not broken)} ({'; '.join(notes)})"
