"""Counters are plain numbers that the SDK observes; only the two histograms call into it."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, Final, NamedTuple
from weakref import ref

from opentelemetry.context import Context
from opentelemetry.metrics import (
    CallbackOptions,
    Histogram,
    MeterProvider,
    Observation,
    get_meter_provider,
)

from otel_prefixcache import __version__
from otel_prefixcache.model.turn import TaskResult, Turn
from otel_prefixcache.telemetry import names as n

MAX_MODELS: Final = 50
MAX_FAILING_MODELS: Final = 20  # those that no provider has answered for, such as typing errors
MAX_ERROR_TYPES: Final = 20
OTHER: Final = "other"

_Labels = tuple[Any, ...]
_TOKEN_TYPES: Final = ("cache_read", "cache_creation", "uncached", "output")
_LAST_BUCKET: Final = len(n.TURN_BUCKETS)


@lru_cache(maxsize=4096)
def _attributes(names: tuple[str, ...], values: _Labels) -> dict[str, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value}


class _BoundedLabel(dict[str | None, str | None]):
    """Maps each value to itself, until there are too many."""

    def __init__(self, most: int) -> None:
        super().__init__({None: None})
        self._most = most

    def __missing__(self, value: str | None) -> str | None:
        return self.setdefault(value, value) if len(self) <= self._most else OTHER


def _forget_in_sdk(instrument: Any) -> None:
    """The SDK leaves a forked child its parent's buckets and start times, with no way to reset."""
    instrument = getattr(instrument, "_real_instrument", instrument)
    consumer = getattr(instrument, "_measurement_consumer", None)
    for storage in getattr(consumer, "_reader_storages", {}).values():
        getattr(storage, "_instrument_view_instrument_matches", {}).pop(instrument, None)


