"""Watches this process's model calls, whether or not the program instruments them itself."""

from collections.abc import Callable
from typing import Any

from otel_prefixcache.instrumentor import PrefixCacheInstrumentor, rest_if_unneeded
from otel_prefixcache.telemetry import observers


def watch(observer: observers.Observer) -> Callable[[], None]:
    """Returns the function that leaves the process as it was found."""
    unsubscribe = observers.subscribe(observer)
    instrumentor = PrefixCacheInstrumentor()  # type: ignore[no-untyped-call,unused-ignore]

    def step_aside() -> None:
        if vars(instrumentor).pop("instrument", None) and (
            instrumentor.is_instrumented_by_opentelemetry
        ):
            instrumentor.uninstrument()

    def instrument_for_the_program(**options: Any) -> None:
        # The instrumentor is a singleton that ignores a second call, and with it the
        # program's own providers and settings.
        step_aside()
        instrumentor.instrument(**options)

    def stop() -> None:
        step_aside()
        leave()

    def leave() -> None:
        unsubscribe()
        rest_if_unneeded()

    if instrumentor.is_instrumented_by_opentelemetry:
        return leave
    instrumentor.instrument()
    vars(instrumentor)["instrument"] = instrument_for_the_program
    return stop
