"""The shape of a session's curve, from token counts alone."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.verdict.expectation import FLOOR_SHARE, FLOOR_TOKENS
from otel_prefixcache.engine.verdict.rules import RuleBook, Rules
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.state import Curve
from otel_prefixcache.model.turn import Outcome, Pattern, Turn

BROKEN: Final[tuple[Pattern, ...]] = ("flat_zero", "steady_decline", "sawtooth")
LOW_SHARE: Final = 0.1  # of its input; a turn that reads less has read next to nothing
DEEP_SHARE: Final = 0.5  # of what it could have; a turn that reads less has dropped
_NEW: Final = Curve()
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


def pattern_of_counts(counts: Iterable[tuple[int, int]]) -> Pattern:
    """From each turn's input and read, as a plain log gives them."""
    curve = _NEW
    for input_tokens, read in counts:
        curve = extended(curve, input_tokens, read)
    return curve.pattern


def pattern_of(turns: Iterable[Turn], rules: RuleBook) -> Pattern:
    """For one session's turns, in order, which may come from several workers."""
    judged = [(turn, turn.verdict) for turn in turns if turn.verdict]
    verdicts = [verdict for _, verdict in judged]
    whole = all(a.turn < b.turn and b.basis != "request" for a, b in pairwise(verdicts))
    if verdicts and whole:
        # One process that followed the whole session knows best, even if spans were sampled away.
        return judged[-1][1].pattern
    curve = _NEW
    for turn, verdict in judged:
        # A worker's first turn had nothing to be compared with, but the joined one has.
        compared = verdict.turn > 1 and verdict.outcome != "cold"
        outcome = "hit" if verdict.outcome == "cold" and not verdict.basis else verdict.outcome
        usage, own = (
            turn.reply.first_pass or turn.reply.usage,
            rules.rules(turn.model, turn.reply.model),
        )
        curve = after_turn(curve, usage, outcome, own, compared=compared)
    return curve.pattern


def after_turn(
    curve: Curve, usage: Usage | None, outcome: Outcome, rules: Rules, *, compared: bool
) -> Curve:
    """`compared` says that the outcome rests on what the turn could have read."""
    if usage is None or usage.cache_read is None:
        return curve
    missed = outcome == "miss" if compared else None
    judged = outcome in ("hit", "miss")
    return extended(curve, usage.input, usage.cache_read, judged, missed, rules.step or 0)


def extended(
    curve: Curve,
    input_tokens: int,
    read: int,
    judged: bool = True,
    missed: bool | None = None,
    step: int = 0,
) -> Curve:
    """One more turn, in constant time and space. Reads round down to `step`.

    `judged` is false for a turn that had nothing to read. `missed`, where known, tells lost tokens
    from a volatile tail, as counts alone cannot.
    """
    head, gain = curve.head or read, read - curve.read
    if curve.input is None or not judged:
        return replace(curve, input=input_tokens, read=read, head=head)
    reusable = min(curve.input, input_tokens)
    short = reusable - read > step
    shortfall = reusable - read if short and missed is not False else 0
    lost = shortfall > 0 and bool(missed or shortfall > _rounding(reusable))
    deep = short and read < reusable * DEEP_SHARE
    # Under a large head, even the loss of the whole history leaves most of the read.
    fell = lost and bool(curve.dropped & 1 or -gain > _floor(read))
    dropped = deep or (fell and bool(missed or read <= head + _WOBBLE))
    low = curve.low + 1 if shortfall and read < input_tokens * LOW_SHARE else 0

    level, began_high, stuck = curve.level, curve.level_began_high, curve.stuck
    # A read that falls back to a nearby breakpoint is as stuck as it was.
    sank = stuck and level > read > level // 2
    # A read that wobbles may only be waiting for the provider's next step.
    past_step = missed or shortfall > _WIDEST_STEP or shortfall > 2 * read
    if abs(read - level) > max(_WOBBLE, level // 100) and not sank:
        level, began_high, stuck = read, not low, 0
    elif not (lost and (past_step or abs(gain) <= 1)):
        stuck = 0
    elif gain <= _WOBBLE:  # a read that keeps climbing follows the input, however slowly
        stuck += 1

    after = Curve(
        pattern=curve.pattern,
        input=input_tokens,
        read=read,
        head=head,
        judged=curve.judged + 1,
        deep=(curve.deep << 1 | deep) & _KEPT_MASK,
        dropped=(curve.dropped << 1 | dropped) & _KEPT_MASK,
        falls=(curve.falls << 1 | (gain <= 0)) & _WINDOW_MASK,
        low=low,
        level=level,
        level_began_high=began_high,
        stuck=stuck,
        trailing=curve.trailing + 1 if missed and gain > _WOBBLE else 0,
    )
    pattern = _name(after)
    return after if pattern == after.pattern else replace(after, pattern=pattern)


def _name(curve: Curve) -> Pattern:
    if curve.judged < FEWEST_TURNS:
        return "undetermined"
    # Reads that grow on every turn are not dropping, however large the volatile tail.
    dropping = curve.falls and curve.dropped
    if dropping and max(_runs(curve.deep), _runs(curve.dropped)) >= SAWTOOTH_DROPS:
        return "sawtooth"
    if curve.level_began_high and curve.stuck >= FEWEST_TURNS - 1:
        return "steady_decline"
    if curve.low >= FEWEST_TURNS:
        return "flat_zero"
    if curve.trailing >= FEWEST_TURNS:
        return "sawtooth"  # each turn loses a stretch, and wins back the one lost before
    # A plateau that collapses has not recovered.
    return curve.pattern if curve.low and curve.pattern == "steady_decline" else "healthy"
