"""What a later prompt kept of an earlier one, and the first change that broke it."""

from msgspec import Struct

from otel_prefixcache.engine.diff.blocks import describe, same_head
from otel_prefixcache.engine.diff.changes import MECHANICAL, common_prefix
from otel_prefixcache.engine.diff.conversations import conversation_change
from otel_prefixcache.engine.diff.heads import system_change, tools_change
from otel_prefixcache.engine.diff.options import model_change, scope_change, settings_change
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import ASSISTANT, DIGEST_BYTES, RESULT, Prompt, column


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

    def explain(self) -> Break | None:
        """The earliest observed change in cache order."""
        earlier, later = self.earlier, self.later
        miss = model_change(earlier, later) or scope_change(earlier, later)
        if not (miss or self.same_head):
            miss = tools_change(earlier, later)
        if miss:
            return miss
        system = None if self.same_head else system_change(earlier, later)
        setting = settings_change(earlier, later)
        # Speed is rendered before the system prompt, and the other settings after it.
        miss = setting if setting and setting.path == "speed" else system or setting
        if miss or self.shared >= self.stable:
            return miss
        return conversation_change(earlier, later, self.shared, self.stable)


def compare_prompts(earlier: Prompt, later: Prompt) -> Comparison:
    if later.server_side:
        old_head, new_head = (column(p.envelope.rows, "digest") for p in (earlier, later))
        kept = later.envelope.inherits_head or old_head == new_head
        return Comparison(earlier, later, earlier.end, earlier.end, kept)
    if earlier.opening == later.opening and later.digests.startswith(earlier.digests):
        return Comparison(earlier, later, earlier.end, earlier.end, True)
    old, new = (p.digests_of(p.opening, p.end) for p in (earlier, later))
    shared = earlier.opening + common_prefix(old, new) // DIGEST_BYTES
    stable = _stable_end(earlier, later, shared)
    return Comparison(earlier, later, shared, stable, same_head(earlier, later))


def _stable_end(earlier: Prompt, later: Prompt, shared: int) -> int:
    """Where the volatile tail of `earlier` begins: what it added last and `later` does not keep."""
    start = max(earlier.open_end, earlier.opening)
    # A marker further up says nothing of where the tail begins.
    marked = earlier.marked_end > earlier.opening and earlier.marked_end >= start
    if shared >= start:
        if shared == earlier.end or (marked and shared >= earlier.marked_end):
            return shared
        if _is_volatile(earlier, later, shared, marked):
            return shared
        start = shared + 1
    # Something older changed, so what was kept has to be told from the blocks themselves.
    kept = set(later.column("identity", shared + later.opening - earlier.opening))
    last = earlier.column("identity", start)
    while last and last[-1] not in kept:
        last.pop()
    return start + len(last)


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
    if earlier.row(at).form == RESULT:
        return old[0] not in new
    return new[0] in old or describe(earlier, at, later, there).change not in MECHANICAL
