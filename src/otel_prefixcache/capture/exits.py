"""Exports what is pending before a process ends. No signal handler is set, and no exit changed.

The providers flush themselves at a normal exit, but most kinds of worker never reach one.
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Final

from otel_prefixcache.capture import lifetime
from otel_prefixcache.capture.finalizers import run_aside
from otel_prefixcache.capture.patches import Method, Patches
from otel_prefixcache.capture.recorder import Recorder

_EXIT_SECONDS: Final = 10  # as long as the OTLP exporters try
_POOL_TASK_SECONDS: Final = 2


class ExitHooks:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        self._patches = patches
        self._undo = ExitStack()
        self._flushed_events = 0
        self._flushing: Any = None
        self._collector_is_slow = False

    def install(self) -> None:
        """Done at each process's first call.

        By then its server is imported and its providers exist, and exit handlers run last to first.
        """
        atexit.unregister(self._end_calls)
        atexit.register(self._end_calls)
        self._undo.callback(atexit.unregister, self._end_calls)
        for hook in (self._hook_multiprocessing, self._hook_celery, self._hook_uvicorn):
            self._recorder.errors.guarded("hooks", hook)

    def remove(self) -> None:
        self._undo.close()

    def _hook_multiprocessing(self) -> None:
        """Its children, and so those of concurrent.futures, leave by os._exit."""
        multiprocessing = sys.modules.get("multiprocessing")
        if not (multiprocessing and multiprocessing.parent_process()):
            return
        from multiprocessing.reduction import ForkingPickler
        from multiprocessing.util import Finalize, is_exiting

        if is_exiting():
            self._before_child_exits()
        self._undo.callback(Finalize(None, self._before_child_exits, exitpriority=0).cancel)
        if "multiprocessing.pool" in sys.modules:
            # `with Pool()` kills its workers as soon as it has their results. A result is pickled
            # before the lock that the workers share is taken, so that is the moment to export.
            dumps = vars(ForkingPickler)["dumps"]
            ForkingPickler.dumps = self._flushing_first(ForkingPickler.dumps)  # type: ignore[method-assign]
            self._undo.callback(setattr, ForkingPickler, "dumps", dumps)

    def _before_child_exits(self) -> None:
        """A child runs its finalizers first, and only then waits for its threads."""

        def after_the_others() -> None:
            while threads := _lingering_threads():
                threads[0].join()
            self._before_exit()

        if threading.current_thread() is threading.main_thread() and not _lingering_threads():
            self._before_exit()
        else:
            threading.Thread(target=after_the_others, name="prefixcache-exit", daemon=False).start()

    def _flushing_first(self, dumps: Method) -> Any:
        def flush_and_dump(*args: Any, **kwargs: Any) -> Any:
            sender = sys._getframe(1).f_back
            if sender and sender.f_globals.get("__name__") == "multiprocessing.pool":
                self._recorder.errors.guarded("export", self._after_pool_task)
            return dumps(*args, **kwargs)

        return staticmethod(flush_and_dump)

    def _after_pool_task(self) -> None:
        events = self._recorder.events
        if events == self._flushed_events or (self._flushing and self._flushing.locked()):
            return
        self._flushed_events = events
        seconds = 0 if self._collector_is_slow else _POOL_TASK_SECONDS
        self._flushing = run_aside(self._timed_flush, seconds)

    def _timed_flush(self) -> None:
        started = time.monotonic()
        self._flush()
        self._collector_is_slow = time.monotonic() - started > _POOL_TASK_SECONDS

    def _hook_celery(self) -> None:
        """Its prefork children leave by os._exit."""
        if signals := sys.modules.get("celery.signals"):
            signals.worker_process_shutdown.connect(self._before_exit, weak=False)
            self._undo.callback(signals.worker_process_shutdown.disconnect, self._before_exit)

    def _hook_uvicorn(self) -> None:
        """After its graceful shutdown, a server dies of the signal that stopped it."""

        def wrap(bind: Method) -> Callable[..., Any]:
            async def shutdown(server: Any, *args: Any, **kwargs: Any) -> Any:
                try:
                    return await bind(server, type(server))(*args, **kwargs)
                finally:
                    # With no signal to die of, the program goes on and may exit as usual.
                    if self._patches.active and getattr(server, "_captured_signals", True):
                        self._before_exit()

            return shutdown

        if module := sys.modules.get("uvicorn.server"):
            self._patches.replace([(module.Server, "shutdown", wrap)])

    def _before_exit(self, **_celerys_arguments: Any) -> None:
        def end_and_flush() -> None:
            self._end_calls()
            self._flush()

        run_aside(end_and_flush, _EXIT_SECONDS)

    def _end_calls(self) -> None:
        lifetime.end_all()
        self._recorder.errors.guarded("export", self._recorder.end_waiting_calls)

    def _flush(self) -> None:
        self._recorder.errors.guarded("export", self._recorder.emitter.flush, _EXIT_SECONDS)


def _lingering_threads() -> list[threading.Thread]:
    """The other threads that the process will wait for."""
    own = threading.main_thread(), threading.current_thread()
    return [each for each in threading.enumerate() if not each.daemon and each not in own]
