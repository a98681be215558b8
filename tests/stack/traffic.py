"""Made-up traffic as the series that Prometheus would hold, for promtool."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from grafana.generate import promql as q
from otel_prefixcache.telemetry import names

SERVICE = {q.JOB: "agent", q.MODEL: "some-model"}
INPUT = 20_000


@dataclass(frozen=True)
class Call:
    """By default, a late turn of a healthy session. Every call has INPUT tokens of input."""

    outcome: str = "hit"
    pattern: str = "healthy"
    turn: int = 8
    read: int = 19_000
    written: int = 1_000
    missed: int = 0
    cause: str = "system_changed"
    ttft: float = 0.4
    batch: bool = False
    basis: str = "turn"
    version: str = ""

    @property
    def reach(self):
        if self.outcome == "hit":
            return "all"
        return "most" if self.read >= INPUT / 2 else "head" if self.read >= INPUT / 10 else "none"

    def counts(self):
        """(metric, labels, amount) for each series that the call adds to."""
        outcome = {q.OUTCOME: self.outcome}
        batch = {q.BATCH: "true"} if self.batch else {}
        turn = {q.TURN_BUCKET: max(b for b in names.TURN_BUCKETS if int(b) <= self.turn)}
        yield names.TURNS, outcome | batch | {q.PATTERN: self.pattern}, 1
        if self.turn > 1 and self.outcome in ("hit", "miss") and not self.batch:
            yield names.CONTINUING_TURNS, turn | {q.BASIS: self.basis, q.REACH: self.reach}, 1
        tokens = {
            "cache_read": self.read,
            "cache_creation": self.written,
            "uncached": INPUT - self.read - self.written,
            "output": 5_000,
        }
        for kind, amount in tokens.items():
            if amount:
                yield names.TOKENS, outcome | batch | turn | {q.TOKEN_TYPE: kind}, amount
        if self.missed:
            yield names.MISSED_TOKENS, {q.CAUSE: self.cause}, self.missed
        if not self.batch:
            for bound in (*names.SECONDS_BUCKETS, "+Inf"):
                labels = outcome | turn | {"le": str(bound)}
                yield names.TTFT_SECONDS, labels, int(self.ttft <= float(bound))


def selector(name, labels):
    return q.select(name, *(f'{label}="{value}"' for label, value in labels.items()))


def process(minutes, start=0, instance="one"):
    """The samples of a process that makes `minutes[n]` in its nth minute, then exits.

    It exports on the half minute, so that no sample lies on the edge of a window, where
    Prometheus 2 and 3 differ. A series starts with a zero, as under zero ingestion.
    """
    samples, totals = defaultdict(dict), Counter()
    for minute, calls in enumerate(minutes, start + 1):
        for call, times in Counter(calls).items():
            for metric, labels, amount in call.counts():
                resource = {"instance": instance} | (
                    {q.VERSION: call.version} if call.version else {}
                )
                name = selector(q.series(metric), SERVICE | resource | labels)
                if name not in totals:
                    samples[name][minute - 1] = 0
                totals[name] += amount * times
        for name, value in totals.items():
            samples[name][minute] = value
    return samples


def input_series(*processes):
    """promtool's input. Minute n's calls show in the sample at n + 1.5 minutes."""
    merged = defaultdict(dict)
    for samples in processes:
        for name, values in samples.items():
            merged[name] |= values
    return [
        {
            "series": name,
            "values": " ".join(f"_ {values.get(minute, '_')}" for minute in range(max(values) + 1)),
        }
        for name, values in merged.items()
    ]


LATE = Call()
EARLY = Call(pattern="undetermined", turn=2, read=15_000, written=5_000)
FIRST = Call(outcome="cold", pattern="undetermined", turn=1, read=0, written=20_000)
MISS = Call(outcome="miss", read=0, written=20_000, missed=19_000)
OPENING = [FIRST, EARLY]
HEALTHY = OPENING + [LATE] * 8
