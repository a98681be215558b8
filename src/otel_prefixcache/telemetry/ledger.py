"""Counts money in the metrics, including calls that ended before the prices had loaded."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Final
from weakref import WeakKeyDictionary

from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.model.turn import TaskResult, Turn
from otel_prefixcache.named_sessions import Session
from otel_prefixcache.telemetry.errors import InternalErrors
from otel_prefixcache.telemetry.metrics import MAX_MODELS, Metrics

_MOST_WAITING: Final = 10_000


class _TaskSpend:
    def __init__(self) -> None:
        self.input_by_model: Counter[str | None] = Counter()
        self.usd: float | None = None
        self.ended_as: tuple[str | None, TaskResult] | None = None


class Ledger:
    def __init__(self, prices: PriceBook, metrics: Metrics, errors: InternalErrors) -> None:
        self._prices = prices
        self._metrics = metrics
        self._errors = errors
        self._lock = threading.Lock()
        self._waiting: deque[Callable[[], None]] = deque()
        self._tasks: WeakKeyDictionary[Session, _TaskSpend] = WeakKeyDictionary()
        self._loader: threading.Thread | None = None

    def add_turn(self, turn: Turn, session: Session | None) -> None:
        if turn.reply.usage:
            if self._prices.loaded and not self._waiting:
                self._count_turn(turn, session)
            else:
                self._wait_for_prices(partial(self._count_turn, turn, session))

    def add_task(self, session: Session, result: TaskResult) -> None:
        self._wait_for_prices(partial(self._count_task, session, result))

    def settle(self) -> None:
        """Count what has been waiting, loading the prices first if need be."""
        if not self._waiting:
            return
        try:
            self._prices.load()
            with self._lock:
                while self._waiting:
                    try:
                        self._waiting[0]()
                    finally:
                        self._waiting.popleft()
        except Exception as error:
            self._errors.internal("prices", error)

    def join_loader(self) -> None:
        """A child forked in the middle of an import would inherit its locks, held for ever."""
        if self._loader:
            self._loader.join(timeout=10)

    def _wait_for_prices(self, count: Callable[[], None]) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(count)
        else:
            self._metrics.add_error("unpriced")
        if self._prices.loaded:
            self.settle()
        elif self._loader is None:
            self._loader = threading.Thread(target=self.settle, name="prefixcache-prices")
            self._loader.daemon = True
            try:
                self._loader.start()
            except RuntimeError:
                self._loader = None  # Python is exiting; the last collection settles it

    def _count_turn(self, turn: Turn, session: Session | None) -> None:
        cost = turn.cost or self._prices.price(turn)
        if cost:
            self._metrics.add_cost(turn, cost)
        if session and turn.reply.usage:
            task = self._task(session)
            if len(task.input_by_model) < MAX_MODELS or turn.model in task.input_by_model:
                task.input_by_model[turn.model] += turn.reply.usage.input
            if cost and task.ended_as:
                self._metrics.add_task(*task.ended_as, cost.usd, tasks=0)
            elif cost:
                task.usd = (task.usd or 0) + cost.usd

    def _count_task(self, session: Session, result: TaskResult) -> None:
        task = self._task(session)
        leading = task.input_by_model.most_common(1)
        task.ended_as = leading[0][0] if leading else None, result
        self._metrics.add_task(*task.ended_as, task.usd, tasks=1)

    def _task(self, session: Session) -> _TaskSpend:
        return self._tasks.get(session) or self._tasks.setdefault(session, _TaskSpend())
