"""The one thread that talks to the store, and the line of spans that wait for its answers."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any, Final, NamedTuple

from otel_prefixcache.store.server import SILENT, Command, Server, StoreError
from otel_prefixcache.telemetry.errors import InternalErrors

MOST_QUEUED: Final = 1024  # errands, and steps in line
FIRST_PAUSE_SECONDS: Final = 0.5  # after a failure; it doubles with each further one
LONGEST_PAUSE_SECONDS: Final = 15.0
LONGEST_WAIT_SECONDS: Final = 2.0  # of a step in line, or a flush, for a store that is only slow
_SLOW_EXPORT_SECONDS: Final = 10  # as long as the OTLP exporters try
_GLANCE_SECONDS: Final = 0.05  # how often a flush checks whether the store has gone silent
_MOST_AT_ONCE: Final = 64  # errands that share their round trips


# It yields commands and is sent their replies, or yields the seconds for which it would rest.
Task = Generator[list[Command] | float, Any, None]


class Errand:
    def __init__(self, job: Task, on_failure: Callable[[], None]) -> None:
        self.job: Task | None = job  # None once it is over
        self.on_failure = on_failure
        self.replies: list[Any] | None = None
        self.rests_until = 0.0


class _Step(NamedTuple):
    run: Callable[[], None]
    after: Errand | None
    due: float


class Courier:
    """Make it at a process's first call: by then it has forked, and gevent has patched it."""

    def __init__(self, server: Server, errors: InternalErrors) -> None:
        self._server = server
        self._errors = errors
        self._errands: dict[Errand, None] = {}  # in order; each stays here until it is over
        self._line: deque[_Step] = deque()  # and each of these until it has run
        self._serving = threading.Lock()
        self._serving_thread: int | None = None  # the thread that holds that lock
        self._wake = threading.Event()
        self._progress = threading.Condition()
        self._asked_at: float | None = None  # of the round trip that is under way
        self._pause = self._paused_until = 0.0
        self._closed = False

    def start(self) -> None:
        try:
            threading.Thread(target=self._work, name="otel-prefixcache-store", daemon=True).start()
        except RuntimeError:  # Python is exiting, or can start no more threads
            self._closed = True

    def send(self, job: Task, on_failure: Callable[[], None]) -> Errand | None:
        """Never waits. None if the store is not to be tried just now."""
        if self._is_unusable() or len(self._errands) >= MOST_QUEUED:
            on_failure()
            return None
        errand = Errand(job, on_failure)
        self._errands[errand] = None
        self._wake.set()
        return errand

    def in_turn(self, step: Callable[[], None], after: Errand | None = None) -> None:
        """Run a step now if it can be, or else on our thread, after `after` and earlier steps."""
        line = self._line
        if line and (line[0].due < time.monotonic() or self._is_unusable()):
            self._serve(patient=False)  # our thread may be stuck, as in resolving a name
        if not (line or (after and after.job)) or len(line) >= MOST_QUEUED or self._closed:
            step()
            return
        due = time.monotonic() + LONGEST_WAIT_SECONDS
        line.append(_Step(partial(copy_context().run, step), after, due))
        self._wake.set()
        if self._closed:
            self._serve(patient=False)

    def drain(self) -> None:
        """Run every step in line and, unless the store is silent, get their writes out."""
        if self._serving_thread == threading.get_ident():
            return  # a span processor is flushing from inside one of those steps
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        self._await_errands(deadline)
        self._serve(patient=False, seconds=_SLOW_EXPORT_SECONDS)
        self._await_errands(deadline)

    def close(self) -> None:
        self.drain()
        self._closed = True
        self._wake.set()
        self._serve(patient=False)

    def _is_unusable(self) -> bool:
        now, asked_at = time.monotonic(), self._asked_at
        if asked_at is not None and now - asked_at > self._server.timeout:
            # Said here too, since the process may end before our thread gives up.
            self._errors.store_failed(self._server.address, SILENT)
            return True
        return now < self._paused_until or self._closed

    def _await_errands(self, deadline: float) -> None:
        with self._progress:
            for errand in self._errands.copy():
                while errand.job and time.monotonic() < deadline and not self._is_unusable():
                    self._progress.wait(_GLANCE_SECONDS)

    def _serve(self, *, patient: bool, seconds: float = 0) -> None:
        """Run the steps in line. If `patient`, stop at one whose errand may still end in time."""
        if not (self._line and self._serving.acquire(timeout=seconds)):
            return
        self._serving_thread = threading.get_ident()
        try:
            for _ in range(len(self._line)):
                run, after, due = self._line[0]
                if patient and after and after.job and time.monotonic() < due:
                    break
                try:
                    self._errors.guarded("export", run)
                finally:
                    self._line.popleft()
        finally:
            self._serving_thread = None
            self._serving.release()

    def _work(self) -> None:
        while not self._closed:
            self._wake.clear()
            self._round()
            self._serve(patient=True, seconds=_SLOW_EXPORT_SECONDS)
            next_due = min((errand.rests_until for errand in self._errands.copy()), default=None)
            if not self._closed:
                self._wake.wait(None if next_due is None else max(0, next_due - time.monotonic()))
        self._server.close()

    def _round(self) -> None:
        """Take each errand one step forward, with one round trip for them all."""
        now, asking = time.monotonic(), dict[Errand, list[Command]]()
        ready = [errand for errand in self._errands.copy() if errand.rests_until <= now]
        for errand in ready[:_MOST_AT_ONCE]:
            if now < self._paused_until:
                self._end(errand, failed=True)
            elif commands := self._advance(errand):
                asking[errand] = commands
        replies = self._ask([each for some in asking.values() for each in some]) if asking else None
        for errand, commands in asking.items():
            if replies is None:
                self._end(errand, failed=True)
            else:
                errand.replies = [replies.popleft() for _ in commands]

    def _advance(self, errand: Errand) -> list[Command] | None:
        try:
            wanted = errand.job.send(errand.replies) if errand.job else 0
            if isinstance(wanted, list):
                return wanted
            errand.rests_until = time.monotonic() + wanted
        except StopIteration:
            self._end(errand)
        except Exception as error:
            self._end(errand)
            self._errors.internal("store", error)
        return None

    def _end(self, errand: Errand, *, failed: bool = False) -> None:
        if failed:
            errand.on_failure()
        with self._progress:
            errand.job = errand.replies = None
            del self._errands[errand]
            self._progress.notify_all()

    def _ask(self, commands: list[Command]) -> deque[Any] | None:
        self._asked_at = time.monotonic()
        try:
            replies = deque(self._server.run(commands))
        except StoreError as error:
            self._pause = min(2 * self._pause or FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
            self._errors.store_failed(self._server.address, str(error))
            return None
        finally:
            self._asked_at = None
        if any(command[0] == "HSET" for command in commands):  # a full server still answers reads
            self._pause = 0
        return replies
