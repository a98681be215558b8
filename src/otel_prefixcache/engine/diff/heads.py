"""How the tools and system prompts of two requests differ, and whether they are one agent's."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import as_break, describe, slight_edit
from otel_prefixcache.engine.diff.changes import MECHANICAL, common_prefix
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.prompt import ROW_BYTES, Prompt

_MOST_BLOCKS: Final = 8  # that can differ between heads that are alike
_MOST_EDITS: Final = 4  # that are described in one layer


def tools_breaks(earlier: Prompt, later: Prompt) -> list[Break]:
    """A tool is known by its name, so an edited one is still the same tool."""
    old_rows, new_rows = (p.rows[: p.envelope.tool_count * ROW_BYTES] for p in (earlier, later))
    if old_rows == new_rows:
        return []
    old, new = (p.column("identity", 0, p.envelope.tool_count) for p in (earlier, later))
    old_digests = earlier.column("digest", 0, len(old))
    was_at = {name: at for at, name in enumerate(old)}
    changes: list[tuple[int, int, Change | None]] = []  # the place in each prompt, and the kind
    if old != new:
        at = common_prefix(old, new)
        changes.append((at, at, _membership_change(old[at:], new[at:])))
        kept = [(was_at[name], there) for there, name in enumerate(new) if name in was_at]
        moved = (now for now, before in zip(kept, sorted(kept), strict=True) if now != before)
        if changes[0][2] != "reordered" and (first_moved := next(moved, None)):
            changes.append((*first_moved, "reordered"))
    unchanged = set(old_digests)
    changes += [
        (was_at[name], there, None)
        for there, (name, digest) in enumerate(zip(new, later.column("digest"), strict=False))
        if name in was_at and digest not in unchanged
    ][:_MOST_EDITS]
    if not changes and old_digests != (new_digests := later.column("digest", 0, len(new))):
        at = common_prefix(old_digests, new_digests)  # tools of one name changed places
        changes.append((at, at, "reordered"))
    breaks = []
    for at, there, change in sorted(changes, key=lambda each: each[1]):
        difference = describe(earlier, at, later, there, change)
        if there == len(new) and not earlier.source:
            difference = difference._replace(path="tools")
        breaks.append(as_break("tools_changed", "tools", difference, min(at, there)))
    return breaks


def system_breaks(earlier: Prompt, later: Prompt) -> list[Break]:
    """Past the system prompt's first breakpoint lies the context."""
    start, there = earlier.envelope.tool_count, later.envelope.tool_count
    old_end = len(earlier.envelope.rows) // ROW_BYTES if later.server_side else earlier.opening
    context = earlier.system_end if earlier.system_end > start else old_end + 1
    at, breaks = start, list[Break]()
    while len(breaks) < _MOST_EDITS:
        old, new = (
            earlier.column("digest", at, old_end),
            later.column("digest", there, later.opening),
        )
        if old == new:
            break
        same = common_prefix(old, new)
        at, there, change = at + same, there + same, _membership_change(old[same:], new[same:])
        difference = describe(earlier, at, later, there, change)
        if there == later.opening and not earlier.source:
            difference = difference._replace(path="")
        if at >= context and earlier.marks[context - 1]:
            breaks.append(as_break("context_changed", "context", difference, at))
        else:
            breaks.append(as_break("system_changed", "system", difference, at))
        if change == "reordered":
            break
        at, there = at + (change != "added"), there + (change != "removed")
    return breaks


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
