"""What the engine makes of an exchange."""

from typing import Literal

from msgspec import Struct

from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply, Usage

Outcome = Literal["hit", "miss", "cold", "too_short", "unreported"]
Pattern = Literal["healthy", "flat_zero", "sawtooth", "steady_decline", "undetermined"]
# What a verdict rests on: the earlier turn, a recent call with the same head, or the request alone.
Basis = Literal["turn", "head", "request"]
# How much of a resent history was read from the cache.
Reach = Literal["all", "most", "head", "none"]
# A line made the changing text, changed what was already sent, or only made the call. With `none`,
# no line of the user's own was found.
SourceKind = Literal["text", "edit", "call", "none"]
TaskResult = Literal["succeeded", "failed"]


class Verdict(Struct, frozen=True, kw_only=True, gc=False):
    """A call's place in its session, and how the cache served it."""

    session_id: str
    turn: int
    outcome: Outcome
    pattern: Pattern
    basis: Basis | None = None  # None when the call had nothing to be compared with
    reach: Reach | None = None  # None unless the call resends a history
    miss: Break | None = None  # also on an unreported turn whose prefix changed
    also: tuple[Break, ...] = ()  # the further breaks behind `miss`, in cache order
    missed: int | None = None
    gap: float | None = None  # on a miss, seconds since the earlier request started
    lifetime: float | None = None  # on a miss, seconds that the earlier entry was due to last


class Cost(Struct, frozen=True, gc=False):
    """US dollars at list price."""

    usd: float
    wasted_usd: float  # what the missed tokens cost, less what reading them would have
    uncached_usd: float | None = None  # the cost with no cache at all; a span does not hold it


class SourceLine(Struct, frozen=True, gc=False):
    """A line of the user's program that a miss is blamed on."""

    kind: SourceKind
    file: str
    line: int
    code: str | None = None  # may quote the prompt, so it is treated as an excerpt

    @property
    def is_guilty(self) -> bool:
        return self.kind in ("text", "edit")


class Fault(Struct, frozen=True, gc=False):
    """What one fix mends: a cause at one place of a program's prompts."""

    cause: str
    place: str = ""  # a path, less the indexes that move from turn to turn
    maker: str = ""  # the file and line, where several lines write to that place


class Remedy(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What one fix means for one call. A saved run holds these, so the fields only grow."""

    fault: Fault
    found: Break | None = None  # None if the call does not show the fault, yet the fix alters it
    source: SourceLine | None = None
    replayed: bool = False  # the fix is one whose effect can be predicted
    policy: str | None = None  # what that prediction assumes
    usage: Usage | None = None  # with this fix and the earlier ones made. None: as before it
    model: str | None = None  # that `usage` is billed by, if the fix changes that
    usd: float | None = None  # the price of `usage`


class Turn(Struct, frozen=True, kw_only=True, gc=False):
    """One finished model call."""

    server: Server
    model: str | None
    started: float | None = None  # seconds since the epoch
    duration: float | None = None
    ttft: float | None = None
    streamed: bool = False
    batch: bool = False
    calls: int = 1  # more when it sums one model's results in a batch file
    conversation_id: str | None = None  # only an id that someone gave
    resends: int = 0
    error: str | None = None
    unreadable: bool = False  # its request is not what its API describes
    reply: Reply = Reply()
    hashes: dict[str, str] = {}  # by layer, as exported
    verdict: Verdict | None = None  # None for a failed call, or a request that was not read
    cost: Cost | None = None  # None for an unknown model
    source: SourceLine | None = None  # only the commands look for it
    framework: str | None = None  # through which the call was made; likewise
    remedies: tuple[Remedy, ...] = ()  # in the order of the fixes; likewise

    @property
    def miss(self) -> Break | None:
        return self.verdict.miss if self.verdict else None

    @property
    def missed(self) -> int:
        """The reusable tokens that were not read."""
        return (self.verdict.missed or 0) if self.verdict else 0


class Task(Struct, frozen=True, gc=False):
    """How a named session ended."""

    conversation_id: str
    result: TaskResult
    ended: float  # seconds since the epoch
