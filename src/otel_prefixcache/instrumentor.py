"""The entry point: reads the settings, and hooks each library once the program imports it."""

import logging
import os
import sys
from collections.abc import Callable, Collection
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_prefixcache import named_sessions
from otel_prefixcache.capture import lifetime, unseen, websocket
from otel_prefixcache.capture.client import ClientHooks
from otel_prefixcache.capture.exits import ExitHooks
from otel_prefixcache.capture.libraries import litellm
from otel_prefixcache.capture.libraries.aiohttp import Aiohttp
from otel_prefixcache.capture.libraries.botocore import Botocore
from otel_prefixcache.capture.libraries.httpx import Httpx
from otel_prefixcache.capture.libraries.requests import Requests
from otel_prefixcache.capture.patches import Patches
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.capture.sdks import SDKS
from otel_prefixcache.settings import Settings, sdk_is_disabled
from otel_prefixcache.telemetry import metrics, observers
from otel_prefixcache.telemetry.emitter import Emitter

_log = logging.getLogger("otel_prefixcache")
_OVER_HTTP = (*(sdk.package for sdk in SDKS), *websocket.MODULES)


class PrefixCacheInstrumentor(BaseInstrumentor):
    """`instrument()` takes `tracer_provider`, `meter_provider`, `clock`, and each setting."""

    def instrumentation_dependencies(self) -> Collection[str]:
        # Everything listed here would be required, and any one library is enough.
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        if sdk_is_disabled() and not observers.subscribed:
            observers.on_subscribe = partial(_install, kwargs)  # `run` and the guard need no SDK
        else:
            _install(kwargs)

    def _uninstrument(self, **kwargs: Any) -> None:
        global _installed
        installed, _installed, observers.on_subscribe = _installed, None, None
        if installed:
            installed.remove()


class _Installation:
    """All that one `instrument()` does to the process."""

    def __init__(self, settings: Settings, options: dict[str, Any]) -> None:
        self.options = options
        emitter = Emitter(settings, options.get("tracer_provider"), options.get("meter_provider"))
        recorder = self.recorder = Recorder(settings, emitter, options.get("clock"))
        patches = self._patches = Patches()
        self._exit_hooks = ExitHooks(recorder, patches)
        recorder.on_first_use = self._exit_hooks.install
        named_sessions.on_task_end = recorder.end_task
        httpx, botocore = Httpx(recorder, patches), Botocore(recorder, patches)
        rust = litellm.LiteLlm(recorder, patches)
        # By the module that each hooks. One is taken out when it has run.
        self.adapters: dict[str, Callable[[ModuleType], None]] = {
            **{sdk.package: ClientHooks(sdk, recorder, patches).install for sdk in SDKS},
            **dict.fromkeys(websocket.MODULES, partial(websocket.install, recorder, patches)),
            "httpx": httpx.install,
            "httpx2": httpx.install,
            "aiohttp": Aiohttp(recorder, patches).install,
            "requests.adapters": Requests(recorder, patches).install,
            "botocore.endpoint": botocore.install,
            "aiobotocore.endpoint": botocore.install_async,
            litellm.EXECUTION: rust.install,
            litellm.CALLBACKS: rust.install_callbacks,
            **{each.module: partial(each.install, recorder, patches) for each in unseen.WAYS},
        }

    def hook(self, name: str, module: ModuleType) -> None:
        install = self.adapters.pop(name, None)
        if install is None:
            return
        try:
            install(module)
        except Exception as error:
            package = name.partition(".")[0]
            version = getattr(sys.modules.get(package), "__version__", "")
            # An SDK's requests still pass through the hooks in its HTTP library.
            lost = "may be recorded only in part" if name in _OVER_HTTP else "are not recorded"
            _log.warning(
                "The internals of %s are not ones that otel-prefixcache knows (%r), so its calls "
                "%s. They work as usual. Upgrade otel-prefixcache.",
                f"{package} {version}".strip(),
                error,
                lost,
            )
            if name not in _OVER_HTTP:
                unknown = observers.Unseen(package, "upgrade otel-prefixcache")
                self.recorder.errors.guarded("telemetry", observers.notify_unseen, unknown)
        # Now, so that no call waits for it, even if the program sets its providers later.
        if not sdk_is_disabled():
            self.recorder.errors.guarded("prices", self.recorder.prices.load)

    def remove(self) -> None:
        named_sessions.on_task_end = None
        self._patches.remove()
        self._exit_hooks.remove()
        self.recorder.errors.guarded("export", self.recorder.end_waiting_calls)


_installed: _Installation | None = None


def _install(options: dict[str, Any]) -> None:
    global _installed
    observers.on_subscribe = None
    settings = Settings.load(**options)
    try:
        _installed = _Installation(settings, options)
        _watch_forks()
        for name in list(_installed.adapters):
            if name not in sys.modules:
                _watch_import(name)
            else:
                _installed.hook(name, sys.modules[name])
    except Exception:
        # An error here would stop opentelemetry-instrument from loading other instrumentors.
        if settings.strict:
            raise
        _log.exception("otel-prefixcache could not start, so model calls are not recorded.")


def rest_if_unneeded() -> None:
    """Under OTEL_SDK_DISABLED, the hooks stay only while something observes."""
    global _installed
    if _installed and sdk_is_disabled() and not observers.subscribed:
        installed, _installed = _installed, None
        installed.remove()
        observers.on_subscribe = partial(_install, installed.options)


# Import hooks and fork handlers cannot be taken back. So each is set once, holds nothing, and
# acts only for whatever is installed when it runs.


@cache
def _watch_import(name: str) -> None:
    def imported(module: ModuleType) -> None:
        if _installed:
            _installed.hook(name, module)

    wrapt.register_post_import_hook(imported, name)


@cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_parent)


def _forget_parent() -> None:
    metrics.reset_all()
    lifetime.forget_parent_calls()
    if _installed:
        _installed.recorder.reset()
