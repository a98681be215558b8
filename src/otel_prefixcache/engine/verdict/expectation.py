"""How many tokens a call should have read, and why an unchanged prefix was not read."""

from itertools import pairwise
from typing import Final

from msgspec import Struct

from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.breaks import Break, Layer
from otel_prefixcache.model.prompt import (
    COMPACTION,
    MARK_LIFETIMES,
    RESULT,
    THINKING,
    USER,
    Prompt,
    column,
)
from otel_prefixcache.model.reply import Usage

FLOOR_TOKENS: Final = 256
FLOOR_SHARE: Final = 0.05
ESTIMATE_ERROR: Final = 0.5  # how far tokens told from bytes can be off


class Sent(Struct, frozen=True, gc=False):
    """A call that was answered."""

    prompt: Prompt
    usage: Usage | None  # of one pass over the prompt
    started: float
    answered: float


class Tokens(Struct, frozen=True, gc=False):
    count: int
    error: int = 0  # how far `count` may be off, where part of it was estimated

    def at_most(self, limit: int) -> "Tokens":
        surplus = self.count - limit  # as much of the error cannot matter
        return Tokens(limit, max(0, self.error - surplus)) if surplus > 0 else self


def tokens_before(sent: Sent, index: int, later: Sent) -> Tokens:
    """The tokens in a call's first `index` blocks, as reported or else told from bytes."""
    prompt, usage = sent.prompt, sent.usage
    if usage is None:
        if later.usage is None or prompt.server_side or later.prompt.server_side:
            return Tokens(0)
        estimate = later.usage.input * prompt.size_of(0, index) // max(1, later.prompt.size)
        return Tokens(estimate, int(estimate * ESTIMATE_ERROR))
    if index >= prompt.end:
        return Tokens(usage.input)
    if index == prompt.marked_end and prompt.api == "messages" and usage.cache_creation is not None:
        return Tokens((usage.cache_read or 0) + usage.cache_creation)
    rest = usage.input * prompt.size_of(index, prompt.end) // max(1, prompt.size)
    return Tokens(usage.input - rest, int(min(rest, usage.input - rest) * ESTIMATE_ERROR))


def tolerance(expected: Tokens, rules: Rules) -> int:
    """The largest shortfall that is not a miss."""
    return max(FLOOR_TOKENS, int(expected.count * FLOOR_SHARE), rules.step or 0) + expected.error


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


def lifetime(prompt: Prompt, stable: int, rules: Rules) -> float | None:
    marks = prompt.marks[:stable].rstrip(b"\0")
    asked = MARK_LIFETIMES.get(marks[-1]) if marks else None
    return asked or prompt.envelope.lifetime or rules.lifetime


def layer_of(prompt: Prompt, index: int) -> Layer:
    if index < prompt.system_end:
        return "tools" if index < prompt.envelope.tool_count else "system"
    return "context" if index < prompt.first_reply else "history"


def server_compaction(later: Prompt, start: int) -> Break | None:
    """A compaction block is appended, yet the server drops everything before it."""
    found = column(later.rows, "form").tobytes().find(COMPACTION, start)
    return Break("compaction", "history", "removed", later.path(found)) if found >= 0 else None


def stripped_thinking(later: Prompt, appended: int, rules: Rules) -> Break | None:
    """Older models drop the thinking of a tool loop once the user speaks again."""
    if not rules.strips_thinking:
        return None
    forms = column(later.rows, "form").tobytes()
    questions = [i for i, role in enumerate(later.roles) if role == USER and forms[i] != RESULT]
    if not questions or questions[-1] < appended:
        return None
    last_asked = max((i for i in questions if i < appended), default=0)
    found = forms.find(THINKING, last_asked, appended)
    return (
        Break("history_rewritten", "history", "removed", later.path(found)) if found > 0 else None
    )


def marker_fault(
    earlier: Sent, later: Sent, stable: int, expected: Tokens, rules: Rules
) -> Break | None:
    """Breakpoints placed so that no entry could have covered the reusable prefix."""
    if not writes_at_markers(earlier, rules):
        return None
    old, new = earlier.prompt, later.prompt
    old_end, new_end = breakpoints_end(old, rules), breakpoints_end(new, rules)
    if not (old_end and new_end):
        return Break("no_breakpoint", layer_of(new, 0))
    if new.server_side:
        return None
    written = min(written_end(old, stable, rules), new_end)
    if written >= stable:
        return None
    uncovered = expected.count - tokens_before(earlier, written, later).count
    if uncovered <= FLOOR_TOKENS // 2:
        return None
    if old_end > stable:
        path = old.path(old_end - 1) or new.path(min(old_end, new.end) - 1)
        return Break("breakpoint_on_volatile", "tail", None, path)
    layer: Layer = "history" if old.has_history else layer_of(new, written)
    return Break("history_not_cached", layer, None, new.path(min(written, new.end - 1)))


def timing_fault(earlier: Sent, later: Sent, stable: int, rules: Rules) -> Break | None:
    """An entry that was gone, not yet there, or out of the marker's reach."""
    lasts = lifetime(earlier.prompt, stable, rules)
    if lasts and later.started - earlier.started > lasts:
        return Break("ttl_expired")
    if later.started < earlier.answered:
        return Break("concurrent_start")
    if rules.lookback and writes_at_markers(earlier, rules) and not later.prompt.server_side:
        new = later.prompt
        written = written_end(earlier.prompt, stable, rules) + new.opening - earlier.prompt.opening
        if 0 < written <= new.end and (beyond := _out_of_reach(new, written - 1, rules)):
            return Break("lookback_exceeded", "history", None, new.path(beyond))
    return None


def _out_of_reach(prompt: Prompt, written: int, rules: Rules) -> int | None:
    """The breakpoint that cannot look back as far as block `written`, unless another can."""
    marks = prompt.marks[written:]
    distance = len(marks) - len(marks.lstrip(b"\0"))
    if rules.markers != "implicit":
        return written + distance if (rules.lookback or 0) <= distance < len(marks) else None
    # Here a marker finds only entries at other markers, or at the ends of recent user messages.
    if not distance:
        return None
    if prompt.envelope.explicit_only:
        return written + distance if distance < len(marks) else None
    rows = [prompt.row(index) for index in range(written, prompt.end)]
    ends = sum(
        row.role == USER and after.span > 0 and not (row.form == after.form == RESULT)
        for row, after in pairwise(rows)
    )
    return prompt.end - 1 if ends >= (rules.lookback or 0) else None
