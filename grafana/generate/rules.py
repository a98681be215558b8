"""The recording rules and alerts. They aggregate the instrumentation's verdicts."""

from datetime import timedelta
from typing import Any

from grafana.generate import promql as q
from grafana.generate.promql import grouped, one_of, or_zero, select, share, total
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names

Rule = dict[str, Any]

CALLS = "prefixcache:calls:window"
INPUT_TOKENS = "prefixcache:input_tokens:window"
MISSED_TOKENS = "prefixcache:missed_tokens:window"
PATTERN_SHARE = "prefixcache:pattern_share:window"
WARM_CALLS = "prefixcache:warm_calls:window"
WARM_INPUT = "prefixcache:warm_input_tokens:window"
WARM_READ = "prefixcache:warm_read_tokens:window"
WARM_BASELINE = "prefixcache:warm_hit_ratio:baseline"
EARLY_TTFT = "prefixcache:early_ttft_seconds_bucket:window"
LATE_TTFT = "prefixcache:late_ttft_seconds_bucket:window"
EARLY_MEDIAN = "prefixcache:early_ttft_seconds:median"
LATE_MEDIAN = "prefixcache:late_ttft_seconds:median"

SERVICE = (q.JOB, q.MODEL)
ON_SERVICE = f"on ({', '.join(SERVICE)})"
LIVE = f'{q.BATCH}=""'  # batch results are read long after the calls were made
WARM = one_of(q.OUTCOME, "hit", "miss")  # calls that had something to reuse

PATTERN_SYMPTOMS = {
    "flat_zero": "read almost nothing from the cache",
    "sawtooth": "keep losing the cache and regaining it",
    "steady_decline": "read the same few tokens while the prompt grows",
}

PERCENT = "{{ $value | humanizePercentage }}"
# Looked up when the alert is sent. As a label, a change of cause would restart the alert.
LEADING_CAUSE = (
    f'{{{{ with printf "topk(1, {MISSED_TOKENS}{{{q.JOB}=%q, {q.MODEL}=%q}} > 0)"'
    f" $labels.{q.JOB} $labels.{q.MODEL} | query }}}}"
    f' Leading cause: {{{{ . | first | label "{q.CAUSE}" }}}}.{{{{ end }}}}'
)


def rule_file(limits: Thresholds) -> dict[str, Any]:
    # One group, because its rules run in order and each reads those before it.
    rules = [
        *_traffic(limits),
        *_verdict(limits),
        *_baseline(limits),
        *_ttft(limits),
        *(_pattern_alert(pattern, limits) for pattern in PATTERN_SYMPTOMS),
        _regression_alert(limits),
        _creep_alert(limits),
        _missed_tokens_alert(limits),
        _unread_writes_alert(limits),
        _unreported_alert(limits),
    ]
    return {"groups": [{"name": "prefixcache", "rules": rules}]}


def _duration(length: timedelta) -> str:
    seconds = round(length.total_seconds())
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def _per_service(name: str, *matchers: str) -> str:
    return total(select(name, *matchers), *SERVICE)


def _record(name: str, expression: str) -> Rule:
    return {"record": name, "expr": expression}


def _traffic(limits: Thresholds) -> list[Rule]:
    def in_window(selector: str, *labels: str) -> str:
        return total(q.counted(selector, _duration(limits.window)), *SERVICE, *labels)

    calls = q.series(names.TURNS, LIVE, q.ANSWERED)
    tokens = q.series(names.TOKENS, LIVE, q.ANSWERED, q.REPORTED, q.INPUT)
    return [
        _record(CALLS, in_window(calls, q.OUTCOME, q.PATTERN)),
        _record(INPUT_TOKENS, in_window(tokens, q.OUTCOME, q.TOKEN_TYPE, q.TURN_BUCKET)),
        _record(MISSED_TOKENS, in_window(q.series(names.MISSED_TOKENS), q.CAUSE)),
    ]


