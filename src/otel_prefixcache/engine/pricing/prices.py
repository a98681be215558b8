"""List prices, from genai-prices or the user. Nothing here touches the network."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Final

from msgspec import Meta, Struct

from otel_prefixcache.model.model_names import BedrockId, bedrock_id, plain_name
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Cost, Turn

_PerMillion = Annotated[float, Meta(ge=0)]
_MILLION: Final = 1e6
_BATCH_SHARE: Final = 0.5
# OpenAI's discounts for a background response's completion window, which genai-prices lacks.
WINDOW_SHARES: Final[dict[str | None, float]] = {"2h": 0.7, "8h": 0.6}
# OpenRouter's routing variants cost what the model does.
_ROUTING: Final = re.compile(r":(?:nitro|floor|online|exacto)$")
# Free variants, Ollama's tags and distilled models would match the paid model that they name.
_UNLISTED: Final = re.compile(r":(?:free|latest|[\d.]+b)\b|-distill")
# Sound and images cost many times what text does, and a usage does not tell them apart.
_MAKES_MEDIA: Final = re.compile(r"gemini.*-(?:image|tts|live)|nova.*-sonic")
# genai-prices has no rate for OpenAI's 12-hour writes, which cost twice its 30-minute ones.
_OPENAI_LONG_WRITE: Final = 2.0
# Some prices change with the time of day, always on a half hour.
_PERIOD_SECONDS: Final = 1800
_END_OF_TIME: Final = datetime(3000, 1, 1, 12, tzinfo=UTC).timestamp()
# What providers call the service tier that the list price is for.
_STANDARD_TIERS: Final = (None, "default", "auto", "standard", "on_demand")
# genai-prices lists these, but does not tell from the name that they are OpenAI's.
_MORE_OPENAI_NAMES: Final = ("ft:gpt-", "chatgpt-", "codex-", "computer-use")
_PRICE_FIELDS: Final = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """A user's own prices for a model, in US dollars per million tokens."""

    input: _PerMillion
    output: _PerMillion
    cache_read: _PerMillion | None = None
    cache_write: _PerMillion | None = None
    cache_write_long: _PerMillion | None = None


class Rates(Struct, frozen=True, gc=False):
    """US dollars per token."""

    input: float
    output: float
    read: float
    write: float
    write_long: float


# The rates for an input above each number of tokens, largest number first.
_RatesBySize = tuple[tuple[int, Rates], ...]


def _rates(
    base: float,
    output: float | None,
    read: float | None,
    write: float | None,
    write_long: float | None,
    share: float,
) -> Rates:
    """A kind of token with no price of its own is billed as plain input."""
    write = base if write is None else write
    prices = (base, output or 0, base if read is None else read, write, write_long or write)
    return Rates(*(price * share / _MILLION for price in prices))


class PriceBook:
    """Prices a turn as of its own start. Thread-safe.

    A turn with no time is priced as of `now` (seconds since the epoch), or else at the last prices
    that the table lists.
    """

    def __init__(
        self, own_prices: Mapping[str, Price] | None = None, now: float | None = None
    ) -> None:
        self._own = {pattern.lower(): price for pattern, price in (own_prices or {}).items()}
        self._now = _END_OF_TIME if now is None else now
        self._providers: list[Any] | None = None
        self._names = lru_cache(maxsize=256)(self._order_names)
        self._listing = lru_cache(maxsize=256)(self._find_listing)
        self._rates_by_size = lru_cache(maxsize=1024)(self._find_rates)

    def load(self) -> list[Any]:
        """Read the table now, in about 0.1 s. Otherwise the first price that needs it does."""
        if self._providers is None:
            try:
                from genai_prices.data_snapshot import get_snapshot

                self._providers = get_snapshot().providers
            except Exception:
                self._providers = []  # fail once, and go on with the user's own prices
                raise
        return self._providers

    def price(self, turn: Turn) -> Cost | None:
        """None for a turn with no usage, or with any model or service tier of unknown price."""
        usage = turn.reply.usage
        rates = self.rates_of(turn) if usage else None
        if usage is None or rates is None:
            return None
        advice_usd = 0.0
        for advisor, advice in usage.advisors:
            advisor_rates = self._rates(advisor, advice, turn)
            if advisor_rates is None:
                return None
            advice_usd += _cost(advisor_rates, advice).usd
        return _cost(rates, usage, (turn.verdict and turn.verdict.missed) or 0, advice_usd)

    def rates_of(self, turn: Turn) -> Rates | None:
        for name in self._names(turn.model, turn.reply.model):
            if rates := self._rates(name, turn.reply.usage or Usage(0), turn):
                return rates
        return None

    def _rates(self, model: str, usage: Usage, turn: Turn) -> Rates | None:
        started = turn.started
        when = started if started is not None and 0 <= started < _END_OF_TIME else self._now
        tier = None if turn.batch else usage.tier
        for above, rates in self._rates_by_size(model, turn.batch, tier, when // _PERIOD_SECONDS):
            if usage.input > above * turn.calls:
                return rates
        return None

    def _order_names(self, requested: str | None, served: str | None) -> tuple[str, ...]:
        """The names to price a call by: those with a user's price, then the served one first."""
        names = dict.fromkeys(filter(None, (served, requested)))
        on_bedrock = requested and bedrock_id(requested)
        if on_bedrock and served and served != requested and not self._own_price(served):
            del names[served]  # the maker's own name for it would give the maker's price
        return tuple(sorted(names, key=lambda name: self._own_price(name) is None))

    def _own_price(self, model: str) -> Price | None:
        names = (model.lower(), plain_name(model))
        for pattern, own in reversed(self._own.items()):
            if any(name == pattern or fnmatchcase(name, pattern) for name in names):
                return own
        return None

    def _find_rates(self, model: str, batch: bool, tier: str | None, period: float) -> _RatesBySize:
        if own := self._own_price(model):
            cached = own.cache_read, own.cache_write, own.cache_write_long
            return ((-1, _rates(own.input, own.output, *cached, _discounted_share(batch, tier))),)
        listing = self._listing(model)
        when = datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC)
        return _listed_rates(*listing, batch, tier, when) if listing else ()

    def _find_listing(self, model: str) -> tuple[Any, str] | None:
        """The table's entry for a model, and the id of its maker."""
        model = _ROUTING.sub("", model.lower())
        if _UNLISTED.search(model) or _MAKES_MEDIA.search(model):
            return None
        providers = self.load()
        if on_bedrock := bedrock_id(model):
            return _bedrock_listing(on_bedrock, providers)
        for name in (plain_name(model), model):
            for provider in providers:
                if _serves(provider, name):
                    with suppress(LookupError):
                        if listed := provider.find_model(name, all_providers=providers):
                            return listed, provider.id
        return None


