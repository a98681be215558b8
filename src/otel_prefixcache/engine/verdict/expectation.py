"""How many tokens a call should have read."""

from typing import Final

from msgspec import Struct

from otel_prefixcache.engine.diff.comparison import Comparison
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.breaks import Layer
from otel_prefixcache.model.prompt import MARK_LIFETIMES, OTHER, Prompt
from otel_prefixcache.model.state import Landmark, Sent, Tokens
from otel_prefixcache.model.turn import Basis

FLOOR_TOKENS: Final = 256
FLOOR_SHARE: Final = 0.05
ESTIMATE_ERROR: Final = 0.5  # how far tokens told from bytes can be off
BYTES_PER_TOKEN: Final = 4  # where a call has no counts to scale by
_MOST_BYTES_PER_TOKEN: Final = 5
_DENSE_BYTES_PER_TOKEN: Final = 3  # with fewer, some tokens may not be the text's
FRAMING_TOKENS: Final = 32  # that a provider adds after the last block
HIDDEN_TOKENS: Final = 1024  # providers add text of their own to a prompt, as for tools


class Baseline(Struct, frozen=True, kw_only=True, gc=False):
    """What an earlier call left for this one to read."""

    basis: Basis
    earlier: Sent
    comparison: Comparison
    stable: int  # how many of the earlier call's blocks were reusable
    reusable: Tokens
    partial: bool = False  # so was the start of the block after them


