"""What a provider's answer says about its call."""

from msgspec import Struct

from otel_prefixcache.model.breaks import Break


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


class Served(Struct, frozen=True, array_like=True, gc=False):
    """Something that the server chose for this call, and that loses the cache if it changes."""

    path: str
    value: str
    cause: str


class Reply(Struct, frozen=True, kw_only=True, gc=False):
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None  # everything billed
    first_pass: Usage | None = None  # set when `usage` sums several passes over the prompt
    summed: bool = False  # `usage` sums several passes, whether or not the first is known
    lead: str = ""  # the start of the generated text, to recognise it in the next request
    call_id: str | None = None  # the first tool call's id, for the same purpose
    reasoned: bool = False  # it holds reasoning, which the next request may have to resend
    server_edit: Break | None = None  # what the server says that it did to the prompt
    served: tuple[Served, ...] = ()
    lifetime: float | None = None  # seconds, of the last cache entry that it wrote
    diagnosis: Break | None = None  # what `provider_reason` means
    provider_reason: str | None = None  # the provider's own miss diagnostics
    provider_missed: int | None = None
    error: str | None = None  # an error's type, sent under HTTP 200
    background: bool = False  # its result can be fetched later
    pending: bool = False  # it has not finished
