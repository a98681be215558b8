"""Why reusable tokens were not read: an ordered table, of which the first row that applies wins."""

from collections.abc import Callable
from itertools import pairwise
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.engine.diff.comparison import Comparison
from otel_prefixcache.engine.diff.options import setting_breaks
from otel_prefixcache.engine.sessions.keys import frame_key
from otel_prefixcache.engine.verdict.expectation import (
    FLOOR_TOKENS,
    HIDDEN_TOKENS,
    Baseline,
    breakpoints_end,
    last_marker_ignored,
    layer_of,
    lifetime,
    seconds_between,
    tokens_before,
    tolerance,
    writes_at_markers,
    written_end,
)
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.breaks import Break, Layer
from otel_prefixcache.model.prompt import (
    ASSISTANT,
    CALL,
    COMPACTION,
    MARKED,
    RESULT,
    SYSTEM,
    THINKING,
    USER,
    Effect,
    Prompt,
)
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.state import Sent, SessionState, Tokens


class Loss(Struct, frozen=True, kw_only=True):
    """A call that read less than it could have."""

    baseline: Baseline
    state: SessionState  # of its branch, before it
    later: Sent
    reply: Reply
    rules: Rules
    expected: Tokens
    read: int
    breaks: tuple[Break, ...]  # every change between the two requests

    @property
    def appended(self) -> int:
        """The first block of this call that the earlier one lacked."""
        comparison = self.baseline.comparison
        return 0 if self.later.prompt.server_side else comparison.shared + comparison.shift

    def could_read_despite(self, at: int) -> bool:
        """Whether losing everything from the earlier call's block `at` fits how much was read."""
        earlier = self.baseline.earlier
        if earlier.prompt.server_side or at >= self.baseline.stable:
            return True
        # Other sessions may keep any head warm, and a server may read part of a block.
        stop = max(at + 1, earlier.prompt.opening)
        blocks = stop - earlier.prompt.opening
        known = next((mark for mark in self.state.past if mark.blocks >= blocks), None)
        estimate = tokens_before(earlier, stop, self.later)
        most = estimate.count + estimate.error
        if known and blocks:
            # The counts of the turn that first sent that block are a better bound, if it was seen.
            counted = known.tokens.count + known.tokens.error
            most = counted if known.blocks == blocks else min(most, counted)
        return self.read <= most + HIDDEN_TOKENS

    def possible_breaks(self) -> list[Break]:
        """Those that the counts allow. A frame that was used before may have a history cached."""
        returned = frame_key(self.later.prompt) in self.state.frames[:-1]
        opening = self.baseline.earlier.prompt.opening
        if returned and self._read_its_head():
            # As after a summary that was asked for without the tools: their return cost nothing.
            compactions = [each for each in self.breaks if each.cause == "compaction"]
            if compactions:
                return compactions
        return [
            each
            for each in self.breaks
            if (returned and each.at <= opening) or self.could_read_despite(each.at)
        ]

    def _read_its_head(self) -> bool:
        head = tokens_before(self.later, self.later.prompt.opening, self.later)
        return self.read > 0 and self.read >= head.count - tolerance(head, self.rules)


def _change_behind_most_of_the_loss(loss: Loss) -> Break | None:
    """A late edit does not explain why all that lies ahead of it went unread."""
    found = _any_change(loss)
    if found is None or found.at <= loss.baseline.earlier.prompt.first_reply:
        return found
    ahead = tokens_before(loss.baseline.earlier, found.at, loss.later)
    lost_ahead = ahead.count - ahead.error - loss.read
    return found if 2 * lost_ahead <= loss.expected.count - loss.read else None


def _any_change(loss: Loss) -> Break | None:
    return next(iter(loss.possible_breaks()), None)


def _server_compaction(loss: Loss) -> Break | None:
    """A compaction block is appended, yet the server drops everything before it."""
    later = loss.later.prompt
    found = later.forms().find(COMPACTION, loss.appended)
    return Break("compaction", "history", "removed", later.path(found)) if found >= 0 else None


def _server_edit(loss: Loss) -> Break | None:
    return loss.reply.server_edit


