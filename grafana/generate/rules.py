"""The recording rules and alerts. They aggregate the instrumentation's verdicts."""

from datetime import timedelta
from typing import Any

from grafana.generate import promql as q
from grafana.generate.promql import grouped, one_of, or_zero, select, share, total
from grafana.generate.rule_parts import (
    ON_SERVICE,
    SERVICE,
    Rule,
    duration,
    in_window,
    per_service,
    record,
    turns_before,
    turns_from,
    with_pattern,
)
from grafana.generate.scattered import ESTIMATE, SCATTERED, estimate_rules
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names

CALLS = "prefixcache:calls:window"
INPUT_TOKENS = "prefixcache:input_tokens:window"
MISSED_TOKENS = "prefixcache:missed_tokens:window"
PATTERN_SHARE = "prefixcache:pattern_share:window"
WARM_CALLS = "prefixcache:warm_calls:window"
WARM_INPUT = "prefixcache:warm_input_tokens:window"
WARM_READ = "prefixcache:warm_read_tokens:window"
WARM_BASELINE = "prefixcache:warm_hit_ratio:baseline"
VERSION_INPUT = "prefixcache:version_warm_input_tokens:window"
VERSION_SHORTFALL = "prefixcache:version_shortfall_tokens:window"
EARLY_TTFT = "prefixcache:early_ttft_seconds_bucket:window"
LATE_TTFT = "prefixcache:late_ttft_seconds_bucket:window"
EARLY_MEDIAN = "prefixcache:early_ttft_seconds:median"
LATE_MEDIAN = "prefixcache:late_ttft_seconds:median"

LIVE = f'{q.BATCH}=""'  # batch results are read long after the calls were made

PATTERN_SYMPTOMS = {
    "flat_zero": "read almost nothing from the cache",
    "sawtooth": "keep losing the cache and regaining it",
    "steady_decline": "read the same few tokens while the prompt grows",
}

PERCENT = "{{ $value | humanizePercentage }}"


def _look_up(query: str, name: str) -> str:
    """A template's query of the alert's own service, with the rule `name` at the query's `{}`.

    It runs when the alert is sent. As a label, a change in the answer would restart the alert.
    """
    selector = select(name, f"{q.JOB}=%q", f"{q.MODEL}=%q")
    return f'printf "{query.format(selector)}" $labels.{q.JOB} $labels.{q.MODEL} | query'


def _largest(name: str, label: str, heading: str) -> str:
    """A sentence that names the label of the rule's largest series, if it has one."""
    return (
        f"{{{{ with {_look_up('topk(1, {} > 0)', name)} }}}}"
        f'{{{{ with . | first | label "{label}" }}}} {heading}: {{{{ . }}}}.{{{{ end }}}}'
        "{{ end }}"
    )


LEADING_CAUSE = _largest(MISSED_TOKENS, q.CAUSE, "Leading cause")
WORST_VERSION = _largest(VERSION_SHORTFALL, q.VERSION, "Version")


def rule_file(limits: Thresholds) -> dict[str, Any]:
    # One group, because its rules run in order and each reads those before it.
    rules = [
        *_traffic(limits),
        *estimate_rules(limits),
        *_verdict(limits),
        *_baseline(limits),
        *_versions(limits),
        *_ttft(limits),
        *(_pattern_alert(pattern, limits) for pattern in PATTERN_SYMPTOMS),
        _regression_alert(limits),
        _creep_alert(limits),
        _missed_tokens_alert(limits),
        _unread_writes_alert(limits),
        _unreported_alert(limits),
    ]
    return {"groups": [{"name": "prefixcache", "rules": rules}]}


