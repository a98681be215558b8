"""Landmarks in one prompt, and how a block of one prompt differs from a block of another."""

import re
from collections.abc import Iterator
from typing import Final

from otel_prefixcache.engine.diff.changes import (
    MECHANICAL,
    Difference,
    common_prefix,
    difference_of,
    presence,
)
from otel_prefixcache.engine.diff.prints import change_since
from otel_prefixcache.model.breaks import Break, Change, Layer
from otel_prefixcache.model.prompt import ASSISTANT, DIGEST_BYTES, Prompt, RequestText
from otel_prefixcache.model.scratch import once_per_call

_FEW_WORDS: Final = 0.1  # of a block
_STAMP_CHARACTERS: Final = 100  # what a few times and ids take up, however short their block
_LONG_TEXT: Final = 2000  # characters
_PHRASES: Final = 12
_MOST_LOST_PHRASES: Final = 3
_PHRASE: Final = re.compile(r"[^\s\d][^\r\n\d]{0,30}[^\s\d]")
_PHRASE_REACH: Final = 160  # characters in which the longest phrase is sought
_ASSISTANTS: Final = bytes([ASSISTANT])
_ONLY_ASSISTANTS: Final = bytes.maketrans(b"tsu", b"   ")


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


def count_replies(prompt: Prompt, start: int = 0) -> int:
    """How many runs of assistant blocks there are from block `start` on."""
    return (b" " + prompt.roles[start:].translate(_ONLY_ASSISTANTS)).count(b" a")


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


def shared_blocks(earlier: Prompt, later: Prompt) -> int:
    """How many blocks the two conversations begin with alike."""
    old, new = (
        earlier.digests_of(earlier.opening, earlier.end),
        later.digests_of(later.opening, later.end),
    )
    return (len(old) if new.startswith(old) else common_prefix(old, new)) // DIGEST_BYTES


def describe(
    earlier: Prompt, at: int, later: Prompt, there: int, change: Change | None = None
) -> Difference:
    """The difference between two blocks. Without the earlier bytes, only its block is known."""
    old = earlier.source.block(at) if earlier.source and at < earlier.end else None
    new = later.source.block(there) if later.source and there < later.end else None
    if change == "removed" and old:
        return presence(old.path, old.text(), None)
    if new is None:
        return Difference(later.path(later.end - 1) or "", None, change or "removed", None)
    if change == "added":
        return presence(new.path, None, new.text())
    if not (old and earlier.source and later.source):
        change = change or _change_by_print(earlier, at, later, there) or "edited"
        return Difference(new.path, None, change, None, 0.0 if change in MECHANICAL else 1.0)
    difference = _edit(earlier.source, at, later.source, there)
    return Difference(new.path, None, change, difference.excerpt) if change else difference


@once_per_call
def _edit(earlier: RequestText, at: int, later: RequestText, there: int) -> Difference:
    return difference_of(later.block(there).contrast(earlier.block(at)))


def slight_edit(earlier: Prompt, at: int, later: Prompt, there: int) -> Change | None:
    """The kind of change between two blocks that are nearly the same."""
    if not earlier.source:
        change = _change_by_print(earlier, at, later, there)
        return change if change in MECHANICAL else None
    if not (later.source and at < earlier.end and there < later.end):
        return None
    edit = _edit(earlier.source, at, later.source, there)
    if edit.changed_share <= _FEW_WORDS:
        return edit.change
    if edit.change in ("timestamp", "identifier"):
        # A timestamp at the top of two otherwise different prompts does not make them one.
        old, new = earlier.source.block(at), later.source.block(there)
        return edit.change if _mostly_kept(old.text(), new.text()) else None
    return edit.change if edit.change in MECHANICAL else None


def _mostly_kept(old: str, new: str) -> bool:
    # Any two long texts have most of their words in common, and are slow to split.
    if len(old) > _LONG_TEXT:
        return _keeps_phrases(old, new)
    kept = set(new.split())
    gone = sum(len(word) for word in old.split() if word not in kept)
    return gone <= _STAMP_CHARACTERS + _FEW_WORDS * len(old)


def _keeps_phrases(old: str, new: str) -> bool:
    """Samples phrases that changed figures, line ends and an order of lines would leave whole."""
    lost = 0
    for start in range(0, len(old), len(old) // _PHRASES + 1):
        phrases = _PHRASE.findall(old, start, start + _PHRASE_REACH)
        lost += max(phrases, key=len, default="") not in new
        if lost > _MOST_LOST_PHRASES:
            return False
    return True


def as_break(cause: str, layer: Layer, difference: Difference, at: int) -> Break:
    path, offset, change, excerpt, _ = difference
    # With the earlier bytes gone, the kind of edit to a text is unknown.
    known = excerpt is not None or change != "edited" or layer == "settings"
    return Break(cause, layer, change if known else None, path or None, offset, excerpt, at)


def _change_by_print(earlier: Prompt, at: int, later: Prompt, there: int) -> Change | None:
    if not (earlier.prints and later.source and at < earlier.end and there < later.end):
        return None
    return change_since(
        earlier.prints.get(earlier.row(at).digest), later.source.block(there).text()
    )
