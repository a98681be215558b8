"""Every threshold of the rules. After a change, run `python -m grafana.generate`."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Thresholds:
    # Where alerts link to. Make it the address of the page in your copy of this repository.
    runbook: str = "docs/alerts.md"

    # The traffic that each rule looks at. Keep it above four export intervals.
    window: timedelta = timedelta(minutes=15)
    # How long a condition must last.
    hold: timedelta = timedelta(minutes=5)
    # The same, for conditions that a restart or a burst of new sessions can meet. It is longer
    # than the window, so that a single event has left the window before the alert is due.
    long_hold: timedelta = timedelta(minutes=20)
    # How far back a service's own past reaches.
    baseline: timedelta = timedelta(hours=6)

    # The traffic floor: calls in the window, of the kind that the rule judges.
    min_calls: int = 20

    # The share of judged calls in a broken pattern.
    pattern_share: float = 0.25
    # The fall in hit ratio from the baseline.
    hit_ratio_drop: float = 0.15
    # Missed tokens as a share of input, and the fewest misses that count as a habit.
    missed_share: float = 0.2
    min_misses: int = 5
    # Tokens read for each token written, and the fewest written tokens worth an alert.
    reads_per_write: float = 0.1
    min_written_tokens: int = 50_000
    # The share of calls without cache counts.
    unreported_share: float = 0.25

    # A service is scattered when this share of its continuing calls lack their earlier turn.
    scattered_share: float = 0.25
    # Its pattern is flat_zero or steady_decline when this share of those calls miss,
    stuck_share: float = 0.65
    # or else sawtooth when this share miss, or this share miss and read under half of their input.
    # Recorded coding agents that are healthy reach 10% and 6%.
    miss_share: float = 0.25
    drop_share: float = 0.15

    # Turns before the first number are early, and turns from the second on are late.
    # Both are powers of two, as the turn buckets are.
    early_before_turn: int = 4
    late_from_turn: int = 8
    min_early_calls: int = 3
    # The late median TTFT must pass the early one by this factor, and by this many seconds,
    creep_factor: float = 1.5
    creep_seconds: float = 0.2
    # while the hit ratio of late turns is under this.
    creep_hit_ratio: float = 0.5