def tokens_before(sent: Sent, index: int, later: Sent, more: int = 0) -> Tokens:
    """The tokens in a call's first `index` blocks and `more` bytes, as reported or estimated."""
    prompt, usage = sent.prompt, sent.usage
    if usage is None:
        if later.usage is None or prompt.server_side or later.prompt.server_side:
            return Tokens(0)
        size = prompt.size_of(0, index) + more
        scaled = _share(later.usage.input, size, later.prompt.size)
        if scaled.count * _DENSE_BYTES_PER_TOKEN <= size and not has_media(later.prompt, index):
            return scaled
        # The later call's tokens may include a hosted tool's output, which has no bytes here.
        doubt = min(scaled.count - size // _MOST_BYTES_PER_TOKEN, scaled.count * ESTIMATE_ERROR)
        return Tokens(scaled.count, max(scaled.error, int(doubt)))
    if index >= prompt.end:
        return Tokens(usage.input)
    exact = index == prompt.marked_end and prompt.envelope.traits.counts_up_to_marker and not more
    if exact and usage.cache_creation is not None and not last_marker_ignored(sent):
        return Tokens((usage.cache_read or 0) + usage.cache_creation)
    size = prompt.size - prompt.size_of(index, prompt.end) + more
    scaled = _share(usage.input, size, prompt.size)
    if size // BYTES_PER_TOKEN < scaled.count and has_media(prompt, index):
        # A file may hold any share of the tokens, so the text ahead of it is told from its bytes.
        return Tokens(
            size // BYTES_PER_TOKEN, size // BYTES_PER_TOKEN - size // _MOST_BYTES_PER_TOKEN
        )
    return scaled


def has_media(prompt: Prompt, start: int = 0, stop: int | None = None) -> bool:
    """Whether any of these messages' blocks has tokens that its bytes do not tell."""
    start = max(start, prompt.opening)
    return OTHER in prompt.forms()[start:stop] or any(prompt.column("image", start, stop))


def last_marker_ignored(sent: Sent, slack: int = HIDDEN_TOKENS) -> bool:
    """Whether far more went uncached than the text behind the last marker can account for."""
    prompt, usage = sent.prompt, sent.usage
    if not (usage and prompt.marked_end) or usage.cache_creation is None:
        return False
    if usage.uncached <= slack or has_media(prompt, prompt.marked_end):
        return False
    behind = _share(usage.input, prompt.size_of(prompt.marked_end, prompt.end), prompt.size)
    return usage.uncached > behind.count + 3 * behind.error + slack


def _share(tokens: int, part: int, whole: int) -> Tokens:
    """The total is known, so the smaller side of the cut bounds the error."""
    rest = tokens * max(0, whole - part) // max(1, whole)
    return Tokens(tokens - rest, int(min(rest, tokens - rest) * ESTIMATE_ERROR))


def tolerance(expected: Tokens, rules: Rules) -> int:
    """The largest shortfall that is not a miss."""
    return max(FLOOR_TOKENS, int(expected.count * FLOOR_SHARE), rules.step or 0) + expected.error


def next_turn(
    earlier: Sent, later: Sent, comparison: Comparison, past: tuple[Landmark, ...], rules: Rules
) -> Baseline:
    """The earlier turn's input, less its volatile tail."""
    prompt, stable = earlier.prompt, comparison.stable
    if prompt.marked_end not in (0, stable) and writes_at_markers(earlier, rules):
        written = written_end(prompt, stable, rules)
        # The newest message may wait behind the marker for a turn: that is the tail too.
        new, shift = later.prompt, comparison.shift
        stuck = new.marked_end - shift <= written and new.open_end - shift > stable
        if written > prompt.opening and written >= prompt.open_end and not stuck:
            stable = written
        elif not prompt.has_history and later.prompt.marked_end > later.prompt.first_reply:
            stable = min(stable, prompt.tail) if prompt.marked_end < prompt.end else stable
    reusable = tokens_before(earlier, stable, later)
    if reusable.error and (comparison.shared < stable or not comparison.same_head):
        reusable = _narrowed(reusable, comparison, stable, rules)
    uncounted = earlier.usage is None and not prompt.server_side
    if uncounted and past and past[-1].blocks <= stable - prompt.opening:
        reusable = _grown_from(past[-1], prompt, stable)
    return Baseline(
        basis="turn", earlier=earlier, comparison=comparison, stable=stable, reusable=reusable
    )


def _narrowed(reusable: Tokens, comparison: Comparison, stable: int, rules: Rules) -> Tokens:
    """Doubt about the size of a large tail must not excuse a loss that the diff shows."""
    prompt = comparison.earlier
    broken = comparison.shared if comparison.same_head else prompt.opening
    lost = reusable.count * prompt.size_of(broken, stable) // max(1, prompt.size_of(0, stable))
    error = int(lost * ESTIMATE_ERROR)
    certain = lost - error > tolerance(Tokens(reusable.count), rules)
    return Tokens(reusable.count, min(error, reusable.error)) if certain else reusable


def _grown_from(landmark: Landmark, prompt: Prompt, stable: int) -> Tokens:
    """After a turn with no counts of its own, only what that turn added is in doubt."""
    known, stop = landmark.tokens, prompt.opening + landmark.blocks
    added = known.count * prompt.size_of(stop, stable) // max(1, prompt.size_of(0, stop))
    return Tokens(known.count + added, known.error + int(added * ESTIMATE_ERROR))


def writes_at_markers(sent: Sent, rules: Rules) -> bool:
    """Whether entries end only at breakpoints. What the call reported outranks the model's name."""
    usage, marked = sent.usage, sent.prompt.marked_end > 0
    if rules.markers is None:
        return marked and bool(usage and usage.cache_creation)
    if rules.markers == "required" and not marked:
        # Some gateways add markers of their own.
        return not (usage and (usage.cache_read or usage.cache_creation))
    return rules.markers != "none"


def breakpoints_end(prompt: Prompt, rules: Rules) -> int:
    """Just after the last breakpoint, the provider's own included."""
    implicit = rules.markers == "implicit" and not prompt.envelope.explicit_only
    return prompt.end if implicit else prompt.marked_end


def written_end(prompt: Prompt, stable: int, rules: Rules) -> int:
    """Just after the last breakpoint that lies within the first `stable` blocks."""
    end = breakpoints_end(prompt, rules)
    return end if end <= stable else len(prompt.marks[:stable].rstrip(b"\0"))


def lifetime(sent: Sent, stable: int, rules: Rules) -> float | None:
    """Of the entry that covers the first `stable` blocks. The reply outranks the request."""
    prompt = sent.prompt
    if sent.lifetime and prompt.marked_end <= stable:
        return sent.lifetime
    marks = prompt.marks[:stable].rstrip(b"\0")
    asked = MARK_LIFETIMES.get(marks[-1]) if marks else None
    return asked or prompt.envelope.lifetime or rules.lifetime


def seconds_between(earlier: float | None, later: float | None) -> float | None:
    return None if earlier is None or later is None else later - earlier


def layer_of(prompt: Prompt, index: int) -> Layer:
    if index < prompt.system_end:
        return "tools" if index < prompt.envelope.tool_count else "system"
    return "context" if index < prompt.first_reply else "history"
