"""Landmarks in one prompt, and how a block of one prompt differs from a block of another."""

import re
from collections.abc import Iterator
from typing import Final

from otel_prefixcache.engine.diff.changes import MECHANICAL, Difference, as_text, compare, presence
from otel_prefixcache.model.breaks import Break, Change, Layer
from otel_prefixcache.model.prompt import ASSISTANT, Prompt

_FEW_WORDS: Final = 0.1  # of a block
_STAMP_CHARACTERS: Final = 100  # what a few times and ids take up, however short their block
_LONG_TEXT: Final = 2000  # characters
_PHRASES: Final = 12
_PHRASE: Final = re.compile(r"[^\s\d][^\r\n\d]{0,30}[^\s\d]")
_PHRASE_REACH: Final = 160  # characters in which the longest phrase is sought
_ASSISTANTS: Final = bytes([ASSISTANT])


def reply_start(prompt: Prompt, stop: int) -> int:
    """Where the run of assistant blocks that ends at `stop` begins."""
    return len(prompt.roles[:stop].rstrip(_ASSISTANTS))


def replies(prompt: Prompt) -> Iterator[tuple[int, int]]:
    """Where each run of assistant blocks starts and stops, latest first."""
    stop = prompt.open_end
    while stop > prompt.opening:
        start = reply_start(prompt, stop)
        yield start, stop
        stop = prompt.roles.rfind(ASSISTANT, 0, start) + 1


def question(prompt: Prompt) -> int:
    """The block after the last reply, or a first turn's last block that is likely to be resent."""
    if prompt.has_history:
        return prompt.open_end
    last = min(prompt.tail, prompt.end - 1) - (prompt.marked_end == prompt.tail)
    return max(prompt.opening, last)


def length(prompt: Prompt) -> int:
    """The conversation's, in blocks."""
    return prompt.end - prompt.opening


def much_shorter(earlier: Prompt, later: Prompt) -> bool:
    """Whether the conversation lost over half of its blocks, or some and over half of its size."""
    if length(earlier) >= 2 * length(later) + 2:
        return True
    if not earlier.has_history or length(earlier) < length(later) + 2:
        return False
    # Up to the last reply only, since a volatile tail can be of any size.
    history = earlier.size_of(earlier.opening, earlier.open_end)
    return history > 2 * later.size_of(later.opening, later.end)


def same_head(earlier: Prompt, later: Prompt) -> bool:
    return earlier.digests_of(0, earlier.opening) == later.digests_of(0, later.opening)


def describe(
    earlier: Prompt, at: int, later: Prompt, there: int, change: Change | None = None
) -> Difference:
    """The difference between two blocks. Without the earlier bytes, only its block is known."""
    old = earlier.source.block(at) if earlier.source and at < earlier.end else None
    new = later.source.block(there) if later.source and there < later.end else None
    if change == "removed" and old:
        return presence(old.path, old.value, None)
    if new is None:
        return Difference(later.path(later.end - 1) or "", None, change or "removed", None)
    if change == "added":
        return presence(new.path, None, new.value)
    if old is None:
        return Difference(new.path, None, change or "edited", None)
    difference = compare(old.value, new)
    return Difference(new.path, None, change, difference.excerpt) if change else difference


def slight_edit(earlier: Prompt, at: int, later: Prompt, there: int) -> Change | None:
    """The kind of change between two blocks that are nearly the same."""
    if not (earlier.source and later.source and at < earlier.end and there < later.end):
        return None
    old, new = earlier.source.block(at), later.source.block(there)
    edit = compare(old.value, new)
    if edit.changed_share <= _FEW_WORDS:
        return edit.change
    if edit.change in ("timestamp", "identifier"):
        # A timestamp at the top of two otherwise different prompts does not make them one.
        return edit.change if _mostly_kept(as_text(old.value), as_text(new.value)) else None
    return edit.change if edit.change in MECHANICAL else None


def _mostly_kept(old: str, new: str) -> bool:
    # Any two long texts have most of their words in common, and are slow to split.
    if len(old) > _LONG_TEXT and _has_other_phrases(old, new):
        return False
    kept = set(new.split())
    gone = sum(len(word) for word in old.split() if word not in kept)
    return gone <= _STAMP_CHARACTERS + _FEW_WORDS * len(old)


def _has_other_phrases(old: str, new: str) -> bool:
    """Samples phrases that changed figures, line ends and an order of lines would leave whole."""
    lost = 0
    for start in range(0, len(old), len(old) // _PHRASES + 1):
        phrases = _PHRASE.findall(old, start, start + _PHRASE_REACH)
        lost += max(phrases, key=len, default="") not in new
        if 2 * lost > _PHRASES:
            return True
    return False


def as_miss(cause: str, layer: Layer, difference: Difference) -> Break:
    path, offset, change, excerpt, _ = difference
    # With the earlier bytes gone, the kind of edit is unknown.
    known = excerpt is not None or change != "edited"
    return Break(cause, layer, change if known else None, path or None, offset, excerpt)
