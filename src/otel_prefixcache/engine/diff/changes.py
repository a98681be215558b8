"""Where two values first differ, and what kind of change that is."""

import re
from typing import Any, Final, NamedTuple

import msgspec

from otel_prefixcache.model.breaks import Change, Excerpt
from otel_prefixcache.model.prompt import USER_JSON, Block, canonical, lone_text

EXCERPT_CHARACTERS: Final = 80
# Changes that code makes by accident, leaving the meaning as it was.
MECHANICAL: Final = frozenset(
    {"timestamp", "identifier", "reordered", "key_order", "whitespace", "number_format"}
)

# A path goes no deeper than these. Any other key may be the user's own, and so prompt text.
_API_FIELDS: Final = USER_JSON | {
    *("type", "role", "name", "id", "text", "content", "output", "description", "strict"),
    *("function", "custom", "format", "source", "data", "url", "image_url", "file_id", "file"),
    *("file_data", "title", "context", "citations", "thinking", "signature", "summary"),
    *("encrypted_content", "tool_use_id", "tool_call_id", "call_id", "is_error", "tools"),
}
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
_FIGURES: Final = re.compile(r"[\d:./ T-]{1,40}")
_NONZERO_DIGIT: Final = re.compile(r"[1-9]")
_STEADY_LETTER: Final = re.compile(r"[g-mopqsv-zG-Z]")  # in no number and no JSON escape
_FOREIGN_LETTER: Final = re.compile(r"[^\W\0-\x7f]")
_SAMPLE: Final = 64  # characters
_MOST_PROBES: Final = 4
_REACH: Final = 48  # how far around a difference a timestamp or id can stretch
_MAX_COMPARED: Final = 1 << 18  # characters; a longer changed stretch is judged by its start


class Difference(NamedTuple):
    path: str
    offset: int | None
    change: Change
    excerpt: Excerpt | None
    changed_share: float = 1.0  # of the value, from its first difference to its last


def common_prefix(a: Any, b: Any) -> int:
    """The length of the common start of two strings, or of two byte strings."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _common_suffix(a: str, b: str, most: int) -> int:
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        if a[-middle : len(a) - low] == b[-middle : len(b) - low]:
            low = middle
        else:
            high = middle - 1
    return low


def as_text(value: Any) -> str:
    text = lone_text(value)
    return text[0] if text else msgspec.json.encode(value).decode()


def compare(before: Any, after: Block) -> Difference:
    """Follow the API's own fields down to the first value that differs."""
    path, new = after
    old = before
    while True:
        old_text, new_text = lone_text(old), lone_text(new)
        if old_text and new_text:
            return compare_text(path + new_text[1], old_text[0], new_text[0])
        step = _first_step(old, new)
        if step is None:
            return compare_text(path, as_text(old), as_text(new))
        path += f"[{step}]" if type(step) is int else f".{step}"
        old, new = (v[step] if type(step) is int else v.get(step) for v in (old, new))
        if old is None or new is None:
            return presence(path, old, new)
        if step in USER_JSON:
            return compare_text(path, _json_text(old), _json_text(new))


def presence(path: str, old: Any, new: Any) -> Difference:
    """A value that only one side has."""
    before, after = ("" if v is None else as_text(v)[:EXCERPT_CHARACTERS] for v in (old, new))
    return Difference(path, None, "added" if old is None else "removed", Excerpt(before, after, 0))


def _json_text(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value).decode()


def _first_step(old: Any, new: Any) -> str | int | None:
    """The field or index of the first difference, unless the two are best compared whole."""
    if type(old) is list and type(new) is list and len(old) == len(new):
        old_items, new_items = ([as_text(canonical(item)) for item in v] for v in (old, new))
        if sorted(old_items) == sorted(new_items):
            return None
        return next(i for i, item in enumerate(old_items) if item != new_items[i])
    if type(old) is dict and type(new) is dict and old.get("type") == new.get("type"):
        old_fields, new_fields = canonical(old), canonical(new)
        for key in (*new, *old):
            if msgspec.json.encode(old_fields.get(key)) != msgspec.json.encode(new_fields.get(key)):
                return key if key in _API_FIELDS else None
    return None


