"""What a later prompt kept of an earlier one, and the first change that broke it."""

from typing import Final

from msgspec import Struct
from msgspec.json import decode

from otel_prefixcache.analysis.changes import (
    MECHANICAL,
    Difference,
    common_prefix,
    compare,
    compare_text,
    presence,
)
from otel_prefixcache.prompt import (
    ASSISTANT,
    COMPACTION,
    DIGEST_BYTES,
    RESULT,
    ROW_BYTES,
    THINKING,
    USER,
    Prompt,
    column,
)
from otel_prefixcache.records import Change, Layer, Miss

_LAYER_CAUSES: Final[dict[Layer, str]] = {
    "tools": "tools_changed",
    "system": "system_changed",
    "context": "context_changed",
    "history": "history_rewritten",
}
_SUMMARY_SIZE: Final = 250  # anything shorter that replaces messages is a notice, not a summary
_SIMILAR: Final = 0.5  # the most of a block that an edit can touch and leave it recognisable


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

    def explain(self) -> Miss | None:
        """The earliest observed change in cache order."""
        earlier, later = self.earlier, self.later
        if earlier.model != later.model:
            edit = compare_text("model", earlier.model or "", later.model or "")
            return Miss("model_changed", "settings", "edited", "model", None, edit.excerpt)
        if miss := _scope_change(earlier, later):
            return miss
        head = None if self.same_head else _head_change(earlier, later)
        if head and head.layer == "tools":
            return head
        setting = _setting_change(earlier.envelope.settings, later.envelope.settings)
        if head and not (setting and setting.path == "speed"):
            return head
        if later.api == "messages":
            setting = setting or _betas_change(earlier, later) or _image_change(earlier, later)
        if setting or self.shared >= self.stable:
            return setting
        return self._conversation_change()

    def hint(self) -> Miss | None:
        """A change that only some servers mind, for a miss that nothing else explains."""
        earlier, later = self.earlier, self.later
        miss = _setting_change(earlier.envelope.hints, later.envelope.hints)
        if miss and miss.path == "tools":
            return Miss("tools_changed", "tools", "edited", "tools")
        if miss and miss.path and miss.path.startswith("system"):
            return Miss(
                "system_changed", "system", miss.change, miss.path, miss.offset, miss.excerpt
            )
        return miss or _image_change(earlier, later)

    def _conversation_change(self) -> Miss:
        earlier, later, at = self.earlier, self.later, self.shared
        there = at + self.shift
        old = earlier.column("identity", at, self.stable)
        new = later.column("identity", there)
        layer: Layer = "context" if at < earlier.first_reply else "history"
        dropped, inserted = _realign(old, new)
        gone = earlier.roles[at : at + dropped]
        if COMPACTION in later.column("form", there, there + inserted):
            return _miss("compaction", "history", self._at(at, there, "removed"))
        if ASSISTANT in gone and set(earlier.column("form", at, at + dropped)) != {THINKING}:
            # Replies that open with the same words part in mid-message.
            whole_messages = (
                at + dropped == earlier.end or earlier.row(at + dropped).span or USER in gone
            )
            if inserted and (much_shorter(earlier, later) or self._summarises(dropped, inserted)):
                return _miss("compaction", "history", self._at(at, there, "removed"))
            shrank = whole_messages and dropped > max(inserted, 1) and not self._swapped(old, new)
            if shrank and not (inserted and _resembles(earlier, at, later, there)):
                return _miss("history_trimmed", "history", self._at(at, there, "removed"))
        opener_gone = at + dropped == earlier.first_reply < earlier.end and earlier.row(at).span
        if opener_gone and not inserted:
            return _miss("history_trimmed", "history", self._at(at, there, "removed"))
        change: Change | None = None
        if self._swapped(old, new):
            change = "reordered"
        elif dropped and not inserted:
            change = "removed"
        elif inserted and not dropped:
            change = "added"
        return _miss(_LAYER_CAUSES[layer], layer, self._at(at, there, change))

    def _summarises(self, dropped: int, inserted: int) -> bool:
        at, there = self.shared, self.shared + self.shift
        size = self.later.size_of(there, there + inserted)
        return (
            dropped > inserted + 1
            and _SUMMARY_SIZE <= size < self.earlier.size_of(at, at + dropped)
            and not _resembles(self.earlier, at, self.later, there)
        )

    @staticmethod
    def _swapped(old: list[int], new: list[int]) -> bool:
        return bool(new) and old[0] != new[0] and sorted(old) == sorted(new[: len(old)])

    def _at(self, at: int, there: int, change: Change | None) -> Difference:
        return describe(self.earlier, at, self.later, there, change)


def compare_prompts(earlier: Prompt, later: Prompt) -> Comparison:
    if later.server_side:
        fields = earlier.envelope.rows, later.envelope.rows
        same_head = later.envelope.inherits_head or (
            column(fields[0], "digest") == column(fields[1], "digest")
        )
        return Comparison(earlier, later, earlier.end, earlier.end, same_head)
    if earlier.opening == later.opening and later.digests.startswith(earlier.digests):
        return Comparison(earlier, later, earlier.end, earlier.end, True)
    same_head = earlier.digests_of(0, earlier.opening) == later.digests_of(0, later.opening)
    old, new = (p.digests_of(p.opening, p.end) for p in (earlier, later))
    shared = earlier.opening + common_prefix(old, new) // DIGEST_BYTES
    return Comparison(earlier, later, shared, _stable_end(earlier, later, shared), same_head)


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


