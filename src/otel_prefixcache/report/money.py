"""Prices the calls that lack a cost, and works out what each ended task cost."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from otel_prefixcache.engine.pricing.prices import Price, PriceBook
from otel_prefixcache.engine.pricing.tasks import TaskCost
from otel_prefixcache.logs.recording import grouped
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Remedy, Task, Turn

_SAME_PRICE = 0.01  # a recorded cost this close to ours was worked out from the same prices


class TaskSpend(NamedTuple):
    model: str | None
    succeeded: int
    failed: int
    usd: float | None


def price(calls: list[Turn], own_prices: Mapping[str, Price]) -> PriceBook:
    """Fill in costs, in place. One that was recorded at other prices stands."""
    book = PriceBook(own_prices, now=time.time())
    for index, call in enumerate(calls):
        cost, recorded = book.price(call), call.cost
        if cost and (not recorded or math.isclose(recorded.usd, cost.usd, rel_tol=_SAME_PRICE)):
            remedies = tuple(_priced(remedy, call, book) for remedy in call.remedies)
            calls[index] = replace(call, cost=cost, remedies=remedies)
    return book


def _priced(remedy: Remedy, call: Turn, book: PriceBook) -> Remedy:
    reply = Reply(model=remedy.model or call.reply.model, usage=remedy.usage)
    cost = book.price(replace(call, model=remedy.model or call.model, reply=reply))
    return replace(remedy, usd=cost.usd) if cost else remedy


def per_thousand(usd: float | None, calls: int) -> float | None:
    return 1000 * usd / calls if usd is not None and calls else None


def task_spend(calls: list[Turn], tasks: list[Task]) -> list[TaskSpend]:
    """One entry for each name, since a name that is used again shares its calls."""
    endings = grouped(tasks, lambda task: task.conversation_id)
    costs: dict[str | None, TaskCost] = {name: TaskCost() for name in endings}
    for call in calls:
        if call.conversation_id in costs:
            costs[call.conversation_id].add(call)
    spends = []
    for name, own in endings.items():
        succeeded = sum(task.result == "succeeded" for task in own)
        spends.append(
            TaskSpend(costs[name].model, succeeded, len(own) - succeeded, costs[name].usd)
        )
    return spends
