"""The report as one HTML file that loads nothing from outside."""

import base64
import hashlib
from importlib.resources import files
from itertools import pairwise
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from otel_prefixcache.engine.diff.changes import common_prefix
from otel_prefixcache.logs.recording import Point
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.report import tables, text
from otel_prefixcache.report.sessions import MAX_DRAWN, SessionSummary
from otel_prefixcache.report.summary import Report
from otel_prefixcache.telemetry.names import HASHES

MAX_TURNS = 2000  # the latest of each session
MAX_POINTS = 200_000
_PLAIN_ID = 24  # characters: an id that fits on one line of the list needs no marking
_MARKED = 8
_SCRIPTS = "turns.js", "charts.js", "table.js", "sessions.js"  # each uses those before it


def render(report: Report, *, simulated: bool = False) -> str:
    own = files("otel_prefixcache.report") / "templates"
    scripts = [
        (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        *((own / name).read_text("utf-8") for name in _SCRIPTS),
    ]
    shown, curves, room = [], [], MAX_POINTS
    for session in report.sessions[:MAX_DRAWN]:
        points = report.curves[session.id][-MAX_TURNS:]
        if (room := room - len(points)) < 0:
            break
        shown.append(session)
        curves.append(_description(session, len(points)) | _columns(points))

    environment = Environment(
        loader=PackageLoader("otel_prefixcache.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        report=report,
        sessions=shown,
        links={each.id: f"#{urlencode({'session': text.printable(each.id)})}" for each in shown},
        names=_told_apart([text.printable(session.id) for session in shown]),
        figures=_figures,
        curves=curves,
        simulated=simulated,
        scripts=[Markup(script) for script in scripts],
        script_hashes=[
            base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
            for script in scripts
        ],
        tables=tables,
        text=text,
    )


def _told_apart(ids: list[str]) -> dict[str, tuple[str, str, str]]:
    """Each id in three parts, of which the middle one tells it from those most like it."""
    shared = dict.fromkeys(ids, 0)
    for pair in pairwise(sorted(shared)):
        for each in pair:
            shared[each] = max(shared[each], common_prefix(*pair))
    return {each: _around(each, at) for each, at in shared.items()}


def _around(name: str, at: int) -> tuple[str, str, str]:
    if len(name) <= _PLAIN_ID:
        return name, "", ""
    start, stop = max(0, at - _MARKED // 2), at + _MARKED // 2
    return name[:start], name[start:stop], name[stop:]


def _figures(session: SessionSummary) -> str:
    return text.joined(
        [
            text.count(session.turns, "turn"),
            session.hit_ratio is not None and f"{text.percent(session.hit_ratio)} read",
            session.cost_usd is not None and f"cost {text.dollars(session.cost_usd)}",
            session.wasted_usd and f"wasted {text.dollars(session.wasted_usd)}",
        ]
    )


def _description(session: SessionSummary, drawn: int) -> dict[str, object]:
    causes = text.printable(text.joined(session.causes))
    sentences = [
        f"{session.pattern}: {_figures(session)}.",
        causes and f"Missed in {text.count(session.lost_turns, 'turn')}: {causes}.",
        drawn < session.turns and f"The last {drawn:,} turns are drawn.",
    ]
    return {
        "id": text.printable(session.id),
        "tags": f"{session.state} {causes}",  # for the filter
        "about": " ".join(sentence for sentence in sentences if sentence),
    }


def _columns(points: list[Point]) -> dict[str, object]:
    numbers = [point.number for point in points]
    columns: dict[str, object] = {
        "turn": numbers,
        # Workers count their own turns, so the numbers of a joined session can go back.
        "workers": numbers != sorted(numbers),
        "input": [point.input for point in points],
        "read": [point.cache_read for point in points],
        "ttft": [point.ttft and round(point.ttft, 4) for point in points],
    }
    if calls := [point.call for point in points if point.call]:
        usages = [call.reply.first_pass or call.reply.usage for call in calls]
        columns["written"] = [usage and usage.cache_creation for usage in usages]
        columns["cost"] = [call.cost and text.dollars(call.cost.usd) for call in calls]
        columns["miss"] = [_miss(call) for call in calls]
        columns["layers"] = {
            layer: [int(layer in call.hashes) for call in calls] for layer in HASHES
        }
    return columns


def _miss(call: Turn) -> dict[str, object] | None:
    if not (call.verdict and (miss := call.verdict.miss)):
        return None
    breaks = (miss, *call.verdict.also, *(remedy.found for remedy in call.remedies))
    layers = sorted({each.layer for each in breaks if each and each.layer})
    return {"layer": miss.layer, "layers": layers, "cause": miss.cause, "path": miss.path}