def _verdict(limits: Thresholds) -> list[Rule]:
    judged = select(CALLS, q.REPORTED, q.JUDGED)
    broken = select(PATTERN_SHARE, one_of(q.PATTERN, *PATTERN_SYMPTOMS))
    return [
        _record(
            PATTERN_SHARE,
            f"{total(judged, *SERVICE, q.PATTERN)}\n"
            f"/ {ON_SERVICE} group_left ()\n"
            f"({total(judged, *SERVICE)} >= {limits.min_calls})",
        ),
        # The commonest broken pattern, when the broken ones together pass the threshold.
        _record(
            q.VERDICT,
            f"group by ({', '.join(SERVICE)}, {q.PATTERN}) "
            + grouped(
                f"topk by ({', '.join(SERVICE)}) (1, {broken})\n"
                f"and {ON_SERVICE} {total(broken, *SERVICE)} >= {limits.pattern_share}\n"
                f"or {ON_SERVICE}\n"
                f'label_replace({_per_service(PATTERN_SHARE)}, "{q.PATTERN}", "healthy", "", "")'
            ),
        ),
    ]


def _baseline(limits: Thresholds) -> list[Rule]:
    """The hit ratio of each turn bucket, so that a shift towards early turns is no regression."""
    warm_input = total(select(INPUT_TOKENS, WARM), *SERVICE, q.TURN_BUCKET)
    warm_read = total(select(INPUT_TOKENS, WARM, q.READ), *SERVICE, q.TURN_BUCKET)
    past = f"[{_duration(limits.baseline)}] offset {_duration(limits.window)}"
    return [
        _record(WARM_CALLS, _per_service(CALLS, WARM)),
        _record(WARM_INPUT, warm_input),
        _record(WARM_READ, f"{warm_read}\nor 0 * {WARM_INPUT}"),
        _record(
            WARM_BASELINE,
            f"sum_over_time({WARM_READ}{past})\n"
            f"/ (sum_over_time({WARM_INPUT}{past}) > 0)\n"
            f"and {ON_SERVICE} max_over_time({WARM_CALLS}{past}) >= {limits.min_calls}",
        ),
    ]


def _late_turns(limits: Thresholds) -> str:
    late = (bucket for bucket in names.TURN_BUCKETS if int(bucket) >= limits.late_from_turn)
    return one_of(q.TURN_BUCKET, *late)


def _ttft(limits: Thresholds) -> list[Rule]:
    """Medians, which a few slow calls do not move."""

    def in_window(turns: str) -> str:
        buckets = q.series(names.TTFT_SECONDS, turns)
        return total(f"increase({buckets}[{_duration(limits.window)}])", *SERVICE, "le")

    def median(buckets: str, calls: str, floor: int) -> str:
        return f"histogram_quantile(0.5, {buckets})\nand {ON_SERVICE} {calls} >= {floor}"

    early = (bucket for bucket in names.TURN_BUCKETS if int(bucket) < limits.early_before_turn)
    early_calls, late_calls = (select(name, 'le="+Inf"') for name in (EARLY_TTFT, LATE_TTFT))
    past = f"[{_duration(limits.baseline)}]"
    now = median(EARLY_TTFT, early_calls, limits.min_early_calls)
    # The early turns of a long session have left the window by the time that it is slow.
    before = median(
        f"sum_over_time({EARLY_TTFT}{past})",
        f"max_over_time({early_calls}{past})",
        limits.min_early_calls,
    )
    return [
        _record(EARLY_TTFT, in_window(one_of(q.TURN_BUCKET, *early))),
        _record(LATE_TTFT, in_window(_late_turns(limits))),
        _record(EARLY_MEDIAN, f"{now}\nor {before}"),
        _record(LATE_MEDIAN, median(LATE_TTFT, late_calls, limits.min_calls)),
    ]


def _alert(
    name: str,
    conditions: list[str],
    hold: timedelta,
    limits: Thresholds,
    summary: str,
    description: str,
    severity: str = "warning",
) -> Rule:
    """An alert on all of the conditions. Its value is that of the first."""
    alert = f"PrefixCache{name}"
    return {
        "alert": alert,
        "expr": f"\nand {ON_SERVICE} ".join(conditions),
        "for": _duration(hold),
        "labels": {"severity": severity},
        "annotations": {
            "summary": f"{{{{ $labels.{q.JOB} }}}} on {{{{ $labels.{q.MODEL} }}}}: {summary}",
            "description": description,
            "runbook_url": f"{limits.runbook}#{alert.lower()}",
        },
    }


