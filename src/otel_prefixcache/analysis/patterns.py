"""The shape of a session's curve, from token counts alone."""

from typing import Final

from otel_prefixcache.records import Pattern

FEWEST_TURNS: Final = 4  # judged turns before a pattern is named
SAWTOOTH_DROPS: Final = 3
SAWTOOTH_WINDOW: Final = 20
_WINDOW_MASK: Final = (1 << SAWTOOTH_WINDOW) - 1
_FLOOR: Final = 256  # tokens; a smaller shortfall is rounding
_WOBBLE: Final = 12  # tokens; a changing timestamp moves the end of the shared prefix a little
_WIDEST_STEP: Final = 8192


class Curve:
    """Takes one turn at a time, in constant time and space."""

    __slots__ = (
        "_drops", "_falls", "_in_drop", "_input", "_judged", "_level", "_level_began_high",
        "_low", "_read", "_stuck", "pattern",
    )  # fmt: skip

    def __init__(self) -> None:
        self.pattern: Pattern = "undetermined"
        self._input: int | None = None
        self._read = 0
        self._judged = 0
        self._drops = 0  # one bit per recent turn: a drop began
        self._falls = 0  # one bit per recent turn: the read did not grow
        self._in_drop = False
        self._low = 0  # turns in a row that read under a tenth of their input
        self._level = 0  # the read that the latest turns have in common
        self._level_began_high = False
        self._stuck = 0  # turns in a row at that level while the input lay beyond it

    def add(
        self,
        input_tokens: int,
        cache_read: int,
        *,
        judged: bool = True,
        missed: bool | None = None,
        step: int = 0,
    ) -> None:
        """`judged` is false for a turn that had nothing to read. Reads round down to `step`.

        `missed`, where known, tells lost tokens from a volatile tail, as counts alone cannot.
        """
        earlier_input, earlier_read = self._input, self._read
        self._input, self._read = input_tokens, cache_read
        if earlier_input is None or not judged:
            return
        self._judged += 1
        reusable = min(earlier_input, input_tokens)
        short = reusable - cache_read > step
        # Under a large head even the loss of the whole history is a shallow drop.
        shallow = missed and (self._in_drop or 5 * cache_read < 4 * min(earlier_read, reusable))
        dropped = short and (shallow or 2 * cache_read < reusable)
        self._drops = (self._drops << 1 | (dropped and not self._in_drop)) & _WINDOW_MASK
        self._falls = (self._falls << 1 | (cache_read <= earlier_read)) & _WINDOW_MASK
        self._in_drop = dropped
        short = short and missed is not False
        low = short and 10 * cache_read < input_tokens
        self._low = self._low + 1 if low else 0
        shortfall = reusable - cache_read if short else 0
        # A read that falls back to a nearby breakpoint is as stuck as it was.
        sank = self._stuck and self._level > cache_read > self._level // 2
        if abs(cache_read - self._level) > max(_WOBBLE, self._level // 100) and not sank:
            self._level, self._level_began_high, self._stuck = cache_read, not low, 0
        elif shortfall <= (0 if missed else max(_FLOOR, reusable // 10)):
            self._stuck = 0
        elif abs(cache_read - earlier_read) <= 1 or shortfall > min(_WIDEST_STEP, 2 * cache_read):
            # A read that wobbles may only be waiting for the provider's next step.
            self._stuck += 1
        self.pattern = self._name()

    def _name(self) -> Pattern:
        if self._judged < FEWEST_TURNS:
            return "undetermined"
        # Reads that grow on every turn are not dropping, however large the volatile tail.
        if self._falls and self._drops.bit_count() >= SAWTOOTH_DROPS:
            return "sawtooth"
        if self._level_began_high and self._stuck >= FEWEST_TURNS - 1:
            return "steady_decline"
        if self._low >= FEWEST_TURNS:
            return "flat_zero"
        # A plateau that collapses has not recovered.
        return self.pattern if self._low and self.pattern == "steady_decline" else "healthy"
