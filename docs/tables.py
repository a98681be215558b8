"""Rewrites the manual's generated sections from the code: `python -m docs.tables`."""

import re
import textwrap
from pathlib import Path

from msgspec.structs import astuple

from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.engine.verdict.rules import BUILT_IN, Rules
from otel_prefixcache.report.advice import NAMES, ROWS
from otel_prefixcache.telemetry.names import METRICS

PAGES = sorted(Path(__file__).parent.glob("*.md"))
_WRAPPER = textwrap.TextWrapper(100, break_on_hyphens=False)
_SECTION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _causes():
    return "\n\n".join(
        f"### {name}\n\n{_WRAPPER.fill(f'{cause.when} {cause.advice}')}"
        for name, cause in CAUSES.items()
    )


def _rules():
    heading = ["Model", *(f"`{field}`" for field in Rules.__struct_fields__)]
    rows = [
        [f"`{pattern}`", *("" if value is None else str(value).lower() for value in astuple(rules))]
        for pattern, rules in BUILT_IN
    ]
    return _table(heading, rows)


def _metrics():
    rows = [
        [
            f"`{metric.name}`",
            f"{metric.kind}, `{metric.unit}`",
            metric.description,
            ", ".join(f"`{label}`" for label in metric.labels),
        ]
        for metric in METRICS
    ]
    return _table(["Metric", "Kind", "Meaning", "Labels"], rows)


def _advice():
    rows = [
        [
            NAMES[row.framework],
            ", ".join(f"`{cause}`" for cause in row.causes)
            + (f" ({row.change})" if row.change else ""),
            row.models,
            row.advice,
        ]
        for row in ROWS
    ]
    return _table(["Framework", "Cause", "Models", "Fix"], rows)


def regenerated(text):
    sections = {"causes": _causes, "rules": _rules, "metrics": _metrics, "advice": _advice}
    return _SECTION.sub(lambda found: f"{found[1]}\n{sections[found[2]]()}\n\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page.read_text(encoding="utf-8")), encoding="utf-8")