def _bedrock_listing(name: BedrockId, providers: list[Any]) -> tuple[Any, str] | None:
    """A model has one price for global routing and one for any region. GovCloud's is not listed."""
    bedrock = next((provider for provider in providers if provider.id == "aws"), None)
    if bedrock is None or name.profile == "us-gov":
        return None
    for prefix in ("global.",) if name.profile == "global" else ("", "us."):
        if listed := bedrock.find_model(prefix + name.model, all_providers=providers):
            return listed, name.model.partition(".")[0]
    return None


def _cost(rates: Rates, usage: Usage, missed: int = 0, advice_usd: float = 0) -> Cost:
    # Some servers report more cached tokens than input, or one token as both read and written.
    read = min(usage.cache_read or 0, usage.input)
    written = min(usage.cache_creation or 0, usage.input - read)
    long = min(usage.cache_creation_long, written)
    writes = long * rates.write_long + (written - long) * rates.write
    other = (usage.output or 0) * rates.output + advice_usd
    wasted = 0.0
    if missed:
        # The missed tokens come first in the prompt, as the longer-lived writes do.
        as_long, as_write = min(missed, long), min(missed, written)
        billed = as_long * rates.write_long + (as_write - as_long) * rates.write
        wasted = max(0.0, billed + (missed - as_write) * rates.input - missed * rates.read)
    return Cost(
        usd=read * rates.read + writes + (usage.input - read - written) * rates.input + other,
        wasted_usd=wasted,
        uncached_usd=usage.input * rates.input + other,
    )


def _discounted_share(batch: bool, tier: str | None) -> float:
    return _BATCH_SHARE if batch else WINDOW_SHARES.get(tier, 1)


def _serves(provider: Any, name: str) -> bool:
    if provider.id == "openai" and name.startswith(_MORE_OPENAI_NAMES):
        return True
    return provider.model_match is not None and bool(provider.model_match.is_match(name))


def _lists_tier(model: Any, tier: str | None, when: datetime) -> bool:
    """genai-prices answers with the standard price for a tier that it does not list."""
    return any(
        variant.when in ({"service_tier": tier}, {"speed": tier})
        and (variant.constraint is None or variant.constraint.active(when))
        for variant in model.price_variants or ()
    )


def _listed_rates(
    model: Any, provider: str, batch: bool, tier: str | None, when: datetime
) -> _RatesBySize:
    if not (tier in _STANDARD_TIERS or tier in WINDOW_SHARES or _lists_tier(model, tier, when)):
        return ()
    standard = model.get_prices(when)
    context = {"processing": "batch"} if batch else {"service_tier": tier, "speed": tier}
    listed = model.get_prices(when, context) if batch or tier else standard
    share = _discounted_share(batch, tier) if listed.input_mtok == standard.input_mtok else 1
    prices = [vars(listed).get(f"{field}_mtok") for field in _PRICE_FIELDS]
    starts = {step.start for price in prices for step in getattr(price, "tiers", ())}
    by_size = []
    for start in sorted({-1, *starts}, reverse=True):
        base, output, read, write, write_long = (_above(price, start) for price in prices)
        if base is None:
            return ()
        if provider == "openai" and write and not write_long:
            write_long = write * _OPENAI_LONG_WRITE
        by_size.append((start, _rates(base, output, read, write, write_long, share)))
    return tuple(by_size)


def _above(price: Any, start: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1])
