"""What is remembered of a session between its calls. It holds hashes and counts, and no text."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.model.prompt import Prompt, RequestText
from otel_prefixcache.model.reply import Served, Usage
from otel_prefixcache.model.turn import Pattern

# Raise it when any record here, a prompt's rows or a key changes meaning.
STATE_VERSION: Final = 2


class Sent(Struct, frozen=True, kw_only=True, gc=False):
    """A call that was answered. Times are seconds since the epoch, or None if unknown."""

    prompt: Prompt
    usage: Usage | None = None  # of one pass over the prompt
    started: float | None = None
    answered: float | None = None
    lifetime: float | None = None  # that the reply gave for its last cache entry
    served: tuple[Served, ...] = ()
    reasoned: bool = False
    renews_cache: bool = False  # it names a new cache in place of the one before
    resent: bool = False  # an attempt at it failed, which may yet have written to the cache


class Tokens(Struct, frozen=True, array_like=True, gc=False):
    count: int
    error: int = 0  # how far `count` may be off, where part of it was estimated

    def at_most(self, limit: int) -> "Tokens":
        surplus = self.count - limit  # as much of the error cannot matter
        return Tokens(limit, max(0, self.error - surplus)) if surplus > 0 else self


class Landmark(Struct, frozen=True, array_like=True, gc=False):
    """What an earlier turn left in the cache, for a call that goes back to it."""

    blocks: int  # of the conversation
    tokens: Tokens
    started: float | None


class Curve(Struct, frozen=True, kw_only=True, gc=False):
    """Enough of a session's token counts to name their shape."""

    pattern: Pattern = "undetermined"
    input: int | None = None  # of the latest turn
    read: int = 0
    head: int = 0  # the first read, which holds little more than the tools and system prompt
    judged: int = 0  # turns that had something to read
    # One bit per recent turn, the latest lowest:
    deep: int = 0  # it read under half of what it could have
    dropped: int = 0  # that, or a shallow drop
    falls: int = 0  # its read did not grow
    low: int = 0  # turns in a row that read under a tenth of their input
    level: int = 0  # the read that the latest turns have in common
    level_began_high: bool = False
    stuck: int = 0  # turns in a row at that level while the input lay beyond it
    trailing: int = 0  # turns in a row that missed, yet read more than the turn before


class Progress(Struct, frozen=True, kw_only=True, gc=False):
    """What the branches of one conversation share until a second of them is continued."""

    key: int  # unique, which `id` is not when workers use one name
    id: str
    ordinal: int = 1  # among the sessions of one name
    turns: int = 0
    epoch: int = 0  # how often a branch has been continued
    curve: Curve = Curve()
    warned: tuple[str, ...] = ()  # the causes that have been logged


class Habits(Struct, frozen=True, kw_only=True, gc=False):
    """What a session's server has shown of itself."""

    reports_reads: bool = False  # so a reply without that count read nothing
    miscounts: bool | None = None  # it has reads on the wrong side of its input count
    grid: int = 0  # all its reads have been whole multiples of this apart
    misses_at_random: bool = False  # it has missed with nothing to explain it
    keeps_late_system: bool = False  # a system message in mid-history cost nothing


class ReplyPrint(Struct, frozen=True, kw_only=True, gc=False):
    """Hashes by which a reply is recognised when a later request holds it."""

    leads: tuple[int, ...] = ()  # of its first call's id and of its text, as a row has them
    unique_lead: int | None = None  # the one of those that no other reply can have
    phrases: tuple[int, ...] = ()
    calls_tool: bool = False
    history_key: int | None = None  # by which a later request can name it


class Requests(Struct, frozen=True, gc=False):
    """The text behind a state's two prompts."""

    latest: RequestText | None
    whole: RequestText | None

    @property
    def size(self) -> int:
        return (self.latest.size if self.latest else 0) + (self.whole.size if self.whole else 0)


class SessionState(Struct, frozen=True, kw_only=True, gc=False):
    """One branch of a session, as of its latest call."""

    branch: int  # its identity in a store
    name: str | None = None
    session: Progress
    namesakes: int = 0  # how many sessions its name is known to have had
    calls: int = 0  # that were seen on this branch and those before it
    turn: int = 0
    latest: Sent
    reply: ReplyPrint = ReplyPrint()
    whole: Prompt | None = None  # the last prompt before the server took the history over
    past: tuple[Landmark, ...] = ()
    frames: tuple[int, ...] = ()  # its recent heads, each with its model and settings
    head_moved: bool = False  # the latest call's head was not the one before's
    holds_reasoning: bool = False  # there has been reasoning since the last question
    habits: Habits = Habits()
    # For judging other sessions' first calls:
    likeness_keys: tuple[int, ...] = ()  # shared with calls that open with much the same text
    kept: int = 0  # characters shared with such a call; more each time is a transcript
    one_shot: bool = True  # no call with this head is known to have opened a session
    since: float | None = None  # when the present run of first calls with this head began
    variants: int = 0  # first calls in a row that had its fixed text, each behind something new

    @property
    def requests(self) -> Requests:
        return Requests(self.latest.prompt.source, self.whole.source if self.whole else None)

    def with_requests(self, requests: Requests) -> "SessionState":
        """A store lends the requests' text while it has them, and keeps states without."""
        return replace(
            self,
            latest=replace(self.latest, prompt=replace(self.latest.prompt, source=requests.latest)),
            whole=self.whole and replace(self.whole, source=requests.whole),
        )


NO_REQUESTS: Final = Requests(None, None)
