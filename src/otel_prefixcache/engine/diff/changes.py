"""Where two texts first differ, and what kind of change that is."""

import json
import re
import zlib
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Any, Final, NamedTuple

import msgspec

from otel_prefixcache.model.breaks import Change, Excerpt
from otel_prefixcache.model.prompt import Contrast

EXCERPT_CHARACTERS: Final = 80
# Changes that code makes by accident, leaving the meaning as it was.
MECHANICAL: Final = frozenset(
    {"timestamp", "identifier", "reordered", "key_order", "whitespace", "number_format"}
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_TIMESTAMP: Final = re.compile(
    "|".join(
        (
            r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T _]\d\d?[:-]\d\d(?:[:-]\d\d(?:[.,]\d+)?)?Z?)?",
            r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d{8}[T_-]\d{6}",
            r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?",
            r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b",
            rf"\b{_MONTH} +\d\d?(?:st|nd|rd|th)?\b(?:,? \d{{4}})?",
            rf"\b(?:\d\d?(?:st|nd|rd|th)? )?{_MONTH},? \d{{4}}",
            r"\b[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b",  # seconds to nanoseconds since the epoch
            r"\b\d+(?:\.\d+)? ?(?:[smhd]|sec|second|min|minute|hour|day)s? (?:ago|old)",
        )
    ),
    re.IGNORECASE,
)
_ID_CHARACTERS: Final = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_HEXADECIMAL: Final = frozenset("0123456789abcdef-")
_ID_LABEL: Final = re.compile(r"(?:(?:\b|_)(?i:id|uuid|nonce)|[a-z]I[Dd])\W{1,5}$")
_NUMBER: Final = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_CUT_NOTICE: Final = re.compile(r"truncat|omitted|elided|snip|\.\.\.|…", re.IGNORECASE)
_LIST_ITEM: Final = re.compile(r"(?:[^\s,;.\[\]{}()\"']|\.\b)+")
_DIGITS: Final = re.compile(r"\d+")
_SPACES: Final = b" \t\r\n\f\v"
_NUMBER_SIGNS: Final = b"0123456789.eE+-"
_REACH: Final = 48  # how far around a difference a timestamp or id can stretch
_WINDOW: Final = 2000  # characters; only so much of a change is taken apart word by word
_LOOSE_WINDOW: Final = 10 * _WINDOW  # enough to fill one without its spaces
_WIDEST_LOOK: Final = 100_000  # characters
_LONGEST_NOTICE: Final = 200  # characters that say that a text was cut
_CHANCE_MATCH: Final = 16  # characters; unrelated texts may begin or end with fewer alike
# With no such notice, what went is so many times what took its place, and so many characters more.
_CUT_FACTOR, _SHORTEST_CUT = 4, 100
_SAMPLED_ITEMS: Final = 8
_GLIMPSE: Final = 8  # characters; more may reach past the end of what moved
_FIRST_LOOK: Final = 256  # items; a search for a difference goes this far, then twice as far


class Difference(NamedTuple):
    path: str
    offset: int | None
    change: Change
    excerpt: Excerpt | None
    changed_share: float = 1.0  # of the value, from its first difference to its last


def common_prefix(a: Any, b: Any) -> int:
    """The length of the common start of two strings, or of two byte strings."""
    low, high, most = 0, _FIRST_LOOK, min(len(a), len(b))
    while high < most and a[low:high] == b[low:high]:
        low, high = high, 2 * high
    high = min(high, most)
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def common_suffix(a: str, b: str, most: int) -> int:
    low, high = 0, _FIRST_LOOK
    while high < most and a[-high : len(a) - low] == b[-high : len(b) - low]:
        low, high = high, 2 * high
    high = min(high, most)
    while low < high:
        middle = (low + high + 1) // 2
        if a[-middle : len(a) - low] == b[-middle : len(b) - low]:
            low = middle
        else:
            high = middle - 1
    return low


def difference_of(contrast: Contrast) -> Difference:
    path, before, after, is_name = contrast
    if before is None or after is None:
        return presence(path, before, after)
    difference = compare_text(path, before, after)
    if is_name and _DIGITS.sub("", before) == _DIGITS.sub("", after):
        return difference._replace(change="identifier")  # a name made from a counter
    return difference


