"""The pattern of a scattered service: one whose sessions no process sees whole.

One call cannot show a curve, but a service's calls can. If most of them miss, reading is stuck:
at nothing (flat_zero) or at the prompt's head (steady_decline). If some do, it is a sawtooth.
"""

from grafana.generate import promql as q
from grafana.generate.rule_parts import (
    ON_SERVICE,
    Rule,
    in_window,
    per_service,
    record,
    turns_before,
    turns_from,
    with_pattern,
)
from grafana.generate.thresholds import Thresholds
from otel_prefixcache.telemetry import names

CONTINUING = "prefixcache:continuing_calls:window"
SCATTERED = "prefixcache:scattered_calls:window"  # has a series only for a scattered service
MISS_SHARE = "prefixcache:scattered_miss_share:window"
ESTIMATE = "prefixcache:estimated_pattern:window"  # MISS_SHARE, with the pattern as a label

MISSED = f'{q.REACH}!="all"'
DROPPED = q.one_of(q.REACH, "head", "none")
READ_NOTHING = q.one_of(q.REACH, "none")


def estimate_rules(limits: Thresholds) -> list[Rule]:
    def calls(*matchers: str) -> str:
        """Early histories are so short that a lost one can pass for a hit, so they are left out."""
        return per_service(CONTINUING, turns_from(limits.early_before_turn), *matchers)

    def unread_share(*matchers: str) -> str:
        misses = per_service(CONTINUING, MISSED, *matchers)
        return q.share(per_service(CONTINUING, READ_NOTHING, *matchers), misses)

    unseen = calls(f'{q.BASIS}!="turn"')
    stuck = f"{MISS_SHARE} >= {limits.stuck_share}"
    # Any head is under a tenth of a long enough prompt, so first turns decide where there are any.
    unread = q.grouped(f"{unread_share(turns_before(limits.late_from_turn))}\nor {unread_share()}")
    dropping = (
        f"({MISS_SHARE} >= {limits.miss_share}\n"
        f"  or {MISS_SHARE} and {calls(DROPPED)} / {SCATTERED} >= {limits.drop_share})\n"
        f"and {calls(MISSED)} >= {limits.min_misses}"
    )
    first_that_holds = {
        "flat_zero": f"{stuck} and {unread} > 0.5",
        "steady_decline": stuck,
        "sawtooth": dropping,
        "healthy": MISS_SHARE,
    }
    continuing = q.series(names.CONTINUING_TURNS)
    return [
        record(CONTINUING, in_window(limits, continuing, q.BASIS, q.REACH, q.TURN_BUCKET)),
        record(
            SCATTERED,
            f"{calls()} >= {limits.min_calls}\n"
            f"and {unseen} / {calls()} >= {limits.scattered_share}",
        ),
        record(MISS_SHARE, q.share(calls(MISSED), SCATTERED)),
        record(
            ESTIMATE,
            f"\nor {ON_SERVICE} ".join(
                with_pattern(condition, pattern) for pattern, condition in first_that_holds.items()
            ),
        ),
    ]