class Metrics:
    """The totals behind one meter provider. Get it from `metrics_for`."""

    def __init__(self, provider: MeterProvider) -> None:
        self._instruments: dict[n.Metric, Any] = {}
        self.reset()
        meter = provider.get_meter(n.SCOPE, __version__)
        for metric in n.METRICS:
            if metric.kind == "counter":
                callbacks = [partial(self._observe, metric)]
                self._instruments[metric] = meter.create_observable_counter(
                    metric.name, callbacks, metric.unit, metric.description
                )
            else:
                self._instruments[metric] = meter.create_histogram(
                    metric.name,
                    metric.unit,
                    metric.description,
                    explicit_bucket_boundaries_advisory=n.SECONDS_BUCKETS,
                )
        self._ttft: Histogram = self._instruments[n.TTFT_SECONDS]
        self._duration: Histogram = self._instruments[n.DURATION_SECONDS]

    def reset(self) -> None:
        """Start from zero, as a forked child must."""
        self._lock = threading.Lock()
        self._models = _BoundedLabel(MAX_MODELS)
        self._failing_models = _BoundedLabel(MAX_FAILING_MODELS)
        self._exception_types = _BoundedLabel(MAX_ERROR_TYPES)
        self._reply_error_types = _BoundedLabel(MAX_ERROR_TYPES)  # any text that a server sends
        # Every call adds to one row: its count, then tokens by type. None is never reported.
        self._calls: dict[_Labels, list[Any]] = defaultdict(lambda: [0, None, None, None, None])
        self._totals: dict[str, dict[_Labels, float]] = defaultdict(lambda: defaultdict(int))
        for instrument in self._instruments.values():
            _forget_in_sdk(instrument)

    def add_turn(self, turn: Turn, context: Context) -> None:
        """`context` holds the call's span, for exemplars."""
        verdict, usage, cost, totals = turn.verdict, turn.reply.usage, turn.cost, self._totals
        outcome = pattern = basis = bucket = None
        if verdict:
            outcome, pattern, basis = verdict.outcome, verdict.pattern, verdict.basis
            bucket = n.TURN_BUCKETS[min(verdict.turn.bit_length(), _LAST_BUCKET) - 1]
        with self._lock:
            known = usage or turn.model in self._models or (turn.reply.id and not turn.error)
            model = (self._models if known else self._failing_models)[turn.model]
            from_reply = turn.error == turn.reply.error
            error = (self._reply_error_types if from_reply else self._exception_types)[turn.error]
            row = self._calls[model, outcome, pattern, basis, bucket, turn.batch, error]
            row[0] += turn.calls
            if usage:
                counts = usage.cache_read, usage.cache_creation, usage.uncached, usage.output
                for column, tokens in enumerate(counts, 1):
                    if tokens is not None:
                        row[column] = (row[column] or 0) + tokens
            if cost:
                totals[n.SPEND.name][model, turn.batch] += cost.usd
                totals[n.UNCACHED_SPEND.name][model, turn.batch] += cost.uncached_usd or 0
            if verdict and verdict.reach and not turn.batch:
                totals[n.CONTINUING_TURNS.name][model, basis, verdict.reach, bucket] += 1
            if verdict and verdict.missed and verdict.miss:
                labels = model, verdict.miss.cause, verdict.miss.layer
                totals[n.MISSES.name][labels] += 1
                totals[n.MISSED_TOKENS.name][labels] += verdict.missed
                if cost and cost.wasted_usd:
                    totals[n.WASTE.name][labels] += cost.wasted_usd
        if turn.ttft is not None:
            labelled = _attributes(n.TTFT_SECONDS.labels, (model, outcome, bucket))
            self._ttft.record(turn.ttft, labelled, context)
        if turn.duration is not None:
            labelled = _attributes(n.DURATION_SECONDS.labels, (model,))
            self._duration.record(turn.duration, labelled, context)

    def add_task(
        self, model: str | None, result: TaskResult, usd: float | None, tasks: int
    ) -> None:
        with self._lock:
            labels = self._models[model], result
            self._totals[n.TASKS.name][labels] += tasks
            if usd is not None:
                self._totals[n.TASK_SPEND.name][labels] += usd

    def add_error(self, stage: str) -> None:
        with self._lock:
            self._totals[n.ERRORS.name][(stage,)] += 1

    def _observe(self, metric: n.Metric, _options: CallbackOptions) -> Iterable[Observation]:
        with self._lock:
            totals = defaultdict(int, self._totals[metric.name])
            calls = dict(self._calls) if metric in (n.TURNS, n.TOKENS) else {}
        for labels, (count, *tokens) in calls.items():
            model, outcome, pattern, basis, bucket, batch, error = labels
            if metric is n.TURNS:
                totals[model, outcome, pattern, basis, batch, error] += count
                continue
            for kind, total in zip(_TOKEN_TYPES, tokens, strict=True):
                if total is not None:
                    totals[model, kind, outcome, bucket, batch] += total
        return [
            Observation(total, _attributes(metric.labels, key)) for key, total in totals.items()
        ]


class _Registration(NamedTuple):
    metrics: Metrics
    is_placeholder: bool
    watch: ref[MeterProvider]  # takes this out when the provider is collected


# By id, since Logfire's provider cannot be hashed.
_by_provider: Final[dict[int, _Registration]] = {}


def is_placeholder(provider: object) -> bool:
    """Whether this is the API's stand-in for a provider that has not been set up."""
    kind = type(provider)
    return "Proxy" in kind.__name__ and kind.__module__.startswith("opentelemetry.")


def metrics_for(provider: MeterProvider | None) -> Metrics:
    """The SDK ignores a second registration of a name, so instrumenting again reuses the first."""
    default = get_meter_provider()
    provider = provider or default
    key = id(provider)
    if key not in _by_provider:
        # Over a copy, since listing the items can start a collection that removes one.
        stand_ins = [k for k, each in _by_provider.copy().items() if each.is_placeholder]
        inherited = provider is default and stand_ins
        found = _by_provider.pop(stand_ins[0]).metrics if inherited else Metrics(provider)
        watch = ref(provider, partial(_by_provider.pop, key))
        _by_provider[key] = _Registration(found, is_placeholder(provider), watch)
    return _by_provider[key].metrics


def reset_all() -> None:
    for each in list(_by_provider.values()):
        each.metrics.reset()
