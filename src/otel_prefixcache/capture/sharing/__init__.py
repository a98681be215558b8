"""Shares sessions between processes, under the setting STORE."""

from typing import TYPE_CHECKING

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.settings import PREFIX, Settings
from otel_prefixcache.telemetry.errors import InternalErrors

if TYPE_CHECKING:
    from otel_prefixcache.capture.sharing.calls import Sharing


def open_sharing(settings: Settings, engine: Engine, errors: InternalErrors) -> "Sharing | None":
    """None, with one line in the log, if the setting cannot be used. It does not connect yet."""
    try:
        from otel_prefixcache.capture.sharing.calls import Sharing
        from otel_prefixcache.store.server import Server, StoreError
    except ImportError:
        reason = "it needs the store extra. Install otel-prefixcache[store]"
    else:
        try:
            return Sharing(Server((settings.store or "").strip()), settings, engine, errors)
        except StoreError as error:
            reason = str(error)
    errors.say_once("store setting", f"{PREFIX}STORE is ignored: {reason}.")
    return None
