"""Fixed text that two different first calls share, wherever in the prompt it stands."""

from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.changes import common_prefix, common_suffix
from otel_prefixcache.model.prompt import DIGEST_BYTES, RESULT, TEXT, Prompt

# Text is cut where it has one of these bytes, so that the pieces stay the same when it shifts.
# Each is about one byte in a hundred: in Latin scripts, in other scripts, and in lists.
_CUTS: Final = bytes.maketrans(b"\x80\n", b"vv")
_SHORTEST_PIECE: Final = 24  # bytes; shorter ones recur by chance
_WINDOW: Final = 24_000  # bytes, roughly, from each end of a text that are cut into pieces
_MOST_CUTS: Final = 1000  # from each end, however short its lines
_SAMPLES: Final = 8
_SAMPLED_CHARACTERS: Final = 2000
TEXT_FORMS: Final = (TEXT, RESULT)
_EDGE: Final = 64  # characters
_MOST_COMPARED: Final = 3  # blocks that differ


class Stretch(NamedTuple):
    """Sizes of fixed text around the first difference, which is in block `at` of both prompts."""

    at: int
    ahead: int  # in that block, before the difference
    behind: int  # in that block and later ones, after it


def sketch(text: str) -> list[int]:
    """A few hashes, of which some are likely to be the same in a text that shares a long part."""
    hashes = list(map(xxh3_64_intdigest, _pieces(text, 0, len(text))))
    width = len(hashes) // _SAMPLES + 1
    edges = [xxh3_64_intdigest(edge.encode()) for edge in (text[:_EDGE], text[-_EDGE:])]
    return edges + [min(hashes[start : start + width]) for start in range(0, len(hashes), width)]


def closing_pieces(text: str, characters: int = _WINDOW) -> list[int]:
    """Hashes of the pieces at its end, most of which stay the same when more is written there."""
    return list(map(xxh3_64_intdigest, _pieces(text, max(0, len(text) - characters), len(text))))


def first_difference(earlier: Prompt, later: Prompt) -> int:
    """The first block, the head's included, in which the two differ."""
    return common_prefix(earlier.digests, later.digests) // DIGEST_BYTES


def shared_stretch(earlier: Prompt, later: Prompt) -> Stretch:
    """Blocks whose text is no longer kept count only where they are the same throughout."""
    at = first_difference(earlier, later)
    known = set(earlier.column("digest", at))
    rest = zip(later.column("digest", at), later.column("size", at), strict=True)
    ahead, behind, differing = 0, 0, []
    for index, (digest, size) in enumerate(rest, at):
        if digest in known:
            behind += size
        else:
            differing.append((size, index))
    for _, index in sorted(differing, reverse=True)[:_MOST_COMPARED]:
        if texts := texts_at(earlier, later, index):
            start, after = shared_text(*texts)
            ahead, behind = (
                (start, behind + after) if index == at else (ahead, behind + start + after)
            )
    return Stretch(at, ahead, behind)


def texts_at(earlier: Prompt, later: Prompt, index: int) -> tuple[str, str] | None:
    """Both prompts' text at one place, if each has a text there that is still kept."""
    if not (earlier.source and later.source and index < min(earlier.end, later.end)):
        return None
    if not (earlier.row(index).form == later.row(index).form in TEXT_FORMS):
        return None
    return earlier.source.block(index).text(), later.source.block(index).text()


def shared_text(old: str, new: str) -> tuple[int, int]:
    """How many bytes the two begin with alike, and how many they share after that."""
    start = common_prefix(old, new)
    end = common_suffix(old, new, min(len(old), len(new)) - start)
    known, pieces = set(_pieces(old, start, len(old) - end)), _pieces(new, start, len(new) - end)
    shared = sum(map(len, filter(known.__contains__, pieces)))
    middle = (len(new) - end - start) * shared // max(1, sum(map(len, pieces)))
    width = _bytes_per_character(new)
    return int(start * width), int((middle + end) * width)


def _bytes_per_character(text: str) -> float:
    if text.isascii():
        return 1
    sample = text[:: len(text) // _SAMPLED_CHARACTERS + 1]
    return len(sample.encode()) / len(sample)


def _pieces(text: str, start: int, stop: int) -> list[bytes]:
    window = _WINDOW // round(_bytes_per_character(text))
    if stop - start > 2 * window:
        text = text[start : start + window] + text[stop - window : stop]
    else:
        text = text[start:stop]
    pieces = text.encode().translate(_CUTS).split(b"v", _MOST_CUTS)
    pieces += pieces.pop().rsplit(b"v", _MOST_CUTS)[-_MOST_CUTS:]
    return [piece for piece in pieces if len(piece) >= _SHORTEST_PIECE]
