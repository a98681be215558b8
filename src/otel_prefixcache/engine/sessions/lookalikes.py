"""Finds the recent calls that open much as a first call does, in other sessions."""

from collections import Counter
from itertools import chain
from typing import Final, NamedTuple

from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import length
from otel_prefixcache.engine.diff.stretches import (
    TEXT_FORMS,
    closing_pieces,
    first_difference,
    sketch,
)
from otel_prefixcache.engine.sessions.keys import (
    frame_key,
    head_key,
    name_key,
    scope_of,
    shape_keys,
)
from otel_prefixcache.engine.sessions.scripted import answered_calls
from otel_prefixcache.engine.sessions.transcripts import (
    NO_GROWTH,
    SMALL_TRANSCRIPT,
    Growth,
    best_growth,
    growth,
    likelihood,
)
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import SessionState
from otel_prefixcache.store.memory import MemoryStore

_SKETCHED_BLOCKS: Final = 2  # the largest texts
_SHORTEST_SKETCHED: Final = 200  # bytes
_WHOLE_BLOCKS: Final = 2  # other texts, which are found only if they are the same throughout
_SHORTEST_WHOLE: Final = 2000  # bytes
_LONGEST_OPENING: Final = 12  # blocks; a history with more is no template or lone transcript
_MOST_SIMILAR: Final = 3
_LONG_TEXT: Final = 32_000  # bytes
_ENDING: Final = 1  # keeps the keys of a text's last pieces apart from those of its sketch
_ENDING_PIECES: Final = 12
_ENDING_CHARACTERS: Final = 2000


class Lookalikes(NamedTuple):
    same_head: SessionState | None  # with the same settings too; one with the same opener first
    one_shot: bool  # no call with this head is known to have opened a session
    similar: list[SessionState]  # the likeliest to share text first
    keys: tuple[int, ...]  # by which later calls will find this one
    growth: Growth  # of a transcript that one of them holds


def find_lookalikes(store: MemoryStore, prompt: Prompt, name: str | None) -> Lookalikes:
    if prompt.server_side:
        return Lookalikes(None, True, [], (), NO_GROWTH)
    frame = frame_key(prompt)
    with_head = store.newest(frame)
    with_opener = store.newest(head_key(prompt, 1))
    same_head = with_opener if with_opener and with_opener.frames[-1] == frame else with_head
    one_shot = all(state.one_shot for state in (same_head, with_head) if state)

    shapes = shape_keys(prompt)
    # A head that is known has been sketched by the call that brought it.
    texts = _text_keys(prompt, prompt.opening if with_head else 0)
    sought = texts if with_head else [head_key(prompt), *texts, *shapes]
    matches = Counter(chain(*(store.branches(key, _MOST_SIMILAR) for key in store.known(sought))))
    similar = list(store.states(branch for branch, _ in matches.most_common(_MOST_SIMILAR)))
    keys = (*shapes, *texts, *(_ending_keys(prompt) if similar or not with_head else ()))
    own = _own_transcript(store, prompt, name, crowded=len(similar) == _MOST_SIMILAR)
    similar = _with_one_long_text(similar, prompt, matches, name)
    if own and all(own.branch != state.branch for state in similar):
        grown = growth(own, prompt, strictly=not name)
        if grown.state:
            return Lookalikes(same_head, one_shot, similar, keys, grown)
    small = [same_head] if same_head and _is_small(same_head.latest.prompt) else []
    grown = best_growth((state for state in similar + small if state.name == name), prompt)
    return Lookalikes(same_head, one_shot, similar, keys, grown)


def _own_transcript(
    store: MemoryStore, prompt: Prompt, name: str | None, *, crowded: bool
) -> SessionState | None:
    """A transcript's last turn, which newer calls with the same preamble may have pushed aside."""
    if name:
        return store.newest(name_key(name, head_key(prompt))) or store.newest(name_key(name))
    pieces = closing_pieces(_last_text(prompt)) if crowded else []
    found = (store.branches(key, 2) for key in store.known(map(_ENDING.__xor__, pieces[::-1])))
    # Many calls end in the same instructions, so only an ending that one call had counts.
    lone = next((branches for branches in found if len(branches) == 1), [])
    return next((state for state in store.states(lone) if not state.name), None)


def _ending_keys(prompt: Prompt) -> list[int]:
    pieces = closing_pieces(_last_text(prompt), _ENDING_CHARACTERS)
    return [each ^ _ENDING for each in pieces[-_ENDING_PIECES:]]


def _last_text(prompt: Prompt) -> str:
    long = [] if answered_calls(prompt) else _long_texts(prompt, prompt.opening)
    return prompt.source.block(long[-1]).text() if long and prompt.source else ""


def _with_one_long_text(
    similar: list[SessionState], prompt: Prompt, matches: Counter[int], name: str | None
) -> list[SessionState]:
    """Comparing a text means decoding it again, so only the likeliest long one stays."""
    long = {
        state.branch: state
        for state in similar
        if _differs_in_long_text(state.latest.prompt, prompt)
    }
    if len(long) < 2:
        return similar
    most = max(map(matches.__getitem__, long))
    close = [state for state in long.values() if 2 * matches[state.branch] > most]
    best = max(close, key=lambda state: (state.name == name, *likelihood(state, prompt)))
    best = replace(best, variants=max(state.variants for state in close))
    return [best, *(state for state in similar if state.branch not in long)]


def _differs_in_long_text(old: Prompt, new: Prompt) -> bool:
    at = first_difference(old, new)
    return bool(old.source) and at < min(old.end, new.end) and old.row(at).size > _LONG_TEXT


def _is_small(prompt: Prompt) -> bool:
    return prompt.size - prompt.size_of(0, prompt.opening) < SMALL_TRANSCRIPT


def _text_keys(prompt: Prompt, start: int) -> list[int]:
    if prompt.source is None or (prompt.has_history and length(prompt) > _LONGEST_OPENING):
        return []
    sizes, texts = prompt.column("size"), _long_texts(prompt, start)
    largest = sorted(texts, key=sizes.__getitem__)[-_SKETCHED_BLOCKS:]
    model = scope_of(prompt.model)
    keys = [each for index in largest for each in sketch(prompt.source.block(index).text())]
    # Fixed text may be smaller than each of the passages ahead of it, and then stands near the end.
    whole = [i for i in texts if sizes[i] >= _SHORTEST_WHOLE and i not in largest][-_WHOLE_BLOCKS:]
    return [each ^ model for each in (*keys, *(prompt.row(i).content for i in whole))]


def _long_texts(prompt: Prompt, start: int) -> list[int]:
    sizes, forms = prompt.column("size"), prompt.forms()
    blocks = range(start, prompt.end)
    return [i for i in blocks if forms[i] in TEXT_FORMS and sizes[i] >= _SHORTEST_SKETCHED]
