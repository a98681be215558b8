"""Finds, explains and prices prompt-cache misses."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_prefixcache.instrumentor import PrefixCacheInstrumentor
    from otel_prefixcache.named_sessions import Session, session

__all__ = ["PrefixCacheInstrumentor", "Session", "session"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use: pytest loads this package in every project that installs it.
    if name == "PrefixCacheInstrumentor":
        from otel_prefixcache import instrumentor

        return instrumentor.PrefixCacheInstrumentor
    if name in __all__:
        from otel_prefixcache import named_sessions

        return getattr(named_sessions, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
