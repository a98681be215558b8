"""The live lines of prompts, indexed and bounded in memory."""

from array import array
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import count, filterfalse, islice
from secrets import token_hex
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.verdict.expectation import Sent, Tokens
from otel_prefixcache.engine.verdict.patterns import Curve
from otel_prefixcache.model.bounded import BoundedMap
from otel_prefixcache.model.prompt import Prompt

_LINE_BYTES: Final = 1500
_KEY_BYTES: Final = 120
_PAST_TURNS: Final = 256


class Session:
    """What the branches of one conversation share until a second of them is continued."""

    __slots__ = ("curve", "epoch", "id", "namesakes", "ordinal", "turns", "warned")

    def __init__(self, name: str | None, namesake: "Session | None" = None) -> None:
        self.namesakes: Iterator[int] = namesake.namesakes if namesake else count(1)
        self.ordinal = next(self.namesakes)
        if name:
            self.id = name if self.ordinal == 1 else f"{name}/{self.ordinal}"
        else:
            self.id = token_hex(8)
        self.turns = 0
        self.epoch = 0  # how often a branch has been continued
        self.curve = Curve()
        self.warned: tuple[str, ...] = ()

    def split(self, name: str | None, turns: int) -> "Session":
        session = Session(name, self)
        session.turns, session.curve = turns, copy(self.curve)
        return session


class Line:
    """The latest call of one line of growing prompts."""

    __slots__ = (
        "epoch", "keys", "latest", "leads", "name", "one_shot", "past", "session", "since",
        "turn", "variants", "whole",
    )  # fmt: skip

    def __init__(self, session: Session, name: str | None, latest: Sent) -> None:
        self.session = session
        self.name = name
        self.latest = latest
        self.whole: Prompt | None = None  # the last one before the server took the history over
        self.turn = 0
        self.epoch = session.epoch
        self.leads: tuple[int, ...] = ()  # of the latest reply
        self.keys: tuple[int, ...] = ()
        self.past = array("d")  # of earlier turns, in fours: blocks, tokens, their error, start
        self.one_shot = True  # no call with this head is known to have opened a session
        self.since = latest.started  # of the first in a run of first calls with this head
        self.variants = 0  # first calls in a row whose heads differed by a few words

    def remember(self, blocks: int, tokens: Tokens, started: float) -> None:
        self.past.fromlist([blocks, tokens.count, tokens.error, started])
        if len(self.past) > 4 * _PAST_TURNS:
            del self.past[: 2 * _PAST_TURNS]

    def last_remembered(self) -> tuple[int, Tokens, float] | None:
        """The blocks, tokens and start of the latest earlier turn."""
        if not self.past:
            return None
        blocks, tokens, error, started = self.past[-4:]
        return int(blocks), Tokens(int(tokens), int(error)), started

    def forget_requests(self) -> None:
        """Let the request bytes go, and keep their hashes."""
        self.latest = replace(self.latest, prompt=replace(self.latest.prompt, source=None))
        self.whole = self.whole and replace(self.whole, source=None)

    def forget_after(self, blocks: int) -> None:
        """Drop the earlier turns that reach beyond the first `blocks` of the conversation."""
        while self.past and self.past[-4] > blocks:
            del self.past[-4:]

    def forget_unread(self, cache_read: int) -> None:
        """After a miss, a rewind cannot expect more of the earlier turns than the miss read."""
        while self.past and self.past[-3] > cache_read:
            del self.past[-4:]


def _weight(prompt: Prompt) -> int:
    return len(prompt.rows) + len(prompt.digests) + 2 * len(prompt.roles) + prompt.envelope.weight


class Lines:
    """Finds lines by key. Request bytes get the memory that the lines' hashes leave over.

    That is never under a quarter, since finished lines would in time take it all.
    """

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._lines: BoundedMap[Line, Line] = BoundedMap(memory * 3 // 4)
        self._with_requests: BoundedMap[Line, Line] = BoundedMap(memory)
        # Most keys have one line. Others have a dict, as an ordered set.
        self._index: dict[int, Line | dict[Line, None]] = {}

    def find(self, key: int, most: int = 16) -> list[Line]:
        """The newest lines under a key."""
        found = self._index.get(key)
        if isinstance(found, dict):
            return list(islice(reversed(found), most))
        return [found] if found else []

    def newest(self, key: int) -> Line | None:
        found = self._index.get(key)
        return next(reversed(found)) if isinstance(found, dict) else found

    def find_each(self, keys: Iterable[int]) -> list[list[Line]]:
        """The same for each of many keys, leaving out those that have no line."""
        return [self.find(key) for key in filter(self._index.__contains__, keys)]

    def store(self, line: Line, sent: Sent, keys: set[int], refreshed: Iterable[int]) -> None:
        """Make `sent` the line's latest call. Under `refreshed` keys it becomes the newest line."""
        prompt, index = sent.prompt, self._index
        if not prompt.server_side:
            line.whole = None
        elif not line.latest.prompt.server_side:
            line.whole = line.latest.prompt
        line.latest = sent
        kept = keys.intersection(line.keys)
        kept.difference_update([key for key in refreshed if index.get(key) is not line])
        self._unfile(line, filterfalse(kept.__contains__, line.keys))
        for key in keys - kept:
            found = index.setdefault(key, line)
            if isinstance(found, dict):
                found[line] = None
            elif found is not line:
                index[key] = {found: None, line: None}
        line.keys = tuple(keys)
        size = _LINE_BYTES + _KEY_BYTES * len(keys) + 9 * len(line.past) + _weight(prompt)
        request_bytes = prompt.source.size if prompt.source else 0
        if whole := line.whole:
            size += _weight(whole)
            request_bytes += whole.source.size if whole.source else 0
        for forgotten in self._lines.put(line, line, size):
            self._unfile(forgotten, forgotten.keys)
            forgotten.keys = ()
            self._with_requests.pop(forgotten)
        if line.keys:
            self._with_requests.limit = self._memory - self._lines.size
            for stripped in self._with_requests.put(line, line, request_bytes):
                stripped.forget_requests()

    def _unfile(self, line: Line, keys: Iterable[int]) -> None:
        index = self._index
        for key in keys:
            found = index[key]
            if isinstance(found, dict):
                del found[line]
                if len(found) == 1:
                    (index[key],) = found
            else:
                del index[key]
