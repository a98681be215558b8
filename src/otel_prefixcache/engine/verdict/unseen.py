"""Signs in a call's token counts that another process took a turn before it."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import reply_start
from otel_prefixcache.engine.verdict.expectation import FRAMING_TOKENS, Baseline, has_media
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.prompt import CALL
from otel_prefixcache.model.state import Sent, SessionState

_FEWEST_BYTES_PER_TOKEN: Final = 2.5
_ADDED_TOKENS: Final = 128  # that a server may add to a turn
_HIDDEN_TOKENS: Final = 2048  # and to a first turn, as for hosted tools


def implies_held_turn(sent: Sent, earlier: Sent | None) -> bool:
    """Whether the server holds a turn, after `earlier` if that was seen, that this call follows."""
    prompt, usage = sent.prompt, sent.usage
    if prompt.envelope.continues:
        return earlier is None  # it names the very response that it follows
    # A conversation's id does not change, so only tokens that nothing accounts for show a turn.
    if usage is None or prompt.envelope.inherits_head or has_media(prompt):
        return False
    if earlier is None:
        return usage.input > prompt.size / _FEWEST_BYTES_PER_TOKEN + _HIDDEN_TOKENS
    if earlier.usage is None or earlier.usage.output is None:
        return False
    new_bytes = max(0, prompt.size - earlier.prompt.size_of(0, earlier.prompt.opening))
    growth = usage.input - earlier.usage.input - earlier.usage.output
    return growth > new_bytes / _FEWEST_BYTES_PER_TOKEN + _ADDED_TOKENS


def is_own_reply(state: SessionState, baseline: Baseline, sent: Sent, rules: Rules) -> bool:
    """Whether one reply too many was added by the framework, and answered no call.

    Then reading stops just where the latest call did.
    """
    prompt, usage = sent.prompt, sent.usage
    if usage is None or usage.cache_read is None:
        return True
    rounding = FRAMING_TOKENS + (rules.step or 0) + baseline.reusable.error
    if abs(usage.cache_read - baseline.reusable.count) > rounding:
        return False
    last_reply = reply_start(prompt, prompt.open_end)
    if 0 < prompt.marked_end <= prompt.first_reply and rules.markers == "required":
        return False  # with no marker in the history, it would have stopped there anyway
    if not baseline.earlier.prompt.has_history and CALL in prompt.forms()[last_reply:]:
        return False  # a first turn is little more than the head, which other sessions keep warm
    between = prompt.size_of(baseline.comparison.shared + baseline.comparison.shift, last_reply)
    if usage.input * between > 2 * rounding * prompt.size:
        return True
    # So small a turn would not have moved the read, but this process has missed none so far.
    return state.calls == state.turn > 2
