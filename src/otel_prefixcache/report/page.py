"""The report as one HTML file that loads nothing from outside."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from otel_prefixcache.logs.recording import Point
from otel_prefixcache.report import tables, text
from otel_prefixcache.report.sessions import MAX_DRAWN
from otel_prefixcache.report.summary import Report
from otel_prefixcache.telemetry.names import HASHES

MAX_TURNS = 2000  # the latest of each session
MAX_POINTS = 200_000


def render(report: Report, *, simulated: bool = False) -> str:
    own = files("otel_prefixcache.report") / "templates"
    scripts = [
        (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        (own / "page.js").read_text("utf-8"),
    ]
    shown, curves, room = [], [], MAX_POINTS
    for session in report.sessions[:MAX_DRAWN]:
        points = report.curves[session.id][-MAX_TURNS:]
        if (room := room - len(points)) < 0:
            break
        shown.append(session)
        curves.append({"id": text.printable(session.id), "turns": session.turns} | _columns(points))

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
        position={session.id: index for index, session in enumerate(shown)},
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


def _columns(points: list[Point]) -> dict[str, object]:
    numbers = [point.number for point in points]
    columns: dict[str, object] = {
        # Workers count their own turns, so joined numbers can repeat.
        "turn": numbers if numbers == sorted(set(numbers)) else list(range(1, len(points) + 1)),
        "input": [point.input for point in points],
        "read": [point.cache_read for point in points],
        "ttft": [point.ttft and round(point.ttft, 4) for point in points],
    }
    if calls := [point.call for point in points if point.call]:
        usages = [call.reply.first_pass or call.reply.usage for call in calls]
        misses = [call.verdict and call.verdict.miss for call in calls]
        columns["written"] = [usage and usage.cache_creation for usage in usages]
        columns["miss"] = [
            miss and {"layer": miss.layer, "cause": miss.cause, "path": miss.path}
            for miss in misses
        ]
        columns["layers"] = {
            layer: [int(layer in call.hashes) for call in calls] for layer in HASHES
        }
    return columns
