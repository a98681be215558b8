"""Several values that change within one block of text. The verdict names only the first."""

from collections.abc import Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.diff.changes import compare_text
from otel_prefixcache.engine.verdict.replay.calls import Call
from otel_prefixcache.engine.verdict.replay.faults import fault_of
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import TEXT, Prompt
from otel_prefixcache.model.turn import Fault

Texts = dict[int, str]  # by digest

_IN_OPENING: Final = ("system_changed", "context_changed")
_SHORT_VALUES: Final = ("timestamp", "identifier")  # the end of any other change is unknown
_LONGEST_VALUE: Final = 64  # characters
_FIXED: Final = 10  # so many characters that both texts have show that a value has ended
_MOST_BLOCKS: Final = 32  # finding a block's text takes longer the later it stands
_MOST_VALUES: Final = 4  # more are a generated list, which is one fault


def _opening(prompt: Prompt) -> range:
    return range(prompt.envelope.tool_count, prompt.first_reply)[:_MOST_BLOCKS]


def opening_texts(prompt: Prompt, known: Texts) -> Texts:
    """The system prompt and the context. It is `known` itself if they have not changed."""
    if not (source := prompt.source):
        return {}
    rows = ((at, prompt.row(at)) for at in _opening(prompt))
    places = {row.digest: at for at, row in rows if row.form == TEXT}
    if places.keys() == known.keys():
        return known
    return {digest: known.get(digest) or source.block(at).text() for digest, at in places.items()}


def further_values(first: Break, old: str, new: str, *, continues: bool) -> list[Break]:
    """What would break the block next, as each value in turn was held still."""
    if first.cause not in _IN_OPENING:
        return []
    in_system = first.cause == "system_changed"
    # A first message differs on purpose from another session's, and may grow within its own.
    if not (in_system or continues) or compare_text("", old, new).offset != first.offset:
        return []
    found, at = [first], first.offset or 0
    for _ in range(2 * _MOST_VALUES):
        if found[-1].change not in _SHORT_VALUES or (old := _held(old, new, at)) in ("", new):
            return found[1:] if len(found) <= _MOST_VALUES else []
        _, offset, change, excerpt, _ = compare_text("", old, new)
        if change not in _SHORT_VALUES and not (in_system and continues):
            old = new
        elif change != found[-1].change or (offset or 0) - at > _LONGEST_VALUE:
            found.append(replace(first, change=change, offset=offset, excerpt=excerpt))
        at = offset or 0
    return []


def with_further_values(breaks: Iterable[Break], earlier: Prompt, later: Prompt) -> list[Break]:
    """The breaks between two turns, each followed by the further values of its block."""
    every = []
    for first in breaks:
        every.append(first)
        if first.cause in _IN_OPENING and first.offset is not None and first.at < earlier.end:
            old = opening_texts(earlier, {}).get(earlier.row(first.at).digest)
            for at in _opening(later):
                block = later.source and later.source.block(at)
                if old and block and (first.path or "").startswith(block.path):
                    every += further_values(first, old, block.text(), continues=True)
    return every


def _held(old: str, new: str, at: int) -> str:
    """`old` with the value at `at` as `new` has it. Empty if the value has no end."""
    for end in range(at + 1, min(at + _LONGEST_VALUE, len(old) - _FIXED + 1)):
        there = new.find(old[end : end + _FIXED], at, at + _LONGEST_VALUE + _FIXED)
        if there >= 0:
            return new[:there] + old[end:]
    return ""


def faults_of_values(calls: Iterable[Call]) -> dict[Break, Fault]:
    """Gives each value but a block's first its own fault. Not all change on every turn."""
    blocks = [values for call in calls for values in _by_block(call)]
    fullest = {fault_of(values[0]): values for values in sorted(blocks, key=len)}
    faults = {}
    for values in blocks:
        block = fault_of(values[0])
        offsets = [each.offset or 0 for each in fullest[block]]
        for number, found in enumerate(values):
            if len(values) < len(offsets):
                distances = [abs(offset - (found.offset or 0)) for offset in offsets]
                number = distances.index(min(distances))
            if number:
                faults[found] = replace(block, place=f"{block.place} #{number + 1}")
    return faults


def _by_block(call: Call) -> Iterator[list[Break]]:
    for first in call.breaks:
        if first.offset is not None:
            yield [first, *(each for each in call.values if each.path == first.path)]