def presence(path: str, old: str | None, new: str | None) -> Difference:
    """A value that only one side has."""
    before, after = ((text or "")[:EXCERPT_CHARACTERS] for text in (old, new))
    return Difference(path, None, "added" if old is None else "removed", Excerpt(before, after, 0))


def compare_text(path: str, old: str, new: str) -> Difference:
    at = common_prefix(old, new)
    same_end = common_suffix(old, new, min(len(old), len(new)) - at)
    start = max(0, at - EXCERPT_CHARACTERS)
    window = slice(start, at + EXCERPT_CHARACTERS)
    longest = max(len(old), len(new), 1)
    change = _classify(old, new, at, same_end) if old != new else "edited"
    return Difference(
        path,
        at,
        change,
        Excerpt(old[window], new[window], at - start),
        (longest - at - same_end) / longest,
    )


def _classify(old: str, new: str, at: int, same_end: int) -> Change:
    if change := _same_meaning(old, new, at, same_end):
        return change
    if _covers(_TIMESTAMP, old, at) and _covers(_TIMESTAMP, new, at):
        return "timestamp"
    if _is_identifier(old, at) and _is_identifier(new, at):
        return "identifier"
    old_middle, new_middle = old[at : len(old) - same_end], new[at : len(new) - same_end]
    shrank = len(old_middle) > len(new_middle)
    if shrank and len(new_middle) <= _LONGEST_NOTICE and _CUT_NOTICE.search(new_middle):
        return "truncated"
    if not new_middle:
        return "removed" if same_end or not new else "truncated"
    only_start_kept = same_end < _CHANCE_MATCH <= at
    if only_start_kept and len(old_middle) > _CUT_FACTOR * len(new_middle) + _SHORTEST_CUT:
        return "truncated"  # cut short, with some other closing words
    return "edited" if old_middle else "added"


def _same_meaning(old: str, new: str, at: int, same_end: int) -> Change | None:
    """Changes that keep every word. Past the window, texts are only compared as bytes."""
    # Widened, so that a word or number that the difference cuts through is seen whole.
    start, from_end = max(0, at - _REACH), max(0, same_end - _REACH)
    old_part, new_part = old[start : len(old) - from_end], new[start : len(new) - from_end]
    if _same_without(_SPACES, old_part, new_part):
        return "whitespace"
    if max(len(old), len(new)) <= _WINDOW and (change := _same_json(old, new)):
        return change
    if _respells_numbers(old_part, new_part):
        return "number_format"
    if _same_items(old_part, new_part):
        return "key_order" if _swaps_keys(old_part, new_part) else "reordered"
    if _unescaped(old_part[: 2 * _REACH], new_part[: 2 * _REACH]):
        return "whitespace"
    return None


def _without(ignored: bytes, text: str) -> bytes:
    return text.encode().translate(None, ignored)


def _same_without(ignored: bytes, old: str, new: str) -> bool:
    """Of very long texts, only so much of each end is compared."""
    if len(old) > _WINDOW and not _ends_agree(ignored, old, new, _FIRST_LOOK):
        return False
    if min(len(old), len(new)) > 2 * _WIDEST_LOOK:
        return _ends_agree(ignored, old, new, _WIDEST_LOOK)
    return _without(ignored, old) == _without(ignored, new)


def _ends_agree(ignored: bytes, old: str, new: str, width: int) -> bool:
    a, b = _without(ignored, old[:width]), _without(ignored, new[:width])
    if not (a.startswith(b) or b.startswith(a)):
        return False
    a, b = _without(ignored, old[-width:]), _without(ignored, new[-width:])
    return a.endswith(b) or b.endswith(a)


def _respells_numbers(old: str, new: str) -> bool:
    ignored = _SPACES + _NUMBER_SIGNS
    if not _ends_agree(ignored, old, new, _FIRST_LOOK):
        return False
    starts = (_without(_SPACES, text[:_LOOSE_WINDOW])[:_WINDOW] for text in (old, new))
    same = _same_numbers(*(each.decode(errors="ignore") for each in starts))
    return same and _same_without(ignored, old, new)


