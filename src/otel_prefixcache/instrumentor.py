"""The entry point: reads the settings, and hooks each SDK once the program imports it."""

import logging
import os
from collections.abc import Callable, Collection
from functools import partial
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_prefixcache import named_sessions
from otel_prefixcache.capture import lifetime, websocket
from otel_prefixcache.capture.client import ClientHooks
from otel_prefixcache.capture.patches import Patches
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.capture.sdks import SDKS
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import metrics

_log = logging.getLogger("otel_prefixcache")


class PrefixCacheInstrumentor(BaseInstrumentor):
    """`instrument()` takes `tracer_provider`, `meter_provider`, `clock`, and each setting."""

    _recorder: Recorder | None = None
    _patches: Patches | None = None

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
                kwargs.get("clock"),
            )
            named_sessions.on_task_end = recorder.end_task
            lifetime.start_watching()
            patches = self._patches = Patches()
            for sdk in SDKS:
                _on_import(sdk.package, patches, ClientHooks(sdk, recorder, patches).install)
            for module in websocket.MODULES:
                _on_import(module, patches, partial(websocket.install, recorder, patches))
        except Exception:
            # An error here would stop opentelemetry-instrument from loading other instrumentors.
            if settings.strict:
                raise
            _log.exception("otel-prefixcache could not start, so model calls are not recorded.")

    def _uninstrument(self, **kwargs: Any) -> None:
        if self._patches:
            self._patches.remove()
        if recorder := self._recorder:
            recorder.errors.guarded("export", recorder.end_waiting_calls)
        self._patches, PrefixCacheInstrumentor._recorder, named_sessions.on_task_end = (
            None,
            None,
            None,
        )


def _on_import(name: str, patches: Patches, install: Callable[[ModuleType], None]) -> None:
    def hook(module: ModuleType) -> None:
        try:
            if patches.active:
                install(module)
        except Exception as error:
            _log.warning(
                "The internals of %s are not ones that otel-prefixcache knows (%r), so its calls "
                "are not recorded. They work as usual. Upgrade otel-prefixcache.",
                f"{name} {getattr(module, '__version__', '')}".strip(),
                error,
            )

    wrapt.register_post_import_hook(hook, name)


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
