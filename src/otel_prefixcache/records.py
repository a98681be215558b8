"""The frozen records that pass from one stage to the next."""

from typing import Literal

from msgspec import Struct

Api = Literal["messages", "chat", "responses"]
Outcome = Literal["hit", "miss", "cold", "too_short", "unreported"]
Pattern = Literal["healthy", "flat_zero", "sawtooth", "steady_decline", "undetermined"]
Layer = Literal["tools", "system", "context", "history", "tail", "settings"]
TaskResult = Literal["succeeded", "failed"]
Change = Literal[
    "timestamp",
    "identifier",
    "reordered",
    "key_order",
    "whitespace",
    "number_format",
    "added",
    "removed",
    "truncated",
    "edited",
]


class Usage(Struct, frozen=True, gc=False):
    """Token counts, with one meaning for every provider. None means not reported."""

    input: int  # the whole prompt, cached tokens included
    cache_read: int | None = None
    cache_creation: int | None = None
    output: int | None = None
    cache_creation_long: int = 0  # the part of cache_creation bought with the longer lifetime
    tier: str | None = None  # a service tier or speed, which may have prices of its own
    advisors: "tuple[tuple[str, Usage], ...]" = ()  # billed on top, each at its model's prices

    @property
    def uncached(self) -> int:
        return max(0, self.input - (self.cache_read or 0) - (self.cache_creation or 0))

    @property
    def hit_ratio(self) -> float | None:
        if self.cache_read is None or not self.input:
            return None
        return min(1.0, self.cache_read / self.input)


class Reply(Struct, frozen=True, gc=False):
    """What a provider's answer says about the call."""

    id: str | None = None
    model: str | None = None
    usage: Usage | None = None  # everything billed
    first_pass: Usage | None = None  # set when `usage` sums several passes over the prompt
    summed: bool = False  # `usage` sums several passes, whether or not the first is known
    lead: str = ""  # the start of the generated text, to recognise it in the next request
    call_id: str | None = None  # the first tool call's id, for the same purpose
    server_edit: Literal["compaction", "cleared"] | None = None
    provider_reason: str | None = None  # the provider's own miss diagnostics
    provider_missed: int | None = None
    error: str | None = None  # an error's type, sent under HTTP 200
    background: bool = False  # its result can be fetched later
    pending: bool = False  # it has not finished


class Excerpt(Struct, frozen=True, gc=False):
    """Prompt text around a difference. `before` and `after` share their first `at` characters."""

    before: str
    after: str
    at: int


class Miss(Struct, frozen=True, gc=False):
    """Why and where a prefix was not reused."""

    cause: str  # a key of analysis.causes.CAUSES
    layer: Layer | None = None
    change: Change | None = None
    path: str | None = None
    offset: int | None = None
    excerpt: Excerpt | None = None  # prompt text: exported only under CAPTURE_EXCERPT


class Verdict(Struct, frozen=True, gc=False):
    """A call's place in its session, and how the cache served it."""

    session_id: str
    turn: int
    outcome: Outcome
    pattern: Pattern
    miss: Miss | None = None  # also on an unreported turn whose prefix changed
    missed: int | None = None
    gap: float | None = None  # on a miss, seconds since the earlier request started
    lifetime: float | None = None  # on a miss, seconds that the earlier entry was due to last


class Cost(Struct, frozen=True, gc=False):
    """US dollars at list price."""

    usd: float
    wasted_usd: float  # what the missed tokens cost, less what reading them would have
    uncached_usd: float  # what the call would have cost with no cache at all


class Turn(Struct, frozen=True, gc=False):
    """One finished model call."""

    api: Api
    provider: str
    model: str | None
    started: float  # seconds since the epoch
    duration: float | None  # None for a batch result
    ttft: float | None = None
    streamed: bool = False
    batch: bool = False
    conversation_id: str | None = None  # only an id that someone gave
    server_address: str | None = None
    server_port: int | None = None
    resends: int = 0
    error: str | None = None
    reply: Reply = Reply()
    hashes: dict[str, str] = {}  # by layer, as exported
    verdict: Verdict | None = None  # None for a failed call or an unreadable request
    cost: Cost | None = None  # None for an unknown model, and while prices are loading


class Task(Struct, frozen=True, gc=False):
    """How a named session ended."""

    conversation_id: str
    result: TaskResult
    ended: float  # seconds since the epoch
