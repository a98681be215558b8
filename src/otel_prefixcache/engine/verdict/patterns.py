"""The shape of a session's curve, from token counts alone."""

from typing import Final

from otel_prefixcache.engine.verdict.expectation import FLOOR_SHARE, FLOOR_TOKENS
from otel_prefixcache.model.turn import Pattern

FEWEST_TURNS: Final = 4  # judged turns before a pattern is named
SAWTOOTH_DROPS: Final = 3
SAWTOOTH_WINDOW: Final = 20
_WINDOW_MASK: Final = (1 << SAWTOOTH_WINDOW) - 1
_KEPT_MASK: Final = _WINDOW_MASK << 1 | 1  # one more turn shows whether the oldest began a drop
_WOBBLE: Final = 32  # tokens; a changing timestamp moves the end of the shared prefix a little
_COMMON_STEP: Final = 2048  # tokens; providers round reads down to steps of up to about this,
_WIDEST_STEP: Final = 4500  # and a few to as much as this


def _runs(turns: int) -> int:
    """How many runs of set bits begin inside the window."""
    return (turns & ~(turns >> 1) & _WINDOW_MASK).bit_count()


def _floor(tokens: int) -> float:
    return max(FLOOR_TOKENS, tokens * FLOOR_SHARE)


def _rounding(reusable: int) -> float:
    """The shortfall to forgive when the provider's step is unknown."""
    return max(_floor(reusable), min(reusable // 10, _COMMON_STEP))


class Curve:
    """Takes one turn at a time, in constant time and space."""

    __slots__ = (
        "_deep", "_dropped", "_falls", "_head", "_input", "_judged", "_level",
        "_level_began_high", "_low", "_read", "_stuck", "_trailing", "pattern",
    )  # fmt: skip

    def __init__(self) -> None:
        self.pattern: Pattern = "undetermined"
        self._input: int | None = None
        self._read = 0
        self._head = 0  # the first read, which holds little more than the tools and system prompt
        self._judged = 0
        # One bit per recent turn, the latest lowest:
        self._deep = 0  # it read under half of what it could have
        self._dropped = 0  # that, or a shallow drop
        self._falls = 0  # its read did not grow
        self._low = 0  # turns in a row that read under a tenth of their input
        self._level = 0  # the read that the latest turns have in common
        self._level_began_high = False
        self._stuck = 0  # turns in a row at that level while the input lay beyond it
        self._trailing = 0  # turns in a row that missed, yet read more than the turn before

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
        earlier_input, gain = self._input, cache_read - self._read
        self._input, self._read = input_tokens, cache_read
        self._head = self._head or cache_read
        if earlier_input is None or not judged:
            return
        self._judged += 1
        reusable = min(earlier_input, input_tokens)
        short = reusable - cache_read > step
        shortfall = reusable - cache_read if short and missed is not False else 0
        lost = shortfall > 0 and (missed or shortfall > _rounding(reusable))
        deep = short and 2 * cache_read < reusable
        dropped = deep or (lost and self._is_shallow_drop(gain, missed))
        self._deep = (self._deep << 1 | deep) & _KEPT_MASK
        self._dropped = (self._dropped << 1 | dropped) & _KEPT_MASK
        self._falls = (self._falls << 1 | (gain <= 0)) & _WINDOW_MASK
        self._low = self._low + 1 if shortfall and 10 * cache_read < input_tokens else 0
        self._trailing = self._trailing + 1 if missed and gain > _WOBBLE else 0
        past_step = missed or shortfall > _WIDEST_STEP or shortfall > 2 * cache_read
        # A read that wobbles may only be waiting for the provider's next step.
        self._follow_level(gain, stuck=lost and (past_step or abs(gain) <= 1))
        self.pattern = self._name()

    def _is_shallow_drop(self, gain: int, missed: bool | None) -> bool:
        """Under a large head, even the loss of the whole history leaves most of the read."""
        fell = bool(self._dropped & 1) or -gain > _floor(self._read)
        return fell and (missed or self._read <= self._head + _WOBBLE)

    def _follow_level(self, gain: int, *, stuck: bool) -> None:
        read, level = self._read, self._level
        # A read that falls back to a nearby breakpoint is as stuck as it was.
        sank = self._stuck and level > read > level // 2
        if abs(read - level) > max(_WOBBLE, level // 100) and not sank:
            self._level, self._level_began_high, self._stuck = read, not self._low, 0
        elif not stuck:
            self._stuck = 0
        elif gain <= _WOBBLE:  # a read that keeps climbing follows the input, however slowly
            self._stuck += 1

    def _name(self) -> Pattern:
        if self._judged < FEWEST_TURNS:
            return "undetermined"
        # Reads that grow on every turn are not dropping, however large the volatile tail.
        dropping = self._falls and self._dropped
        if dropping and max(_runs(self._deep), _runs(self._dropped)) >= SAWTOOTH_DROPS:
            return "sawtooth"
        if self._level_began_high and self._stuck >= FEWEST_TURNS - 1:
            return "steady_decline"
        if self._low >= FEWEST_TURNS:
            return "flat_zero"
        if self._trailing >= FEWEST_TURNS:
            return "sawtooth"  # each turn loses a stretch, and wins back the one lost before
        # A plateau that collapses has not recovered.
        return self.pattern if self._low and self.pattern == "steady_decline" else "healthy"
