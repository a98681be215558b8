"""What the recording rules and the alerts are both built from."""

from datetime import timedelta
from typing import Any

from grafana.generate import promql as q
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names

Rule = dict[str, Any]

SERVICE = (q.JOB, q.MODEL)
ON_SERVICE = f"on ({', '.join(SERVICE)})"


def duration(length: timedelta) -> str:
    seconds = round(length.total_seconds())
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def record(name: str, expression: str) -> Rule:
    return {"record": name, "expr": expression}


def per_service(name: str, *matchers: str) -> str:
    return q.total(q.select(name, *matchers), *SERVICE)


def in_window(limits: Thresholds, selector: str, *labels: str) -> str:
    return q.total(q.counted(selector, duration(limits.window)), *SERVICE, *labels)


def turns_before(turn: int) -> str:
    return q.one_of(q.TURN_BUCKET, *(b for b in names.TURN_BUCKETS if int(b) < turn))


def turns_from(turn: int) -> str:
    return q.one_of(q.TURN_BUCKET, *(b for b in names.TURN_BUCKETS if int(b) >= turn))


def with_pattern(expression: str, pattern: str) -> str:
    return f'label_replace({expression}, "{q.PATTERN}", "{pattern}", "", "")'
