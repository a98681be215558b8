"""Changes outside the prompt's text that lose the cache: the model, the scope and settings."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import as_break
from otel_prefixcache.engine.diff.changes import Difference, compare_text, presence
from otel_prefixcache.model.breaks import Break, Change, Layer
from otel_prefixcache.model.prompt import Effect, Prompt, column

_CAUSES: Final[dict[Effect, tuple[str, Layer]]] = {
    "scope": ("scope_changed", "settings"),
    "system": ("settings_changed", "settings"),
    "history": ("settings_changed", "settings"),
    "maybe_settings": ("settings_changed", "settings"),
    "maybe_tools": ("tools_changed", "tools"),
    "maybe_system": ("system_changed", "system"),
}


def model_break(earlier: Prompt, later: Prompt) -> tuple[Break, ...]:
    if earlier.model == later.model:
        return ()
    edit = compare_text("model", earlier.model or "", later.model or "")
    return (Break("model_changed", "settings", "edited", "model", None, edit.excerpt),)


def setting_breaks(earlier: Prompt, later: Prompt, *effects: Effect) -> list[Break]:
    """The settings with any of these effects that differ, in the body and then outside it."""
    old, new = earlier.envelope.settings, later.envelope.settings
    if old == new and earlier.route == later.route:
        return []
    breaks = [
        as_break(
            *_CAUSES[each.effect], _difference(earlier, later, path), _lost(earlier, each.effect)
        )
        for path, each in (new | old).items()
        if each.effect in effects and old.get(path) != new.get(path)
    ]
    if "scope" in effects:
        for name in ("endpoint", "workspace"):
            before, after = getattr(earlier.route, name), getattr(later.route, name)
            if before and after and before != after:
                breaks.append(Break("scope_changed", "settings", "edited", name))
    before, after = earlier.route.betas, later.route.betas
    if "history" in effects and set((before or "").split(",")) != set((after or "").split(",")):
        edit = compare_text("betas", before, after) if before and after else None
        difference = edit or presence("betas", before, after)
        breaks.append(as_break("settings_changed", "settings", difference, earlier.opening))
    return breaks


def _lost(prompt: Prompt, effect: Effect) -> int:
    """The first block that a change with this effect is sure to lose, if it loses any."""
    if effect == "scope":
        return 0
    return prompt.envelope.tool_count if effect == "system" else prompt.opening


def _difference(earlier: Prompt, later: Prompt, path: str) -> Difference:
    old, new = (prompt.envelope.settings.get(path) for prompt in (earlier, later))
    change: Change = "edited" if old and new else "added" if new else "removed"
    if "scope" in (old and old.effect, new and new.effect):
        return Difference(path, None, change, None)  # a cache key may name a user
    before, after = (p.source.setting(path) if p.source else None for p in (earlier, later))
    if before is not None and after is not None:
        return compare_text(path, before, after)
    if change != "edited" and (before or after):
        return presence(path, before, after)
    return Difference(path, None, change, None)


def image_break(earlier: Prompt, later: Prompt, edited: range) -> tuple[Break, ...]:
    """The first image came, or the last went, other than by an edit of the blocks `edited`."""
    if later.server_side:
        return ()
    old, new = (column(p.rows, "image").tobytes().find(1) for p in (earlier, later))
    if (old < 0) == (new < 0) or old in edited:
        return ()
    change: Change = "added" if old < 0 else "removed"
    path = later.path(new) if old < 0 else earlier.path(old)
    return (Break("settings_changed", "settings", change, path, at=earlier.opening),)
