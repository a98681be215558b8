"""Does a panel's work without Grafana: runs its queries, then Grafana's own transformations."""

import json
import os
import re
from pathlib import Path

from tests.support.programs import CACHE, ROOT, child_env, require_program, run, unavailable

DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in (ROOT / "grafana/dashboards").glob("*.json")
}


def panels_of(dashboard):
    return {p["title"]: p for p in DASHBOARDS[dashboard]["panels"] if p["type"] != "row"}


def interpolate(text, variables):
    """Fills in `$name` and `${name:format}`. A variable that is not given is an error."""

    def value(match):
        filled = str(variables[match["bare"] or match["braced"]])
        return json.dumps(filled) if match["format"] == "doublequote" else filled

    pattern = r"\$(?:(?P<bare>[a-z_]+)|\{(?P<braced>\w+)(?::(?P<format>\w+))?\})"
    return re.sub(pattern, value, text)


def with_grafana_packages(command, request, folder):
    modules = Path(os.environ.get("PREFIXCACHE_TEST_TOOLS", CACHE), "node_modules")
    if not (modules / "@grafana").is_dir():
        unavailable("Grafana's npm packages are missing: run .ci/install-stack")
    (folder / "request.json").write_text(json.dumps(request))
    script = Path(__file__).with_name("panels.cjs")
    env = child_env(NODE_PATH=str(modules))
    return json.loads(
        run(require_program("node"), script, command, folder / "request.json", env=env).stdout
    )


def frame(rows, types, **extra):
    fields = [
        {"name": name, "type": kind, "config": {}, "values": [row.get(name) for row in rows]}
        for name, kind in types.items()
    ]
    return {"fields": fields, "length": len(rows), **extra}


def prometheus_table(result, ref_id, alone):
    """The frame that Grafana makes of an instant query in table format."""
    value = "Value" if alone else f"Value #{ref_id}"
    rows = [
        {"Time": sample["value"][0] * 1000, **sample["metric"], value: float(sample["value"][1])}
        for sample in result
    ]
    labels = sorted({label for sample in result for label in sample["metric"]})
    types = {"Time": "time"} | dict.fromkeys(labels, "string") | {value: "number"}
    return frame(rows, types, refId=ref_id)


def span_table(spans, attributes):
    """The frame that Grafana makes of a search in spans format, in its least helpful version.

    There, every column is text, and a float that is zero is dropped.
    """

    def cell(value):
        return (value or None) if isinstance(value, float) else str(value)

    rows = [
        {"traceIdHidden": span["trace_id"], "spanID": span["span_id"]}
        | {name.partition(".")[2]: cell(span[name]) for name in attributes if name in span}
        for span in spans
    ]
    return frame(rows, {name: "string" for row in rows for name in row}, refId="A")
