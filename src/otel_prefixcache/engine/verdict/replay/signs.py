"""Ties each change between two prompts to the break that reports it."""

from collections.abc import Iterator, Sequence

from otel_prefixcache.engine.verdict.replay.calls import (
    MODEL,
    TOOL_LIST,
    TOOL_ORDER,
    TRIM,
    Frame,
    Sign,
)
from otel_prefixcache.engine.verdict.replay.edits import Splice
from otel_prefixcache.engine.verdict.replay.faults import is_whole_tool
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import ASSISTANT, THINKING, Prompt

Named = tuple[Sign, Break, bool]
_IN_BLOCKS = ("system_changed", "context_changed", "history_rewritten", "history_trimmed")


def frame_of(prompt: Prompt) -> Frame:
    route = prompt.route
    frame: Frame = {
        MODEL: ("scope", prompt.model),
        "endpoint": ("scope", route.endpoint),
        "workspace": ("scope", route.workspace),
        "betas": ("history", sorted(set((route.betas or "").split(",")))),
    }
    return frame | {path: (s.effect, s.digest) for path, s in prompt.envelope.settings.items()}


def setting_signs(old: Frame, new: Frame, breaks: Sequence[Break]) -> Iterator[Named]:
    for found in breaks:
        if found.path and old.get(found.path) != new.get(found.path):
            yield ("setting", found.path), found, True


def tool_signs(earlier: Prompt, later: Prompt, breaks: Sequence[Break]) -> Iterator[Named]:
    edits = []
    for found in (each for each in breaks if each.cause == "tools_changed"):
        if is_whole_tool(found) and found.change in ("reordered", "added", "removed"):
            yield (TOOL_ORDER if found.change == "reordered" else TOOL_LIST), found, True
        else:
            edits.append(found)
    if not edits:
        return
    before = {
        (row := earlier.row(i)).identity: row.digest for i in range(earlier.envelope.tool_count)
    }
    for index in range(later.envelope.tool_count):
        row = later.row(index)
        if before.get(row.identity, row.digest) != row.digest:
            path = later.path(index) or ""
            own = [each for each in edits if (each.path or "").startswith(path)]
            yield ("tool", row.identity), (own or edits)[-1], bool(own)


def sign_of(earlier: Prompt, forms: bytes, splice: Splice, *, in_system: bool) -> Sign:
    at, dropped, _, inserted = splice
    if in_system:
        return "system", at - earlier.envelope.tool_count if splice.in_place else "list"
    if splice.in_place and at < earlier.first_reply:
        return "context", at - earlier.opening
    if splice.in_place:
        return "history", (earlier.roles[at], forms[at])
    gone = slice(at, at + dropped)
    if dropped > inserted and ASSISTANT in earlier.roles[gone] and set(forms[gone]) != {THINKING}:
        return TRIM
    return "context" if at < earlier.first_reply else "history", dropped > inserted


def block_signs(changes: Sequence[tuple[Splice, Sign]], breaks: Sequence[Break]) -> Iterator[Named]:
    """The verdict names only the first change of each kind, so the rest go with one like them."""
    breaks = [each for each in breaks if each.cause in _IN_BLOCKS]
    trims = [each for each in breaks if each.cause == "history_trimmed"]
    edits = {each.at: each for each in breaks if each.cause != "history_trimmed"}
    seen = set()
    for splice, sign in changes:
        if sign == TRIM and trims:
            yield sign, trims[0], True
        elif splice.at in edits:
            yield sign, edits[splice.at], True
        elif sign not in seen:
            seen.add(sign)
            alike = [each for each in edits.values() if each.layer == sign[0]]
            others = [each for each in edits.values() if each.layer != "system"]
            if likeliest := alike or (others if sign[0] == "system" else trims or others):
                # A trim that was cut in two, or a notice that stands for the trimmed messages.
                yield sign, likeliest[0], False