def _stripped_thinking(loss: Loss) -> Break | None:
    """Older models drop the reasoning of a tool loop once the user speaks again."""
    later, appended = loss.later.prompt, loss.appended
    asked = questions(later)
    if not (loss.rules.strips_thinking and asked and asked[-1] >= appended):
        return None
    if later.server_side:
        held = loss.state.holds_reasoning
        return Break("history_rewritten", "history", "removed") if held else None
    last_asked = max((i for i in asked if i < appended), default=0)
    found = later.forms().find(THINKING, last_asked, appended)
    if found > 0 and loss.could_read_despite(found - loss.baseline.comparison.shift):
        return Break("history_rewritten", "history", "removed", later.path(found))
    return None


def questions(prompt: Prompt, start: int = 0) -> list[int]:
    """The user's own blocks, which tool results are not."""
    forms = prompt.forms()
    return [i for i in range(start, prompt.end) if prompt.roles[i] == USER and forms[i] != RESULT]


def _misplaced_marker(loss: Loss) -> Break | None:
    """Breakpoints placed so that no entry could have covered the reusable prefix."""
    baseline, rules = loss.baseline, loss.rules
    earlier, stable = baseline.earlier, baseline.stable
    if not writes_at_markers(earlier, rules):
        return None
    old, new = earlier.prompt, loss.later.prompt
    old_end, new_end = breakpoints_end(old, rules), breakpoints_end(new, rules)
    if not (old_end and new_end):
        return Break("no_breakpoint", layer_of(new, 0))
    if new.server_side:
        return None
    written = min(written_end(old, stable, rules), new_end)
    if written >= stable and not baseline.partial:
        return None
    uncovered = loss.expected.count - tokens_before(earlier, written, loss.later).count
    if uncovered <= FLOOR_TOKENS // 2 or not loss.could_read_despite(written):
        return None
    if old_end > stable:
        path = old.path(old_end - 1) or new.path(min(old_end, new.end) - 1)
        return Break("breakpoint_on_volatile", "tail", None, path, at=written)
    layer: Layer = "history" if old.has_history else layer_of(new, written)
    return Break("history_not_cached", layer, None, new.path(min(written, new.end - 1)), at=written)


def _ignored_marker(loss: Loss) -> Break | None:
    """The earlier reply's counts show that nothing was written as far as its last marker."""
    earlier = loss.baseline.earlier
    usage, old = earlier.usage, earlier.prompt
    ignored = writes_at_markers(earlier, loss.rules) and last_marker_ignored(earlier, FLOOR_TOKENS)
    if not (usage and ignored):
        return None
    covered = usage.input - usage.uncached
    if not covered:
        return Break("no_breakpoint", layer_of(old, 0))
    if abs(loss.read - covered) > FLOOR_TOKENS:
        return None  # reading did not stop where writing had
    path = old.path(old.marked_end - 1)
    return Break("history_not_cached", "history", None, path, at=old.opening)


def _served_differently(loss: Loss) -> Break | None:
    before = {each.path: each.value for each in loss.baseline.earlier.served}
    changed = (
        each for each in loss.later.served if before.get(each.path, each.value) != each.value
    )
    return next((Break(each.cause, "settings", "edited", each.path) for each in changed), None)


def _expired(loss: Loss) -> Break | None:
    earlier, stable = loss.baseline.earlier, loss.baseline.stable
    lasts = lifetime(earlier, stable, loss.rules)
    gap = seconds_between(earlier.started, loss.later.started)
    if not (lasts and gap and gap > lasts):
        return None
    # Other sessions share what precedes the first reply, and an earlier marker may last longer.
    prompt = earlier.prompt
    outlasting = len(prompt.marks[: stable - 1].rstrip(bytes([0, MARKED])))
    fits = loss.could_read_despite(max(prompt.first_reply, outlasting))
    return Break("ttl_expired") if fits else None


def _not_yet_written(loss: Loss) -> Break | None:
    wait = seconds_between(loss.later.started, loss.baseline.earlier.answered)
    return Break("concurrent_start") if wait and wait > 0 else None


def _message_extended(loss: Loss) -> Break | None:
    """An implicit entry is found again only where a message ends, or at a marker."""
    later, at = loss.later.prompt, loss.appended
    if loss.rules.markers != "implicit" or not later.opening < at < later.end:
        return None
    kept_all = loss.baseline.comparison.shared == loss.baseline.earlier.prompt.end
    if not kept_all or later.row(at).span or later.marks[at - 1]:
        return None
    return Break("history_rewritten", "history", "added", later.path(at))


