"""Prices calls, and works out what each ended task cost."""

import math
from collections import Counter
from typing import NamedTuple

from otel_prefixcache.engine.pricing.prices import PriceBook, Rates
from otel_prefixcache.logs.recording import Call, grouped, known_sum
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Task
from otel_prefixcache.settings import Settings


class TaskSpend(NamedTuple):
    model: str | None  # the one that took most of its input
    succeeded: int
    failed: int
    usd: float | None  # None unless every billed call has a price


def price(calls: list[Call], settings: Settings) -> PriceBook:
    """Fill in missing costs. A recorded cost stands: its process may have had its own prices."""
    book = PriceBook(settings.prices)
    if any(call.reply.usage for call in calls):
        book.load()
    for call in calls:
        if (usage := call.reply.usage) and call.saved_usd is None:
            names = book.names(call.model, call.reply.model)
            costs = (book.cost(model, usage, call.missed, call.batch) for model in names)
            cost = next(filter(None, costs), None)
            if cost and (call.usd is None or math.isclose(call.usd, cost.usd, rel_tol=0.01)):
                call.set_cost(cost)
    return book


def rates_of(call: Call, book: PriceBook) -> Rates | None:
    usage = call.reply.usage or Usage(0)
    names = book.names(call.model, call.reply.model)
    rates = (book.rates(model, usage.input, call.batch, usage.tier) for model in names)
    return next(filter(None, rates), None)


def task_spend(calls: list[Call], tasks: list[Task]) -> list[TaskSpend]:
    """One entry for each name, since a name that is used again shares its calls."""
    billed = grouped((call for call in calls if call.reply.usage), lambda c: c.conversation_id)
    spends = []
    for name, endings in grouped(tasks, lambda task: task.conversation_id).items():
        own = billed.get(name, [])
        inputs: Counter[str | None] = Counter()
        for call in own:
            inputs[call.model] += call.reply.usage.input if call.reply.usage else 0
        succeeded = sum(task.result == "succeeded" for task in endings)
        priced = all(call.usd is not None for call in own)
        spends.append(
            TaskSpend(
                max(inputs, key=inputs.__getitem__, default=None),
                succeeded,
                len(endings) - succeeded,
                (known_sum(call.usd for call in own) or 0.0) if priced else None,
            )
        )
    return spends
