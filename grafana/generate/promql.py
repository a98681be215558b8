"""Prometheus's names for the exported metrics, and the PromQL that rules and panels share."""

from textwrap import indent
from typing import get_args

from otel_prefixcache.model.turn import Pattern
from otel_prefixcache.telemetry import names


def escaped(name: str) -> str:
    return name.replace(".", "_")


JOB = "job"  # service.name, after service.namespace and a slash if there is one
MODEL = escaped(names.REQUEST_MODEL)
OUTCOME = escaped(names.OUTCOME)
PATTERN = escaped(names.PATTERN)
CAUSE = escaped(names.MISS_CAUSE)
LAYER = escaped(names.MISS_LAYER)
TOKEN_TYPE = escaped(names.TOKEN_TYPE)
TURN_BUCKET = escaped(names.TURN_BUCKET)
TASK_RESULT = escaped(names.TASK_RESULT)
BATCH = escaped(names.BATCH)
BASIS = escaped(names.BASIS)
REACH = escaped(names.REACH)
VERSION = "service_version"  # a resource attribute, which Prometheus must be told to promote

VERDICT = "prefixcache:verdict"
VERDICTS = tuple(pattern for pattern in get_args(Pattern) if pattern != "undetermined")


def one_of(label: str, *values: str) -> str:
    operator = "=" if len(values) == 1 else "=~"
    return f'{label}{operator}"{"|".join(values)}"'


ANSWERED = f'{OUTCOME}!=""'  # a failed call has no outcome
REPORTED = f'{OUTCOME}!="unreported"'
UNREPORTED = one_of(OUTCOME, "unreported")
WARM = one_of(OUTCOME, "hit", "miss")  # calls that had something to reuse
JUDGED = one_of(PATTERN, *VERDICTS)
INPUT = f'{TOKEN_TYPE}!="output"'
READ = one_of(TOKEN_TYPE, "cache_read")
WRITTEN = one_of(TOKEN_TYPE, "cache_creation")


def select(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join(matchers)}}}" if matchers else name


def series(metric: names.Metric, *matchers: str) -> str:
    """A counter, or a histogram's buckets, as Prometheus names them on receiving OTLP."""
    unit = "_seconds" if metric.unit == "s" else ""
    suffix = "_total" if metric.kind == "counter" else "_bucket"
    return select(escaped(metric.name) + unit + suffix, *matchers)


def grouped(expression: str) -> str:
    return f"(\n{indent(expression, '  ')}\n)" if "\n" in expression else f"({expression})"


def total(expression: str, *labels: str) -> str:
    by = f" by ({', '.join(labels)}) " if labels else ""
    return f"sum{by}{grouped(expression)}"


def counted(selector: str, window: str) -> str:
    """How much each counter grew in the window.

    increase() alone carries a series on past its last sample, which adds half again to a
    process that exports once. A counter that was never reset cannot have grown by more than
    it holds, so that is the cap.
    """
    samples = f"{selector}[{window}]"
    return (
        f"max_over_time({samples})\n"
        f"  < increase({samples})\n"
        f"  unless resets({samples}) > 0\n"
        f"or increase({samples})"
    )


def or_zero(part: str, whole: str) -> str:
    """The part, or zero wherever only the whole has a series."""
    return grouped(f"{part}\nor 0 * {whole}")


def share(part: str, whole: str) -> str:
    return f"{or_zero(part, whole)}\n/ {grouped(f'{whole} > 0')}"
