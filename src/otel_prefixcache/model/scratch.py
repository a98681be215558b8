"""Results that are worked out once while a call is judged, and then forgotten.

They may hold prompt text, which no stored state may, and they are as large as the request.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import wraps
from typing import Any, Final, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_results: Final[ContextVar[dict[Hashable, Any] | None]] = ContextVar(
    "prefixcache_scratch", default=None
)


class Scratch:
    """Inside `with Scratch():`, functions marked `once_per_call` remember their results."""

    def __enter__(self) -> None:
        self._token = _results.set({})

    def __exit__(self, *_: object) -> None:
        _results.reset(self._token)


def once(key: Hashable, function: Callable[..., T], *arguments: Any) -> T:
    """Callers must not change the result."""
    results = _results.get()
    if results is None:
        return function(*arguments)
    if key not in results:
        results[key] = function(*arguments)
    return cast(T, results[key])


def once_per_call(function: F) -> F:
    """For a pure function of hashable, positional arguments. Callers must not change its result."""

    @wraps(function)
    def remembering(*arguments: Hashable) -> Any:
        return once((function, arguments), function, *arguments)

    return cast(F, remembering)
