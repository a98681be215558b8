"""`session()`: a name for the calls inside it, and how their task ended."""

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Final, Self

from otel_prefixcache.model.turn import TaskResult

# Set while instrumented.
on_task_end: Callable[["Session", TaskResult], None] | None = None


class _Block:
    """One entry into a session. Several tasks and threads may be inside the same session."""

    token: "Token[tuple[_Block, ...]]"

    def __init__(self, session: "Session") -> None:
        self.session = session
        self.abandoned = False  # left from another context, which cannot reach the one it is in


_blocks: Final[ContextVar[tuple[_Block, ...]]] = ContextVar("prefixcache_session", default=())


def current() -> "Session | None":
    for block in reversed(_blocks.get()):
        if not block.abandoned:
            return block.session
    return None


class Session:
    """Use it in a `with` block. Tasks started inside inherit it; a new thread needs its own."""

    def __init__(self, session_id: object) -> None:
        self.id = str(session_id)
        self.result: TaskResult | None = None
        self.account: object = None  # where telemetry keeps the task's spend
        self._open: dict[_Block, None] = {}

    def __enter__(self) -> Self:
        block = _Block(self)
        self._open[block] = None
        block.token = _blocks.set((*(b for b in _blocks.get() if not b.abandoned), block))
        return self

    def __exit__(self, *exc_info: object) -> None:
        # Generators leave their blocks in any order, and the event loop or the garbage collector
        # may close one from a context that is not the one it ran in.
        blocks = _blocks.get()
        own = [block for block in blocks if block.session is self and not block.abandoned]
        if not own and len(self._open) != 1:
            return  # nothing shows which of its blocks this is
        block = (own or list(self._open))[-1]
        self._open.pop(block, None)
        try:
            _blocks.reset(block.token)
        except (ValueError, RuntimeError):
            block.abandoned = True
        else:
            _blocks.set(tuple(each for each in blocks if each is not block))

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
