"""Replaces methods, and puts them back."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any

Method = Callable[..., Any]
# Given `bind`, returns the new method. `bind(instance, class)` is the bound original.
Wrap = Callable[[Method], Method]


class Patches:
    def __init__(self) -> None:
        self.active = True
        self._replaced: list[tuple[Any, str, Any, Method]] = []

    def replace(self, methods: Iterable[tuple[Any, str, Wrap]]) -> None:
        """Replaces every method, of a class or of one instance, or if one is missing, none."""
        planned = [(owner, name, vars(owner)[name], wrap) for owner, name, wrap in methods]
        for owner, name, original, wrap in planned:
            if self.is_ours(original):  # one library under two names, as httpx2 can be httpx
                continue
            if isinstance(owner, type):
                # Another instrumentor's wrapper may only work when bound as a method.
                wrapper = wraps(original)(wrap(original.__get__))
            else:
                wrapper = wraps(original)(partial(wrap(staticmethod(original).__get__), owner))
            setattr(owner, name, wrapper)
            self._replaced.append((owner, name, original, wrapper))

    def is_ours(self, method: Any) -> bool:
        return any(method is wrapper for *_, wrapper in self._replaced)

    def remove(self) -> None:
        """A wrapper that someone else has wrapped in turn stays, and does nothing."""
        self.active = False
        for owner, name, original, wrapper in self._replaced:
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)


def around(
    method: Method,
    before: Callable[[Any], Any] | None,
    after: Callable[[Any, Any, BaseException | None], None],
    guarded: Method,
) -> Method:
    """Wraps a bound method, sync or async. `before` gets its first argument.

    `after` gets what `before` returned, and the method's result or error. Both are run
    through `guarded`, which keeps their faults from the caller.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        noted = guarded(before, args[0]) if before and args else None
        try:
            result = method(*args, **kwargs)
        except BaseException as error:
            guarded(after, noted, None, error)
            raise
        guarded(after, noted, result, None)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        noted = guarded(before, args[0]) if before and args else None
        try:
            result = await method(*args, **kwargs)
        except BaseException as error:
            guarded(after, noted, None, error)
            raise
        guarded(after, noted, result, None)
        return result

    return call_async if iscoroutinefunction(method) else call
