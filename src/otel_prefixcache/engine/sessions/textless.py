"""What a call shares with an earlier one whose text is gone, or was only ever on another worker."""

from itertools import takewhile

from otel_prefixcache.engine.diff.blocks import describe
from otel_prefixcache.engine.diff.stretches import TEXT_FORMS, Stretch, shared_stretch, sketch
from otel_prefixcache.engine.sessions.keys import scope_of
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import SessionState


def stretch_since(state: SessionState, prompt: Prompt) -> Stretch:
    """The fixed text around the first difference. Told from hashes, it errs towards too little."""
    old = state.latest.prompt
    found = shared_stretch(old, prompt)
    text = _text_to_compare(old, prompt, found.at)
    if text is None:
        return found
    if was_appended_to(old, prompt, found.at):
        return found._replace(ahead=old.row(found.at).size)
    model = scope_of(prompt.model)
    starts, ends, *parts = (each ^ model in state.likeness_keys for each in sketch(text))
    if not any(parts):
        return found
    # A part is known by one sample, so the variable text may fill most of a part that matches.
    part = prompt.row(found.at).size // len(parts)
    fixed = min(part * (sum(parts) - 1), old.row(found.at).size)
    leading = len([*takewhile(bool, parts)]) if starts and not (ends and all(parts)) else 0
    ahead = min(fixed, part * leading)
    return Stretch(found.at, ahead, found.behind + fixed - ahead)


def was_appended_to(old: Prompt, new: Prompt, at: int) -> bool:
    """Whether hashes show that a block's text is all there still, with more after it."""
    comparable = _text_to_compare(old, new, at) is not None
    return comparable and describe(old, at, new, at).change == "added"


def _text_to_compare(old: Prompt, new: Prompt, at: int) -> str | None:
    if old.source or not new.source or at >= min(old.end, new.end):
        return None
    return (
        new.source.block(at).text() if old.row(at).form == new.row(at).form in TEXT_FORMS else None
    )
