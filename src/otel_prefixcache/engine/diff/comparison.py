"""What a later prompt kept of an earlier one, and every change that breaks it."""

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import describe, same_head, shared_blocks
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.conversations import alignment, conversation_breaks, says_summary
from otel_prefixcache.engine.diff.heads import system_breaks, tools_breaks
from otel_prefixcache.engine.diff.options import image_break, model_break, setting_breaks
from otel_prefixcache.engine.diff.stretches import first_difference
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import ASSISTANT, RESULT, Prompt, column


class Comparison(Struct, frozen=True, gc=False):
    earlier: Prompt
    later: Prompt
    shared: int  # the earlier block at which the two conversations part
    stable: int  # the earlier block at which its volatile tail begins; its end if it had none
    same_head: bool

    @property
    def shift(self) -> int:
        """Added to an earlier conversation block's index, gives its index in the later prompt."""
        return self.later.opening - self.earlier.opening

    def breaks(self) -> tuple[Break, ...]:
        """In cache order. Each layer is aligned by itself, so one break hides no other."""
        earlier, later = self.earlier, self.later
        system = () if self.same_head else system_breaks(earlier, later)
        conversation = conversation_breaks(earlier, later, self.shared, self.stable)
        if conversation and conversation[0].cause == "history_trimmed" and self._has_new_summary():
            system = [replace(each, cause="compaction") for each in system]
            del conversation[0]
        return (
            *model_break(earlier, later),
            *setting_breaks(earlier, later, "scope"),
            *(() if self.same_head else tools_breaks(earlier, later)),
            *setting_breaks(earlier, later, "system"),
            *system,
            *setting_breaks(earlier, later, "history"),
            *(self.image_break() if later.envelope.traits.images_are_a_setting else ()),
            *conversation,
        )

    def _has_new_summary(self) -> bool:
        """Whether the heads differ only in a last system block, after others, that is a summary."""
        last = self.later.opening - 1
        only_change = first_difference(self.earlier, self.later) == last
        return (
            only_change and last > self.later.envelope.tool_count and says_summary(self.later, last)
        )

    def image_break(self) -> tuple[Break, ...]:
        return image_break(self.earlier, self.later, range(self.shared, self.stable))


def every_break(earlier: Prompt, later: Prompt) -> tuple[Break, ...]:
    """All that keeps `later` from extending `earlier`, in cache order."""
    return compare_prompts(earlier, later).breaks()


def compare_prompts(earlier: Prompt, later: Prompt) -> Comparison:
    if later.server_side:
        old_head, new_head = (column(p.envelope.rows, "digest") for p in (earlier, later))
        kept = later.envelope.inherits_head or old_head == new_head
        return Comparison(earlier, later, earlier.end, earlier.end, kept)
    shared = earlier.opening + shared_blocks(earlier, later)
    stable = shared if shared == earlier.end else _stable_end(earlier, later, shared)
    return Comparison(earlier, later, shared, stable, same_head(earlier, later))


def _stable_end(earlier: Prompt, later: Prompt, shared: int) -> int:
    """Where the volatile tail of `earlier` begins: what it added last and `later` does not keep."""
    start, there = earlier.open_end, shared + later.opening - earlier.opening
    # A marker further up says nothing of where the tail begins.
    marked = earlier.marked_end > earlier.opening and earlier.marked_end >= start
    if shared >= start:
        if (marked and shared >= earlier.marked_end) or _is_volatile(
            earlier, later, shared, marked
        ):
            return shared
        start = shared + 1
    # Something older changed, so what was kept has to be told from the blocks themselves.
    by = alignment(earlier, shared, later, there)
    kept, last = set(later.column(by, there)), earlier.column(by, start)
    while last and last[-1] not in kept:
        last.pop()
    stable = start + len(last)
    # While its call is kept, a result with no id can only have been edited.
    call_kept = earlier.has_history and earlier.column(by, earlier.open_end - 1)[0] in kept
    while call_kept and stable < earlier.end and _is_nameless_result(earlier, stable):
        stable += 1
    return stable


def _is_nameless_result(prompt: Prompt, at: int) -> bool:
    """Gemini ties a result to its call by their order alone."""
    row = prompt.row(at)
    return row.form == RESULT and row.identity == row.content


def _is_volatile(earlier: Prompt, later: Prompt, at: int, marked: bool) -> bool:
    """Whether block `at`, which no reply had yet followed, was dropped rather than edited."""
    there = at + later.opening - earlier.opening
    reply = later.roles.find(ASSISTANT, there)
    new = later.column("identity", there, reply if reply >= 0 else None)
    old = earlier.column("identity", at)
    if marked and earlier.marked_end - 1 > at and old[earlier.marked_end - 1 - at] in new:
        return False  # the marked block is still there, and something before it is not
    if not new or later.roles[there] != earlier.roles[at]:
        return True
    if len(old) > 1 and new[0] not in old and old[1] in new[1:] and not earlier.has_history:
        return False  # the context before the first question changed
    if reply < 0:
        return True  # the same turn again, asked another way
    if _is_nameless_result(earlier, at):
        return later.row(there).form != RESULT
    if earlier.row(at).form == RESULT:
        return old[0] not in new
    return new[0] in old or describe(earlier, at, later, there).change not in MECHANICAL
