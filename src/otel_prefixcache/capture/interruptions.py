"""Work that has to be done from a garbage collection, a signal or a worker's last moment."""

import _thread
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Final

FLUSH_SECONDS: Final = 10  # as long as the OTLP exporters try
_GC_WAIT_SECONDS: Final = 0.25

collecting = False
_held_up = False


def watch_collector() -> None:
    global collecting
    collecting = False
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def run_during_collection(finish: Callable[[], None]) -> None:
    """Once a wait has run out, the collection's other calls would wait for the same lock."""
    global _held_up
    _held_up = not _run_aside(finish, 0 if _held_up else _GC_WAIT_SECONDS) or _held_up


def _run_aside(finish: Callable[[], None], seconds: float) -> bool:
    """The collector, or a signal, may have interrupted a thread whose lock `finish` needs."""
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            finish()
        finally:
            done.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return False  # Python is exiting
    return done.acquire(timeout=seconds)


def _note_collection(phase: str, _info: dict[str, int]) -> None:
    global collecting, _held_up
    collecting, _held_up = phase == "start", False


def run_when_child_ends(last_step: Callable[[], None]) -> None:
    """Children leave by os._exit, and `with Pool()` terminates them: neither flushes providers."""
    multiprocessing = sys.modules.get("multiprocessing")
    if not (multiprocessing and multiprocessing.parent_process()):
        return
    from multiprocessing.util import Finalize

    def flush() -> None:
        _run_aside(last_step, FLUSH_SECONDS)
        if signal.getsignal(signal.SIGTERM) is terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def terminated(number: int, _frame: object) -> None:
        if signal.getsignal(number) is terminated:  # not called by a later handler
            flush()
            signal.raise_signal(number)

    Finalize(None, flush, exitpriority=0)
    in_pool = "PoolWorker" in multiprocessing.current_process().name
    if in_pool and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # only the main thread may set a handler
            signal.signal(signal.SIGTERM, terminated)
