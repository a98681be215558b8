"""Changes outside the prompt's text that lose the cache: the model, the scope and settings."""

from msgspec.json import decode

from otel_prefixcache.engine.diff.blocks import as_miss
from otel_prefixcache.engine.diff.changes import compare_text, presence
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.prompt import Prompt, column


def model_change(earlier: Prompt, later: Prompt) -> Break | None:
    if earlier.model == later.model:
        return None
    edit = compare_text("model", earlier.model or "", later.model or "")
    return Break("model_changed", "settings", "edited", "model", None, edit.excerpt)


def scope_change(earlier: Prompt, later: Prompt) -> Break | None:
    old_key, new_key = earlier.envelope.cache_key, later.envelope.cache_key
    if old_key != new_key:
        change: Change = "edited" if old_key and new_key else "added" if new_key else "removed"
        return Break("scope_changed", "settings", change, "prompt_cache_key")
    for name in ("endpoint", "workspace"):
        old, new = getattr(earlier.route, name), getattr(later.route, name)
        if old and new and old != new:
            return Break("scope_changed", "settings", "edited", name)
    return None


def settings_change(earlier: Prompt, later: Prompt) -> Break | None:
    miss = _field_change(earlier.envelope.settings, later.envelope.settings)
    if miss or later.api != "messages":
        return miss
    return _betas_change(earlier, later) or _image_change(earlier, later)


def hinted_change(earlier: Prompt, later: Prompt) -> Break | None:
    """A change that only some servers mind, for a miss that nothing else explains."""
    miss = _field_change(earlier.envelope.hints, later.envelope.hints)
    if miss and miss.path == "tools":
        return Break("tools_changed", "tools", "edited", "tools")
    if miss and miss.path and miss.path.startswith("system"):
        return Break("system_changed", "system", miss.change, miss.path, miss.offset, miss.excerpt)
    return miss or _image_change(earlier, later)


def _field_change(old: dict[str, bytes], new: dict[str, bytes]) -> Break | None:
    if old == new:
        return None
    path = next(p for p in ("speed", *new, *old) if old.get(p) != new.get(p))
    before, after = (decode(values[path]) if path in values else None for values in (old, new))
    if before is None or after is None:
        return as_miss("settings_changed", "settings", presence(path, before, after))
    if type(before) is not str or type(after) is not str:
        before, after = old[path].decode(), new[path].decode()
    return as_miss("settings_changed", "settings", compare_text(path, before, after))


def _betas_change(earlier: Prompt, later: Prompt) -> Break | None:
    old, new = earlier.route.betas, later.route.betas
    if old == new or set((old or "").split(",")) == set((new or "").split(",")):
        return None
    difference = compare_text("betas", old, new) if old and new else presence("betas", old, new)
    return as_miss("settings_changed", "settings", difference)


def _image_change(earlier: Prompt, later: Prompt) -> Break | None:
    """Anthropic renders messages differently once the prompt holds any image."""
    if later.server_side:
        return None
    old, new = (column(p.rows, "image").tobytes().find(1) for p in (earlier, later))
    if (old < 0) == (new < 0):
        return None
    if old < 0:
        return Break("settings_changed", "settings", "added", later.path(new))
    return Break("settings_changed", "settings", "removed", earlier.path(old))
