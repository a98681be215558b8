"""Simulated time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Monotonic seconds that stand still until advanced, except while a server is running."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seconds = 0.0
        self._runners = 0
        self._running_since = 0.0

    def now(self) -> float:
        with self._lock:
            return self._seconds + (time.monotonic() - self._running_since if self._runners else 0)

    def advance(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("a monotonic clock cannot go back")
        with self._lock:
            self._seconds += seconds

    def advance_to(self, moment: float) -> None:
        """Waits that overlap end together instead of adding up."""
        with self._lock:
            self._seconds = max(self._seconds, moment - (self.now() - self._seconds))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let real time count as well."""
        self._add_runners(1)
        try:
            yield
        finally:
            self._add_runners(-1)

    def _add_runners(self, count: int) -> None:
        with self._lock:
            self._seconds = self.now()
            self._running_since = time.monotonic()
            self._runners += count
