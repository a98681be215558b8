"""Keeps each session name's spend until its task ends, and then counts it in the metrics."""

import threading
from typing import Final

from otel_prefixcache.engine.pricing.tasks import TaskCost
from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.named_sessions import Session
from otel_prefixcache.telemetry.metrics import Metrics

_ACCOUNT_BYTES: Final = 600


class _Account:
    """What has been spent under one name since its task last ended."""

    def __init__(self, ledger: "TaskLedger") -> None:
        self.ledger = ledger
        self.cost = TaskCost()


class TaskLedger:
    """A task may span several `session()` blocks of one name, as in a handler for each turn.

    Each block holds on to its account, so only a name with no block left can be forgotten.
    """

    def __init__(self, metrics: Metrics, memory: int) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        self._accounts: BoundedMap[str, _Account] = BoundedMap(memory)

    def add_turn(self, name: str, turn: Turn, session: Session | None) -> None:
        if session and session.result and isinstance(session.account, TaskCost):
            # The task has been counted. Calls made in its block afterwards still belong to it.
            if turn.cost and session.account.usd is not None:
                self._metrics.add_task(session.account.model, session.result, turn.cost.usd, 0)
            return
        with self._lock:
            self._account(name, session).cost.add(turn)

    def end(self, task: Task, session: Session) -> None:
        with self._lock:
            account = self._account(task.conversation_id, session)
            cost, account.cost = account.cost, TaskCost()
            session.account = cost
        self._metrics.add_task(cost.model, task.result, cost.usd, 1)

    def _account(self, name: str, session: Session | None) -> _Account:
        held = session.account if session else None
        # One from another ledger is a parent process's, or an earlier instrument()'s.
        if not (isinstance(held, _Account) and held.ledger is self):
            held = self._accounts.get(name) or _Account(self)
        self._accounts.put(name, held, _ACCOUNT_BYTES + len(name))
        if session:
            session.account = held
        return held