def _traffic(limits: Thresholds) -> list[Rule]:
    calls = q.series(names.TURNS, LIVE, q.ANSWERED)
    tokens = q.series(names.TOKENS, LIVE, q.ANSWERED, q.REPORTED, q.INPUT)
    return [
        record(CALLS, in_window(limits, calls, q.OUTCOME, q.PATTERN)),
        record(INPUT_TOKENS, in_window(limits, tokens, q.OUTCOME, q.TOKEN_TYPE, q.TURN_BUCKET)),
        record(MISSED_TOKENS, in_window(limits, q.series(names.MISSED_TOKENS), q.CAUSE)),
    ]


def _verdict(limits: Thresholds) -> list[Rule]:
    judged = select(CALLS, q.REPORTED, q.JUDGED)
    broken = select(PATTERN_SHARE, one_of(q.PATTERN, *PATTERN_SYMPTOMS))
    return [
        record(
            PATTERN_SHARE,
            f"{total(judged, *SERVICE, q.PATTERN)}\n"
            f"/ {ON_SERVICE} group_left ()\n"
            f"({total(judged, *SERVICE)} >= {limits.min_calls})",
        ),
        # A scattered service's estimate. For any other, the commonest broken pattern, when the
        # broken ones together pass the threshold.
        record(
            q.VERDICT,
            f"group by ({', '.join(SERVICE)}, {q.PATTERN}) "
            + grouped(
                f"{ESTIMATE}\nor {ON_SERVICE}\n"
                f"topk by ({', '.join(SERVICE)}) (1, {broken})\n"
                f"and {ON_SERVICE} {total(broken, *SERVICE)} >= {limits.pattern_share}\n"
                f"or {ON_SERVICE}\n"
                f"{with_pattern(per_service(PATTERN_SHARE), 'healthy')}"
            ),
        ),
    ]


def _baseline(limits: Thresholds) -> list[Rule]:
    """The hit ratio of each turn bucket, so that a shift towards early turns is no regression."""
    warm_input = total(select(INPUT_TOKENS, q.WARM), *SERVICE, q.TURN_BUCKET)
    warm_read = total(select(INPUT_TOKENS, q.WARM, q.READ), *SERVICE, q.TURN_BUCKET)
    past = f"[{duration(limits.baseline)}] offset {duration(limits.window)}"
    return [
        record(WARM_CALLS, per_service(CALLS, q.WARM)),
        record(WARM_INPUT, warm_input),
        record(WARM_READ, f"{warm_read}\nor 0 * {WARM_INPUT}"),
        record(
            WARM_BASELINE,
            f"sum_over_time({WARM_READ}{past})\n"
            f"/ (sum_over_time({WARM_INPUT}{past}) > 0)\n"
            f"and {ON_SERVICE} max_over_time({WARM_CALLS}{past}) >= {limits.min_calls}",
        ),
    ]


def _versions(limits: Thresholds) -> list[Rule]:
    """How many more tokens each version would have read at the service's baseline."""
    tokens = q.series(names.TOKENS, LIVE, q.WARM, q.INPUT)
    labels = (*SERVICE, q.VERSION, q.TURN_BUCKET)
    whole = total(VERSION_INPUT, *labels)
    read = or_zero(total(select(VERSION_INPUT, q.READ), *labels), whole)
    expected = f"{whole}\n* ignoring ({q.VERSION}) group_left () {WARM_BASELINE}"
    return [
        record(VERSION_INPUT, in_window(limits, tokens, q.VERSION, q.TURN_BUCKET, q.TOKEN_TYPE)),
        record(VERSION_SHORTFALL, total(f"{expected}\n- {read}", *SERVICE, q.VERSION)),
    ]