def compare_text(path: str, old: str, new: str) -> Difference:
    at = common_prefix(old, new)
    same_end = _common_suffix(old, new, min(len(old), len(new)) - at)
    start = max(0, at - EXCERPT_CHARACTERS)
    window = slice(start, at + EXCERPT_CHARACTERS)
    longest = max(len(old), len(new), 1)
    change = _classify(old, new, at, same_end) if old != new else "edited"
    if path.endswith(".name") and _DIGITS.sub("", old) == _DIGITS.sub("", new):
        change = "identifier"  # a name made from a counter
    return Difference(
        path,
        at,
        change,
        Excerpt(old[window], new[window], at - start),
        (longest - at - same_end) / longest,
    )


def _classify(old: str, new: str, at: int, same_end: int) -> Change:
    old_middle, new_middle = old[at : len(old) - same_end], new[at : len(new) - same_end]
    comparable = max(len(old_middle), len(new_middle)) <= _MAX_COMPARED
    if comparable and _may_mean_the_same(old_middle, new_middle):
        # Widened, so that a word or number that the difference cuts through is seen whole.
        start, from_end = max(0, at - _REACH), max(0, same_end - _REACH)
        wide = old[start : len(old) - from_end], new[start : len(new) - from_end]
        if change := _same_meaning(old, new, *wide):
            return change
    if _covers(_TIMESTAMP, old, at) and _covers(_TIMESTAMP, new, at):
        return "timestamp"
    if _is_identifier(old, at) and _is_identifier(new, at):
        return "identifier"
    shrank = len(old_middle) > len(new_middle)
    if shrank and len(new_middle) <= 200 and _CUT_NOTICE.search(new_middle):
        return "truncated"
    if not new_middle:
        return "removed" if same_end or not new else "truncated"
    if at >= 16 and same_end < 16 and len(old_middle) > 4 * len(new_middle) + 100:
        return "truncated"  # cut short, with some other closing words
    return "edited" if old_middle else "added"


def _may_mean_the_same(old: str, new: str) -> bool:
    """A quick no: reordering and formatting leave each letter and figure as frequent as it was."""
    sample = old[:_SAMPLE] + new[:_SAMPLE]
    if _FIGURES.fullmatch(sample):
        probes = _NONZERO_DIGIT.findall(sample)
    else:
        probes = _STEADY_LETTER.findall(sample)
        if not (probes or "\\u" in old or "\\u" in new):
            probes = _FOREIGN_LETTER.findall(sample)
    return all(old.count(probe) == new.count(probe) for probe in probes[:_MOST_PROBES])


def _same_meaning(old: str, new: str, old_part: str, new_part: str) -> Change | None:
    """Changes that keep every word."""
    if abs(len(old_part) - len(new_part)) < len(old_part) // 2 + 64 or "\n " in old_part + new_part:
        old_dense, new_dense = "".join(old_part.split()), "".join(new_part.split())
        if old_dense == new_dense:
            return "whitespace"
        if change := _same_json(old, new):
            return change
        if _same_but_for_number_formats(old_dense, new_dense):
            return "number_format"
        if len(old_dense) == len(new_dense) and sorted(_LIST_ITEM.findall(old_part)) == sorted(
            _LIST_ITEM.findall(new_part)
        ):
            return "key_order" if _swaps_keys(old_part, new_part) else "reordered"
    return None


def _same_but_for_number_formats(old: str, new: str) -> bool:
    pairs = zip(_NUMBER.finditer(old), _NUMBER.finditer(new), strict=False)
    same_values = all(a[0] == b[0] or _value(a[0]) == _value(b[0]) for a, b in pairs)
    return same_values and _NUMBER.sub("0", old) == _NUMBER.sub("0", new)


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
            if not _same_but_for_number_formats(as_text(a), as_text(b)):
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
