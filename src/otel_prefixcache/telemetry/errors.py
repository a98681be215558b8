"""Our own errors: logged once and counted in production, raised in tests."""

import inspect
import logging
import traceback
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

T = TypeVar("T")
_log = logging.getLogger("otel_prefixcache")


class InternalErrors:
    def __init__(self, strict: bool, count: Callable[[str], None]) -> None:
        self._strict = strict
        self._count = count
        self._said: set[str] = set()

    def internal(self, stage: str, error: Exception) -> None:
        if _comes_from_a_signal_handler(error):
            raise error  # the program's own, such as a time-out, which only interrupted our code
        self._count(stage)
        if self._strict:
            raise error
        # The error's message is left out, because it can quote the prompt.
        frames = "".join(traceback.format_tb(error.__traceback__, limit=-8))
        self.say_once(
            stage,
            f"Internal error in the {stage} stage ({type(error).__name__}). The call was not "
            f"affected. Further ones are only counted, in prefixcache.errors.\n{frames}",
        )

    def guarded(self, stage: str, step: Callable[..., T], *args: Any) -> T | None:
        try:
            return step(*args)
        except Exception as error:
            self.internal(stage, error)
            return None

    def unreadable(self, what: str) -> None:
        self._count(f"unreadable_{what}")
        self.say_once(
            f"unreadable {what}",
            f"A model call's {what} could not be read, so its span lacks some attributes. "
            "Further ones are only counted, in prefixcache.errors.",
        )

    def store_failed(self, address: str, reason: str) -> None:
        self.say_once(
            "store failure",
            f"The store at {address} cannot be used: {reason}. Calls are not affected, and are "
            "judged without it until it works again. They are counted in prefixcache.errors.",
        )

    def went_without_store(self) -> None:
        self._count("store")

    def say_once(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            _log.warning(message)


def _comes_from_a_signal_handler(error: Exception) -> bool:
    """Python calls a handler with the very frame that it interrupts, which no code of ours does."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):
        given = inspect.getargvalues(frame)
        arguments = [*map(given.locals.get, given.args), *given.locals.get(given.varargs or "", ())]
        if any(argument is interrupted for argument in arguments):
            return True
    return False