def _same_items(old: str, new: str) -> bool:
    if len(old) > _WINDOW and not _keeps_sampled_items(old, new):
        return False
    old_dense, new_dense = _without(_SPACES, old), _without(_SPACES, new)
    if len(old_dense) != len(new_dense):
        return False
    if len(old) <= _WINDOW:
        return sorted(_LIST_ITEM.findall(old)) == sorted(_LIST_ITEM.findall(new))
    # The low half of Adler-32 is the sum of the bytes, which no order changes.
    return not (zlib.adler32(old_dense) ^ zlib.adler32(new_dense)) & 0xFFFF


def _keeps_sampled_items(old: str, new: str) -> bool:
    """Whether what first differs, and the longest few items around it, are anywhere in `new`."""
    at = common_prefix(old, new)
    if (first := _LIST_ITEM.match(old, at, at + _GLIMPSE)) and first[0] not in new:
        return False
    found = _LIST_ITEM.finditer(old, max(0, at - _REACH), at + _WINDOW)
    items = sorted((each[0] for each in islice(found, 1, _SAMPLED_ITEMS * 3)), key=len)
    if not all(item in new for item in reversed(items[-_SAMPLED_ITEMS:])):
        return False
    # Two long texts on one subject have the same words, but not as often.
    return all(old.count(item) == new.count(item) for item in items[-1:])


def _unescaped(old: str, new: str) -> bool:
    """Whether one side writes as a JSON escape the first character that the other has plain."""
    at = common_prefix(old, new)
    return any(
        not plain[at : at + 1].isascii() and escaped.startswith(json.dumps(plain[at])[1:-1], at)
        for plain, escaped in ((old, new), (new, old))
    )


def _same_numbers(old: str, new: str) -> bool:
    """The last number of each is left out if a window may have cut it short."""
    pairs: Iterable[tuple[re.Match[str], re.Match[str]]]
    pairs = zip(_NUMBER.finditer(old), _NUMBER.finditer(new), strict=False)
    if cut := max(len(old), len(new)) >= _WINDOW - _REACH:
        pairs = (pair for pair, _ in pairwise(pairs))
    if any(a[0] != b[0] and _value(a[0]) != _value(b[0]) for a, b in pairs):
        return False
    return cut or _NUMBER.sub("0", old) == _NUMBER.sub("0", new)


def _value(number: str) -> str:
    # Long runs of digits are ids and times, which a float cannot tell apart.
    return repr(float(number)) if len(number) < 16 else number


def _swaps_keys(old: str, new: str) -> bool:
    """Whether the first thing out of place is an object's key, in JSON set among other text."""
    at = common_prefix(old, new)
    key = re.compile(r"[^\"'\n]*\\?[\"']\s*:")
    return bool(key.match(old, at) and key.match(new, at))


def _same_json(old: str, new: str) -> Change | None:
    if not (old.lstrip().startswith(("{", "[")) and new.lstrip().startswith(("{", "["))):
        return None
    try:
        a, b = msgspec.json.decode(old), msgspec.json.decode(new)
        if a == b:
            if not _same_numbers(*(msgspec.json.encode(each).decode() for each in (a, b))):
                return "key_order"
            return "whitespace" if _NUMBER.findall(old) == _NUMBER.findall(new) else "number_format"
        return "reordered" if _unordered(a) == _unordered(b) else None
    except (msgspec.DecodeError, RecursionError):
        return None


def _unordered(value: Any) -> int:
    """A hash that ignores the order of items and keys, at every depth."""
    if type(value) is list:
        return hash(("list", *sorted(map(_unordered, value))))
    if type(value) is dict:
        return hash(frozenset((key, _unordered(item)) for key, item in value.items()))
    return hash(repr(value))


def _covers(pattern: re.Pattern[str], text: str, at: int) -> bool:
    start = max(0, at - _REACH)
    return any(m.start() <= at <= m.end() for m in pattern.finditer(text, start, at + _REACH))


def _is_identifier(text: str, at: int) -> bool:
    before, after = text[max(0, at - _REACH) : at], text[at : at + _REACH]
    lead = before.rstrip(_ID_CHARACTERS)
    word = before[len(lead) :] + after[: len(after) - len(after.lstrip(_ID_CHARACTERS))]
    digits = sum(character.isdigit() for character in word)
    if word and _ID_LABEL.search(lead):
        return True
    hexadecimal = set(word) <= _HEXADECIMAL and len(set(word)) > 2  # not a run of one letter
    return len(word) >= 8 and (digits >= 2 or hexadecimal)
