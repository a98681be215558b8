"""Runs a step of ours before a provider is flushed or shut down.

A span processor could not: it would be added, and so be flushed, after the one that exports.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Final

_METHODS: Final = ("force_flush", "shutdown")


class FlushHooks:
    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._covered: dict[int, Any] = {}  # by id, since Logfire's providers cannot be hashed
        self._hooks: list[tuple[Any, str, Any, Any]] = []

    def cover(self, providers: Iterable[Any]) -> None:
        for provider in providers:
            if id(provider) not in self._covered:
                self._covered[id(provider)] = provider
                for name in _METHODS:
                    with suppress(AttributeError, TypeError):  # it has no such method to hook
                        self._hook(provider, name)

    def remove(self) -> None:
        while self._hooks:
            provider, name, hook, own = self._hooks.pop()
            if vars(provider).get(name) is hook:
                delattr(provider, name)
                if own:
                    setattr(provider, name, own)
        self._covered.clear()

    def _hook(self, provider: Any, name: str) -> None:
        method, own = getattr(provider, name), vars(provider).get(name)

        def hook(*args: Any, **kwargs: Any) -> Any:
            self._step()
            return method(*args, **kwargs)

        setattr(provider, name, hook)
        self._hooks.append((provider, name, hook, own))