def _beyond_lookback(loss: Loss) -> Break | None:
    earlier, new, rules = loss.baseline.earlier, loss.later.prompt, loss.rules
    if new.server_side or not writes_at_markers(earlier, rules):
        return None
    written = written_end(earlier.prompt, loss.baseline.stable, rules)
    return out_of_reach(new, written + loss.baseline.comparison.shift, rules)


def out_of_reach(prompt: Prompt, written: int, rules: Rules) -> Break | None:
    """The breakpoint that cannot look back to an entry of `written` blocks, unless another can."""
    if not (rules.lookback and 0 < written <= prompt.end):
        return None
    marks = prompt.marks[written - 1 :]
    marker = written - 1 + len(marks) - len(marks.lstrip(b"\0"))
    if rules.markers != "implicit":
        # A run of parallel calls, or of their results, takes one position, except on a cloud.
        runs = () if prompt.envelope.model is None else (CALL, RESULT)
        forms = prompt.forms()[written - 1 : marker + 1]
        positions = sum(not (a == b and a in runs) for a, b in pairwise(forms))
        beyond = marker < prompt.end and positions >= rules.lookback
    elif marker < written or prompt.envelope.explicit_only:
        beyond = written <= marker < prompt.end  # it finds only entries at other markers
    else:
        # An implicit one finds the ends of recent user messages too.
        rows = [prompt.row(index) for index in range(written - 1, prompt.end)]
        ends = sum(
            row.role == USER and after.span > 0 and not (row.form == after.form == RESULT)
            for row, after in pairwise(rows)
        )
        marker, beyond = prompt.end - 1, ends >= rules.lookback
    return Break("lookback_exceeded", "history", None, prompt.path(marker)) if beyond else None


def _change_that_some_servers_mind(loss: Loss) -> Break | None:
    comparison = loss.baseline.comparison
    effects: tuple[Effect, ...] = "maybe_settings", "maybe_tools", "maybe_system"
    found = (
        *setting_breaks(comparison.earlier, comparison.later, *effects),
        *comparison.image_break(),
    )
    return _any_change(replace(loss, breaks=found))


def _provider_diagnosis(loss: Loss) -> Break | None:
    return loss.reply.diagnosis


def _late_system_message(loss: Loss) -> Break | None:
    """Gateways and chat templates often move it up, into the system prompt."""
    later = loss.later.prompt
    found = late_system_message(loss.baseline.comparison)
    if found is None or loss.state.habits.keeps_late_system or not loss.could_read_despite(0):
        return None
    return Break("system_changed", "system", "added", later.path(found))


def late_system_message(comparison: Comparison) -> int | None:
    """A system block that is new with the later call."""
    later = comparison.later
    found = later.roles.find(SYSTEM, comparison.shared + comparison.shift)
    return found if found >= 0 and not later.server_side else None


def _reasoning_not_resent(loss: Loss) -> Break | None:
    """A self-hosted server cached the reply with its reasoning, and may be unable to go back."""
    later = loss.later.prompt
    reply = later.roles.find(ASSISTANT, loss.appended)
    if loss.rules.markers or not loss.baseline.earlier.reasoned or reply < 0:
        return None
    if loss.state.habits.misses_at_random or THINKING in later.forms()[reply:]:
        return None
    return Break("history_rewritten", "history", "removed", later.path(reply))


Table = tuple[Callable[[Loss], Break | None], ...]

# What was observed outranks what is inferred.
EXPLANATIONS: Final[Table] = (
    _change_behind_most_of_the_loss,
    _server_compaction,
    _server_edit,
    _stripped_thinking,
    _misplaced_marker,
    _ignored_marker,
    _served_differently,
    _expired,
    _not_yet_written,
    _any_change,
    _message_extended,
    _beyond_lookback,
    _change_that_some_servers_mind,
    _provider_diagnosis,
)
# These fit what many servers do, but nothing in the reply confirms them.
GUESSES: Final[Table] = (_late_system_message, _reasoning_not_resent)


def explain(loss: Loss, table: Table) -> Break | None:
    return next(filter(None, (row(loss) for row in table)), None)
