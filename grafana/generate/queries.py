"""The overview's PromQL, narrowed by its service and model variables."""

from dataclasses import dataclass

from grafana.generate import promql as q
from otel_prefixcache.telemetry import names

CHOSEN_SERVICES = f'{q.JOB}=~"$service"'
CHOSEN_MODELS = f'{q.MODEL}=~"$model"'
SUCCEEDED = q.one_of(q.TASK_RESULT, "succeeded")


def chosen(metric: names.Metric, *matchers: str) -> str:
    models = [CHOSEN_MODELS] if names.REQUEST_MODEL in metric.labels else []
    return q.series(metric, CHOSEN_SERVICES, *models, *matchers)


def verdict_code() -> str:
    """Each service's verdict as its position in VERDICTS, since panels colour by number."""
    codes = (
        f"{code} * {q.select(q.VERDICT, CHOSEN_SERVICES, CHOSEN_MODELS, q.one_of(q.PATTERN, name))}"
        for code, name in enumerate(q.VERDICTS)
    )
    return f"max by ({q.JOB}, {q.MODEL}) " + q.grouped("\nor ".join(codes))


@dataclass(frozen=True)
class Over:
    """Figures over one window, split by some labels."""

    window: str
    labels: tuple[str, ...] = ()

    def by(self, *labels: str) -> "Over":
        return Over(self.window, labels)

    def count(self, metric: names.Metric, *matchers: str) -> str:
        return q.total(q.counted(chosen(metric, *matchers), self.window), *self.labels)

    def quantile(self, rank: float, metric: names.Metric, *matchers: str) -> str:
        buckets = f"rate({chosen(metric, *matchers)}[{self.window}])"
        return f"histogram_quantile({rank}, {q.total(buckets, 'le', *self.labels)}) >= 0"

    def input_tokens(self, kind: str = q.INPUT) -> str:
        return self.count(names.TOKENS, q.REPORTED, kind)

    def hit_ratio(self) -> str:
        return q.share(self.input_tokens(q.READ), self.input_tokens())

    def missed_share(self) -> str:
        return q.share(self.count(names.MISSED_TOKENS), self.input_tokens())

    def estimated_share(self) -> str:
        estimates = self.count(names.TURNS, q.REPORTED, q.one_of(q.BASIS, "request"))
        return q.share(estimates, self.count(names.TURNS, q.ANSWERED, q.REPORTED))

    def pattern_share(self) -> str:
        judged = (names.TURNS, q.REPORTED, q.JUDGED)
        whole = self.by().count(*judged)
        return f"{self.by(q.PATTERN).count(*judged)}\n/ on () group_left () ({whole} > 0)"

    def saving(self) -> str:
        return f"({self.count(names.UNCACHED_SPEND)}\n- {self.count(names.SPEND)})"

    def waste(self) -> str:
        return q.or_zero(self.count(names.WASTE), self.count(names.SPEND))

    def cost_per_success(self) -> str:
        """Tasks with no price are left out: they would pass for free ones."""
        successes = q.grouped(q.counted(chosen(names.TASKS, SUCCEEDED), self.window))
        priced = f"max_over_time({chosen(names.TASK_SPEND)}[{self.window}])"
        counted = q.total(f"{successes}\nand on ({q.JOB}, {q.MODEL}) {priced}", *self.labels)
        return f"{self.count(names.TASK_SPEND)}\n/ ({counted} > 0)"


RANGE = Over("$__range")
STEP = Over("$__rate_interval")


def per_minute(count: str) -> str:
    return f"{count} * 60000 / $__rate_interval_ms"


def per_hour(count: str) -> str:
    return f"{count} * 3600000 / $__rate_interval_ms"
