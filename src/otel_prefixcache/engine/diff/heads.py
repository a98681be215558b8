"""How the tools and system prompts of two requests differ, and whether they are one agent's."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import as_miss, describe, slight_edit
from otel_prefixcache.engine.diff.changes import MECHANICAL, common_prefix
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.prompt import ROW_BYTES, Prompt

_MOST_BLOCKS: Final = 8  # that can differ between heads that are alike


def tools_change(earlier: Prompt, later: Prompt) -> Break | None:
    old_end, new_end = earlier.envelope.tool_count, later.envelope.tool_count
    old, new = earlier.column("digest", 0, old_end), later.column("digest", 0, new_end)
    if old == new:
        return None
    at = common_prefix(old, new)
    # A tool is known by its name, so an edited one is still the same tool.
    change = _membership_change(
        earlier.column("identity", at, old_end), later.column("identity", at, new_end)
    )
    difference = describe(earlier, at, later, at, change)
    if at == new_end and not earlier.source:
        difference = difference._replace(path="tools")
    return as_miss("tools_changed", "tools", difference)


def system_change(earlier: Prompt, later: Prompt) -> Break | None:
    """For two prompts with the same tools. Past the system's first breakpoint lies the context."""
    start = earlier.envelope.tool_count
    old_end = len(earlier.envelope.rows) // ROW_BYTES if later.server_side else earlier.opening
    old, new = (
        earlier.column("digest", start, old_end),
        later.column("digest", start, later.opening),
    )
    if old == new:
        return None
    same = common_prefix(old, new)
    at = start + same
    difference = describe(earlier, at, later, at, _membership_change(old[same:], new[same:]))
    if at == later.opening and not earlier.source:
        difference = difference._replace(path="")
    if at >= earlier.system_end > start and earlier.marks[earlier.system_end - 1]:
        return as_miss("context_changed", "context", difference)
    return as_miss("system_changed", "system", difference)


def _membership_change(old: list[int], new: list[int]) -> Change | None:
    """Whether the first of these moved, came or went. None if it was edited where it stands."""
    if not (old and new):
        return "added" if new else "removed"
    stays, was_there = old[0] in new, new[0] in old
    if old[0] == new[0] or not (stays or was_there):
        return None
    return "reordered" if stays and was_there else "added" if stays else "removed"


def head_edits(earlier: Prompt, later: Prompt) -> list[Change] | None:
    """How two heads with the same blocks differ. None if they are not alike."""
    tools = earlier.envelope.tool_count
    if (tools, earlier.opening) != (later.envelope.tool_count, later.opening):
        return None
    old, new = (prompt.column("digest", 0, prompt.opening) for prompt in (earlier, later))
    moved = set(old) & set(new)
    gone, come = ([i for i, d in enumerate(side) if d not in moved] for side in (old, new))
    if len(gone) != len(come) or len(gone) > _MOST_BLOCKS:
        return None
    edits = [slight_edit(earlier, at, later, there) for at, there in zip(gone, come, strict=True)]
    return None if None in edits else [edit for edit in edits if edit]


def differ_by_accident(old: Prompt, new: Prompt) -> bool:
    """Whether two heads are the same but for times, ids, order and formatting."""
    edits = head_edits(old, new)
    return edits is not None and MECHANICAL.issuperset(edits)


def heads_related(old: Prompt, new: Prompt) -> bool:
    """Whether nothing in the two heads says that they belong to different agents."""
    if not (old.opening and new.opening):
        return True
    return _share_a_block(old, 0, new, 0) or head_edits(old, new) is not None


def systems_related(old: Prompt, new: Prompt) -> bool:
    """The same for the system prompts alone, since different agents often have the same tools."""
    old_start, new_start = old.envelope.tool_count, new.envelope.tool_count
    neither_has_one = (old_start, new_start) == (old.opening, new.opening)
    return neither_has_one or _share_a_block(old, old_start, new, new_start)


def _share_a_block(old: Prompt, old_start: int, new: Prompt, new_start: int) -> bool:
    return any(
        set(old.column(name, old_start, old.opening))
        & set(new.column(name, new_start, new.opening))
        for name in ("identity", "lead")
    )
