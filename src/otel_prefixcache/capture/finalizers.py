"""Runs our work on a thread of its own, where the calling thread cannot safely do it."""

import _thread
import sys
from collections.abc import Callable
from typing import Final

_FINALIZER_WAIT_SECONDS: Final = 0.25

_last_overran: _thread.LockType | None = None  # locked until that step ends


def run_aside(step: Callable[[], None], seconds: float) -> _thread.LockType:
    """Wait at most `seconds` for `step`. Returns a lock that is held for as long as it runs."""
    running = _thread.allocate_lock()
    running.acquire()

    def run() -> None:
        try:
            step()
        finally:
            running.release()

    try:
        # Not `threading`, whose own locks the interrupted code may hold.
        _thread.start_new_thread(run, ())
    except RuntimeError:  # Python is exiting
        running.release()
    if running.acquire(timeout=seconds):
        running.release()
    return running


def run_from_finalizer(step: Callable[[], None]) -> None:
    """The garbage collector may have interrupted code that holds a lock which `step` needs.

    While one step is stuck on such a lock, the next ones are not waited for.
    """
    global _last_overran
    if sys.is_finalizing():
        return
    if _last_overran is not None and _last_overran.locked():
        run_aside(step, 0)
    elif (running := run_aside(step, _FINALIZER_WAIT_SECONDS)).locked():
        _last_overran = running
