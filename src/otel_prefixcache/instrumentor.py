"""The entry point: reads the settings, and hooks each SDK once the program imports it."""

import logging
import os
import time
from collections.abc import Collection
from functools import partial
from typing import Any

import wrapt
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_prefixcache import naming
from otel_prefixcache.hooks import lifetime
from otel_prefixcache.hooks.client import ClientHooks
from otel_prefixcache.hooks.sdks import SDKS, Sdk
from otel_prefixcache.recorder import Recorder
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import metrics

_log = logging.getLogger("otel_prefixcache")


class PrefixCacheInstrumentor(BaseInstrumentor):
    """`instrument()` takes `tracer_provider`, `meter_provider`, `clock`, and each setting."""

    _recorder: Recorder | None = None
    _hooks: tuple[ClientHooks, ...] = ()

    def instrumentation_dependencies(self) -> Collection[str]:
        # Everything listed here would be required, and either SDK is enough.
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        settings = Settings.load(**kwargs)
        try:
            recorder = PrefixCacheInstrumentor._recorder = Recorder(
                settings,
                kwargs.get("tracer_provider"),
                kwargs.get("meter_provider"),
                kwargs.get("clock") or time.perf_counter,
            )
            naming.on_task_end = recorder.end_task
            lifetime.start_watching()
            for sdk in SDKS:
                wrapt.register_post_import_hook(partial(self._hook, sdk, recorder), sdk.package)
        except Exception:
            # An error here would stop opentelemetry-instrument from loading other instrumentors.
            if settings.strict:
                raise
            _log.exception("otel-prefixcache could not start, so model calls are not recorded.")

    def _hook(self, sdk: Sdk, recorder: Recorder, module: Any) -> None:
        if recorder is not self._recorder:
            return  # uninstrumented before the SDK was imported
        hooks = ClientHooks(sdk, recorder)
        try:
            hooks.install()
        except Exception as error:
            _log.warning(
                "The internals of %s %s are not ones that otel-prefixcache knows (%r), so its "
                "calls are not recorded. They work as usual. Upgrade otel-prefixcache.",
                sdk.package,
                getattr(module, "__version__", ""),
                error,
            )
        self._hooks += (hooks,)

    def _uninstrument(self, **kwargs: Any) -> None:
        for hooks in self._hooks:
            hooks.remove()
        self._hooks, PrefixCacheInstrumentor._recorder, naming.on_task_end = (), None, None


def _before_fork() -> None:
    if recorder := PrefixCacheInstrumentor._recorder:
        recorder.ledger.join_loader()


def _after_fork_in_child() -> None:
    metrics.reset_all()
    lifetime.forget_parent_calls()
    if recorder := PrefixCacheInstrumentor._recorder:
        recorder.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
