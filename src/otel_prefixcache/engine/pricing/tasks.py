"""What a task cost. The metrics and the report both count by this rule."""

from collections import Counter
from typing import Final

from otel_prefixcache.model.turn import Turn

_MOST_MODELS: Final = 50


class TaskCost:
    """The billed calls made under one session name."""

    def __init__(self) -> None:
        self.usd: float | None = 0.0  # None once a billed call has no price: unknown is not zero
        self._input_by_model: Counter[str | None] = Counter()

    def add(self, turn: Turn) -> None:
        if turn.reply.usage is None:
            self.usd = self.usd if turn.error else None  # it was billed, but not counted
            return
        if len(self._input_by_model) < _MOST_MODELS or turn.model in self._input_by_model:
            self._input_by_model[turn.model] += turn.reply.usage.input
        self.usd = self.usd + turn.cost.usd if turn.cost and self.usd is not None else None

    @property
    def model(self) -> str | None:
        """The task counts under the model that took most of its input."""
        return max(self._input_by_model, key=self._input_by_model.__getitem__, default=None)