def _floor(limits: Thresholds, *matchers: str) -> str:
    return f"{_per_service(CALLS, *matchers)} >= {limits.min_calls}"


def _pattern_alert(pattern: str, limits: Thresholds) -> Rule:
    symptom = PATTERN_SYMPTOMS[pattern]
    return _alert(
        pattern.title().replace("_", ""),
        [f"{_per_service(PATTERN_SHARE, one_of(q.PATTERN, pattern))} >= {limits.pattern_share}"],
        limits.hold,
        limits,
        f"sessions {symptom}",
        f"{PERCENT} of judged calls are in sessions that {symptom}.{LEADING_CAUSE}",
    )


def _regression_alert(limits: Thresholds) -> Rule:
    shortfall = total(f"{WARM_BASELINE} * {WARM_INPUT} - {WARM_READ}", *SERVICE)
    compared = total(f"{WARM_INPUT} and {WARM_BASELINE}", *SERVICE)
    return _alert(
        "HitRatioRegression",
        [
            f"{shortfall}\n/ {compared} >= {limits.hit_ratio_drop}",
            f"{WARM_CALLS} >= {limits.min_calls}",
        ],
        limits.long_hold,
        limits,
        "the hit ratio has fallen",
        f"{PERCENT} of input has gone from cached to uncached, compared with the"
        f" {_duration(limits.baseline)} before.{LEADING_CAUSE}",
    )


def _creep_alert(limits: Thresholds) -> Rule:
    late = _late_turns(limits)
    hit_ratio = share(_per_service(INPUT_TOKENS, late, q.READ), _per_service(INPUT_TOKENS, late))
    return _alert(
        "TTFTCreep",
        [
            f"{LATE_MEDIAN} / {EARLY_MEDIAN} >= {limits.creep_factor}",
            f"{LATE_MEDIAN} - {EARLY_MEDIAN} >= {limits.creep_seconds}",
            f"{hit_ratio} < {limits.creep_hit_ratio}",
        ],
        limits.hold,
        limits,
        "sessions slow down as they grow",
        'Late turns wait {{ $value | printf "%.1f" }} times as long for the first token as early'
        f" ones, and read little from the cache.{LEADING_CAUSE}",
    )


def _missed_tokens_alert(limits: Thresholds) -> Rule:
    return _alert(
        "MissedTokens",
        [
            f"{_per_service(MISSED_TOKENS)}\n"
            f"/ ({_per_service(INPUT_TOKENS)} > 0) >= {limits.missed_share}",
            f"{_per_service(CALLS, one_of(q.OUTCOME, 'miss'))} >= {limits.min_misses}",
            _floor(limits, q.REPORTED),
        ],
        limits.long_hold,
        limits,
        "reusable tokens are not being read from the cache",
        f"{PERCENT} of input could have been read from the cache and was not.{LEADING_CAUSE}",
    )


def _unread_writes_alert(limits: Thresholds) -> Rule:
    written = _per_service(INPUT_TOKENS, q.WRITTEN)
    return _alert(
        "WritesNeverRead",
        [
            f"{or_zero(_per_service(INPUT_TOKENS, q.READ), written)}\n"
            f"/ ({written} >= {limits.min_written_tokens}) < {limits.reads_per_write}",
            _floor(limits, q.REPORTED),
        ],
        limits.long_hold,
        limits,
        "cache writes are paid for and not read",
        f"Cache reads come to {PERCENT} of cache writes.{LEADING_CAUSE}",
    )


def _unreported_alert(limits: Thresholds) -> Rule:
    return _alert(
        "UsageUnreported",
        [f"{_per_service(CALLS, q.UNREPORTED)}\n/ ({_floor(limits)}) >= {limits.unreported_share}"],
        limits.hold,
        limits,
        "replies carry no cache counts",
        f"{PERCENT} of calls have no cache counts, so no other alert can see them.",
        severity="info",
    )
