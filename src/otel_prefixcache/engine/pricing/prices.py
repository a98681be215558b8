"""List prices, from genai-prices or the user. Nothing here touches the network."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Final

from msgspec import Meta, Struct

from otel_prefixcache.model.model_names import plain_name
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
# genai-prices has no rate for OpenAI's 12-hour writes, which cost twice its 30-minute ones.
_OPENAI_LONG_WRITE: Final = 2.0
# Some prices change with the time of day, always on a half hour.
_PERIOD_SECONDS: Final = 1800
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
_Tiers = tuple[tuple[int, Rates], ...]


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
    """Knows only the user's prices until `load` has run."""

    def __init__(self, own_prices: Mapping[str, Price] | None = None) -> None:
        self.loaded = False
        self._own = {pattern.lower(): price for pattern, price in (own_prices or {}).items()}
        self._snapshot: Any = None
        self._loading = threading.Lock()
        self._tiers = lru_cache(maxsize=256)(self._look_up)
        self.names = lru_cache(maxsize=256)(self._names)

    def load(self) -> None:
        """Takes most of a second the first time, so it must stay off the request path."""
        with self._loading:
            if self.loaded:
                return
            try:
                from genai_prices.data_snapshot import get_snapshot

                self._snapshot = get_snapshot()
            finally:
                self.loaded = True

    def price(self, turn: Turn) -> Cost | None:
        """None for a turn with no usage, or whose model has no known price."""
        missed = turn.verdict.missed if turn.verdict else 0
        for name in self.names(turn.model, turn.reply.model):
            if cost := self.cost(name, turn.reply.usage, missed, turn.batch):
                return cost
        return None

    def rates_of(self, turn: Turn) -> Rates | None:
        usage = turn.reply.usage or Usage(0)
        names = self.names(turn.model, turn.reply.model)
        return next(
            filter(None, (self.rates(n, usage.input, turn.batch, usage.tier) for n in names)), None
        )

    def rates(
        self, model: str | None, input_tokens: int, batch: bool = False, tier: str | None = None
    ) -> Rates | None:
        if model:
            period = int(datetime.now(UTC).timestamp()) // _PERIOD_SECONDS
            for above, rates in self._tiers(model, batch, tier, period, self.loaded):
                if input_tokens > above:
                    return rates
        return None

    def cost(
        self, model: str | None, usage: Usage | None, missed: int | None = 0, batch: bool = False
    ) -> Cost | None:
        rates = self.rates(model, usage.input, batch, usage.tier) if usage else None
        if rates is None or usage is None:
            return None
        # Some servers report more cached tokens than input, or one token as both read and written.
        read = min(usage.cache_read or 0, usage.input)
        written = min(usage.cache_creation or 0, usage.input - read)
        long = min(usage.cache_creation_long, written)
        writes = long * rates.write_long + (written - long) * rates.write
        other = (usage.output or 0) * rates.output
        for advisor, advice in usage.advisors:
            other += cost.usd if (cost := self.cost(advisor, advice, 0, batch)) else 0
        wasted = 0.0
        if missed:
            # The missed tokens come first in the prompt, as the longer-lived writes do.
            as_long, as_write = min(missed, long), min(missed, written)
            billed = as_long * rates.write_long + (as_write - as_long) * rates.write
            wasted = max(0.0, billed + (missed - as_write) * rates.input - missed * rates.read)
        return Cost(
            read * rates.read + writes + (usage.input - read - written) * rates.input + other,
            wasted,
            usage.input * rates.input + other,
        )

    def _names(self, requested: str | None, served: str | None) -> tuple[str, ...]:
        """The names to price a call by: those with a user's price, then the served one first."""
        names = dict.fromkeys(filter(None, (served, requested)))
        return tuple(sorted(names, key=lambda name: self._own_price(name) is None))

    def _own_price(self, model: str) -> Price | None:
        names = (model.lower(), plain_name(model))
        for pattern, own in reversed(self._own.items()):
            if any(name == pattern or fnmatchcase(name, pattern) for name in names):
                return own
        return None

    def _look_up(self, model: str, batch: bool, tier: str | None, period: int, _: bool) -> _Tiers:
        if own := self._own_price(model):
            cached = own.cache_read, own.cache_write, own.cache_write_long
            share = _BATCH_SHARE if batch else WINDOW_SHARES.get(tier, 1)
            return ((-1, _rates(own.input, own.output, *cached, share)),)
        model = _ROUTING.sub("", model.lower())
        if not self._snapshot or _UNLISTED.search(model):
            return ()
        for name in (plain_name(model), model):
            for provider in self._snapshot.providers:
                if _serves(provider, name):
                    with suppress(LookupError):
                        listed = provider.find_model(name, all_providers=self._snapshot.providers)
                        if listed:
                            return _listed_tiers(listed, provider.id, batch, tier, period)
        return ()


def _serves(provider: Any, name: str) -> bool:
    if provider.id == "openai" and name.startswith(_MORE_OPENAI_NAMES):
        return True
    return provider.model_match is not None and bool(provider.model_match.is_match(name))


def _listed_tiers(model: Any, provider: str, batch: bool, tier: str | None, period: int) -> _Tiers:
    now = datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC)
    standard = model.get_prices(now)
    context = {"processing": "batch"} if batch else {"service_tier": tier, "speed": tier}
    listed = model.get_prices(now, context) if batch or tier else standard
    discount = _BATCH_SHARE if batch else WINDOW_SHARES.get(tier, 1)
    share = discount if listed.input_mtok == standard.input_mtok else 1
    prices = [vars(listed).get(f"{field}_mtok") for field in _PRICE_FIELDS]
    starts = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    tiers = []
    for start in sorted({-1, *starts}, reverse=True):
        base, output, read, write, write_long = (_above(price, start) for price in prices)
        if base is None:
            return ()
        if provider == "openai" and write and not write_long:
            write_long = write * _OPENAI_LONG_WRITE
        tiers.append((start, _rates(base, output, read, write, write_long, share)))
    return tuple(tiers)


def _above(price: Any, start: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1])
