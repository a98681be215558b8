"""`session()`: a name for the calls inside it, and how their task ended."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from otel_prefixcache.model.turn import TaskResult

current: ContextVar["Session | None"] = ContextVar("prefixcache_session", default=None)
# Set while instrumented.
on_task_end: Callable[["Session", TaskResult], None] | None = None


class Session:
    """Use it in a `with` block. Tasks started inside inherit it; a new thread needs its own."""

    def __init__(self, session_id: object) -> None:
        self.id = str(session_id)
        self.result: TaskResult | None = None
        self._outer: list[Session | None] = []

    def __enter__(self) -> Self:
        self._outer.append(current.get())
        current.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        # Not `reset`, which raises if a generator is closed in another context.
        outer = self._outer.pop()
        if current.get() is self:
            current.set(outer)

    def succeeded(self) -> None:
        """Record that the task succeeded. Only the first result counts."""
        self._end("succeeded")

    def failed(self) -> None:
        """Record that the task failed. Only the first result counts."""
        self._end("failed")

    def _end(self, result: TaskResult) -> None:
        if self.result is None:
            self.result = result
            if on_task_end:
                on_task_end(self, result)


def session(session_id: object) -> Session:
    """Name the model calls made inside a `with` block."""
    return Session(session_id)