def _ttft(limits: Thresholds) -> list[Rule]:
    """Medians, which a few slow calls do not move."""

    def buckets_of(turns: str) -> str:
        buckets = q.series(names.TTFT_SECONDS, turns)
        return total(f"increase({buckets}[{duration(limits.window)}])", *SERVICE, "le")

    def median(buckets: str, calls: str, floor: int) -> str:
        return f"histogram_quantile(0.5, {buckets})\nand {ON_SERVICE} {calls} >= {floor}"

    early_calls, late_calls = (select(name, 'le="+Inf"') for name in (EARLY_TTFT, LATE_TTFT))
    past = f"[{duration(limits.baseline)}]"
    now = median(EARLY_TTFT, early_calls, limits.min_early_calls)
    # The early turns of a long session have left the window by the time that it is slow.
    before = median(
        f"sum_over_time({EARLY_TTFT}{past})",
        f"max_over_time({early_calls}{past})",
        limits.min_early_calls,
    )
    return [
        record(EARLY_TTFT, buckets_of(turns_before(limits.early_before_turn))),
        record(LATE_TTFT, buckets_of(turns_from(limits.late_from_turn))),
        record(EARLY_MEDIAN, f"{now}\nor {before}"),
        record(LATE_MEDIAN, median(LATE_TTFT, late_calls, limits.min_calls)),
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
        "for": duration(hold),
        "labels": {"severity": severity},
        "annotations": {
            "summary": f"{{{{ $labels.{q.JOB} }}}} on {{{{ $labels.{q.MODEL} }}}}: {summary}",
            "description": description,
            "runbook_url": f"{limits.runbook}#{alert.lower()}",
        },
    }


def _floor(limits: Thresholds, *matchers: str) -> str:
    return f"{per_service(CALLS, *matchers)} >= {limits.min_calls}"


def _pattern_alert(pattern: str, limits: Thresholds) -> Rule:
    symptom, named = PATTERN_SYMPTOMS[pattern], one_of(q.PATTERN, pattern)
    estimate = select(ESTIMATE, named)
    if pattern == "sawtooth":
        # One deploy, or the start or end of another pattern, also leaves some misses in a window.
        estimate += f" and {estimate} offset {duration(limits.window)}"
    return _alert(
        pattern.title().replace("_", ""),
        [
            f"{per_service(PATTERN_SHARE, named)} >= {limits.pattern_share}\n"
            f"unless {SCATTERED}\n"
            f"or {total(estimate, *SERVICE)}"
        ],
        limits.hold,
        limits,
        f"sessions {symptom}",
        f"{{{{ if {_look_up('{}', SCATTERED)} }}}}"
        f"{PERCENT} of continuing calls miss, as in sessions that {symptom}."
        " This is an estimate, since no process sees whole sessions."
        "{{ else }}"
        f"{PERCENT} of judged calls are in sessions that {symptom}."
        f"{{{{ end }}}}{LEADING_CAUSE}",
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
        f" {duration(limits.baseline)} before.{WORST_VERSION}{LEADING_CAUSE}",
    )


def _creep_alert(limits: Thresholds) -> Rule:
    late = turns_from(limits.late_from_turn)
    hit_ratio = share(per_service(INPUT_TOKENS, late, q.READ), per_service(INPUT_TOKENS, late))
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
            f"{per_service(MISSED_TOKENS)}\n"
            f"/ ({per_service(INPUT_TOKENS)} > 0) >= {limits.missed_share}",
            f"{per_service(CALLS, one_of(q.OUTCOME, 'miss'))} >= {limits.min_misses}",
            _floor(limits, q.REPORTED),
        ],
        limits.long_hold,
        limits,
        "reusable tokens are not being read from the cache",
        f"{PERCENT} of input could have been read from the cache and was not.{LEADING_CAUSE}",
    )


def _unread_writes_alert(limits: Thresholds) -> Rule:
    written = per_service(INPUT_TOKENS, q.WRITTEN)
    return _alert(
        "WritesNeverRead",
        [
            f"{or_zero(per_service(INPUT_TOKENS, q.READ), written)}\n"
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
        [f"{per_service(CALLS, q.UNREPORTED)}\n/ ({_floor(limits)}) >= {limits.unreported_share}"],
        limits.hold,
        limits,
        "replies carry no cache counts",
        f"{PERCENT} of calls have no cache counts, so no other alert can see them.",
        severity="info",
    )