def much_shorter(earlier: Prompt, later: Prompt) -> bool:
    return earlier.end - earlier.opening >= 2 * (later.end - later.opening) + 2


def _realign(old: list[int], new: list[int]) -> tuple[int, int]:
    """How many blocks to skip on each side before the two run together again."""
    if new and old[0] == new[0]:
        return 1, 1  # the same call or result, edited
    positions: dict[int, list[int]] = {}
    for position, identity in enumerate(old):
        positions.setdefault(identity, []).append(position)
    fallback = None
    for inserted, identity in enumerate(new):
        # Short messages repeat, so the block after a match has to match too.
        for dropped in positions.get(identity, ())[:64]:
            if old[dropped + 1 : dropped + 2] in ([], new[inserted + 1 : inserted + 2]):
                return fallback if fallback and sum(fallback) <= 2 else (dropped, inserted)
            if len(positions[identity]) == 1:
                return dropped, inserted
            fallback = fallback or (dropped, inserted)
    return fallback or (len(old), len(new))


def _resembles(earlier: Prompt, at: int, later: Prompt, there: int) -> bool:
    return describe(earlier, at, later, there).changed_share <= _SIMILAR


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


def _miss(cause: str, layer: Layer, difference: Difference) -> Miss:
    path, offset, change, excerpt, _ = difference
    # With the earlier bytes gone, the kind of edit is unknown.
    known = excerpt is not None or change != "edited"
    return Miss(cause, layer, change if known else None, path or None, offset, excerpt)


def _head_change(earlier: Prompt, later: Prompt) -> Miss | None:
    old_tools, new_tools = earlier.envelope.tool_count, later.envelope.tool_count
    old_end = len(earlier.envelope.rows) // ROW_BYTES if later.server_side else earlier.opening
    for old_span, new_span in (
        ((0, old_tools), (0, new_tools)),
        ((old_tools, old_end), (new_tools, later.opening)),
    ):
        old, new = earlier.column("digest", *old_span), later.column("digest", *new_span)
        if old == new:
            continue
        same = common_prefix(old, new)
        at, there = old_span[0] + same, new_span[0] + same
        tools = old_span == (0, old_tools) and new_span == (0, new_tools)
        if tools:  # a tool is known by its name, so an edited one is still the same tool
            old, new = earlier.column("identity", *old_span), later.column("identity", *new_span)
        change = _membership_change(old[same:], new[same:])
        layer: Layer = "tools" if tools else "system"
        if not tools and at >= earlier.system_end > old_tools and at > old_tools:
            marked = earlier.marks[earlier.system_end - 1]
            layer = "context" if marked else layer
        difference = describe(earlier, at, later, there, change)
        if change == "removed" and not earlier.source and there >= new_span[1]:
            difference = difference._replace(path="tools" if tools else "")
        return _miss(_LAYER_CAUSES[layer], layer, difference)
    return None


def _membership_change(old: list[int], new: list[int]) -> Change | None:
    """Whether the first of these moved, came or went. None if it was edited where it stands."""
    if not (old and new):
        return "added" if new else "removed"
    stays, was_there = old[0] in new, new[0] in old
    if old[0] == new[0] or (stays is was_there is False):
        return None
    return "reordered" if stays and was_there else "added" if stays else "removed"


def _setting_change(old: dict[str, bytes], new: dict[str, bytes]) -> Miss | None:
    if old == new:
        return None
    path = next(p for p in ("speed", *new, *old) if old.get(p) != new.get(p))
    before, after = (decode(values[path]) if path in values else None for values in (old, new))
    if before is None or after is None:
        return _miss("settings_changed", "settings", presence(path, before, after))
    if type(before) is not str or type(after) is not str:
        before, after = old[path].decode(), new[path].decode()
    return _miss("settings_changed", "settings", compare_text(path, before, after))


def _betas_change(earlier: Prompt, later: Prompt) -> Miss | None:
    old, new = earlier.route.betas, later.route.betas
    if old == new or set((old or "").split(",")) == set((new or "").split(",")):
        return None
    difference = compare_text("betas", old, new) if old and new else presence("betas", old, new)
    return _miss("settings_changed", "settings", difference)


def _image_change(earlier: Prompt, later: Prompt) -> Miss | None:
    """Anthropic renders messages differently once the prompt holds any image."""
    if later.server_side:
        return None
    old, new = (column(p.rows, "image").tobytes().find(1) for p in (earlier, later))
    if (old < 0) == (new < 0):
        return None
    if old < 0:
        return Miss("settings_changed", "settings", "added", later.path(new))
    return Miss("settings_changed", "settings", "removed", earlier.path(old))


def _scope_change(earlier: Prompt, later: Prompt) -> Miss | None:
    old_key, new_key = earlier.envelope.cache_key, later.envelope.cache_key
    if old_key != new_key:
        change: Change = "edited" if old_key and new_key else "added" if new_key else "removed"
        return Miss("scope_changed", "settings", change, "prompt_cache_key")
    for name in ("endpoint", "workspace"):
        old, new = getattr(earlier.route, name), getattr(later.route, name)
        if old and new and old != new:
            return Miss("scope_changed", "settings", "edited", name)
    return None
