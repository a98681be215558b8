"""What the turns show only when taken together: lifetimes, unread writes and blind spots."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.engine.verdict.expectation import FLOOR_TOKENS
from otel_prefixcache.engine.verdict.patterns import BROKEN
from otel_prefixcache.logs.recording import grouped, known_sum
from otel_prefixcache.model.model_names import plain_name
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.report import text
from otel_prefixcache.report.latency import Fit
from otel_prefixcache.report.sessions import Curves, SessionSummary

# Under these causes the prefix stayed the same, or was meant to change.
_NOT_A_CHANGING_PREFIX = {"ttl_expired", "provider_miss", "concurrent_start", "compaction"}
_USUAL_CAUSES = {
    "flat_zero": "Usually something at the top of the prompt changes on every turn, such as a "
    "timestamp or the order of the tools, or there is no breakpoint.",
    "sawtooth": "Usually the cache expires during long tool calls, or something changes on a "
    "schedule, such as a date or a compaction.",
    "steady_decline": "Usually the history is rewritten, trimmed by a sliding window, or has no "
    "breakpoint.",
}


class Note(Struct, frozen=True):
    kind: str
    text: str
    tokens: int | None = None
    usd: float | None = None


def write(
    calls: list[Turn],
    sessions: list[SessionSummary],
    curves: Curves,
    book: PriceBook,
    log_fit: Fit | None,
) -> list[Note]:
    return [
        *_unexplained_patterns(sessions, curves, log_fit),
        *_longer_lifetime(calls, book),
        *_long_lifetime_for_changing_prefix(calls, book),
        *_unread_writes(calls, curves, book),
        *_blind_spots(calls),
    ]


def _usage(call: Turn) -> Usage:
    return call.reply.usage or Usage(0)


def _session(call: Turn) -> str | None:
    return call.verdict.session_id if call.verdict else None


def _cause(call: Turn) -> str | None:
    return call.miss.cause if call.miss else None


def _unexplained_patterns(
    sessions: list[SessionSummary], curves: Curves, fit: Fit | None
) -> Iterator[Note]:
    """Without prompts a volatile tail cannot be told from a miss, so these are upper bounds."""
    unexplained = (s for s in sessions if s.pattern in BROKEN and not s.causes)
    notes = []
    for pattern, alike in grouped(unexplained, lambda session: session.pattern).items():
        unread = sum(
            max(0, min(earlier.input, later.input) - later.cache_read)
            for session in alike
            for earlier, later in pairwise(curves[session.id])
            if earlier.input and later.input and later.cache_read is not None
        )
        wait = f" ({text.seconds(unread * fit.prefill_s_per_token)} of prefill)" if fit else ""
        sentence = (
            f"{pattern} in {text.count(len(alike), 'session')}: up to {text.tokens(unread)} tokens "
            f"were sent again but not read from the cache{wait}. {_USUAL_CAUSES[pattern]}"
        )
        notes.append(Note(pattern, sentence, unread))
    yield from sorted(notes, key=lambda note: note.tokens or 0, reverse=True)
    if notes:
        yield Note(
            "no_cause",
            "Token counts show a pattern, not its cause. For the cause and the line behind it, "
            "start the program with `otel-prefixcache run`.",
        )


def _longer_lifetime(calls: list[Turn], book: PriceBook) -> Iterator[Note]:
    """Replays the observed gaps with the longer lifetime, which makes every write dearer."""
    for model, own in grouped(calls, lambda call: call.model).items():
        expired = [call for call in own if _cause(call) == "ttl_expired"]
        if not expired:
            continue
        gaps = sorted(call.verdict.gap for call in expired if call.verdict and call.verdict.gap)
        seen = f"{model}: the cache expired {text.count(len(expired), 'time')}"
        if gaps:
            low, high = round(gaps[0] / 60), round(gaps[-1] / 60)
            seen += f", after gaps of {low if low == high else f'{low} to {high}'} minutes"
        rates = book.rates_of(expired[0])
        if not rates or rates.write_long <= rates.write:
            yield Note(
                "longer_lifetime_unpriced",
                f"{seen}. No price is known for a longer lifetime; one that covers these gaps "
                f"would keep {text.tokens(sum(call.missed for call in expired))} tokens.",
            )
            continue
        hours = 12 if plain_name(model or "").startswith("gpt") else 1
        # The lifetime is set in an agent's code, so all of that agent's sessions pay for it.
        heads = set(map(_head, expired))
        affected = {_session(call) for call in own if _head(call) in heads}
        kept = rescued = 0
        gain = premium = 0.0
        for call in own:
            if _session(call) in affected and (rates := book.rates_of(call)):
                usage = _usage(call)
                saved = call.missed if _expired_within(call, hours) else 0
                short = max(0, (usage.cache_creation or 0) - usage.cache_creation_long - saved)
                kept, rescued = kept + saved, rescued + bool(saved)
                gain += saved * (rates.write - rates.read)
                premium += short * (rates.write_long - rates.write)
        pays = gain > premium
        why = "the gaps are longer still"
        if rescued:
            why = (
                f"it would have prevented {rescued:,} of these, saving {text.dollars(gain)}, and "
                f"added {text.dollars(premium)} to the other writes made with these tools and "
                "this system prompt"
            )
        yield Note(
            "longer_lifetime_pays" if pays else "longer_lifetime_does_not_pay",
            f"{seen}. The {hours}-hour lifetime would {'pay' if pays else 'not pay'}: {why}.",
            kept,
            gain - premium,
        )


def _expired_within(call: Turn, hours: int) -> bool:
    verdict = call.verdict
    if verdict is None or verdict.gap is None or _cause(call) != "ttl_expired":
        return False
    return verdict.gap <= hours * 3600


def _long_lifetime_for_changing_prefix(calls: list[Turn], book: PriceBook) -> Iterator[Note]:
    bought = [
        call
        for call in calls
        if _usage(call).cache_creation_long
        and (cause := _cause(call))
        and cause not in _NOT_A_CHANGING_PREFIX
    ]
    if len(bought) < 2:
        return
    written = sum(_usage(call).cache_creation_long for call in bought)
    extra = known_sum(
        _usage(call).cache_creation_long * (rates.write_long - rates.write)
        for call in bought
        if (rates := book.rates_of(call))
    )
    causes = text.joined(cause for cause, _ in Counter(map(_cause, bought)).most_common())
    yield Note(
        "long_lifetime_for_changing_prefix",
        f"{text.count(len(bought), 'turn')} bought the longer lifetime for a prefix that keeps "
        f"changing ({causes})"
        + (f", at {text.dollars(extra)} above the usual write price" if extra else "")
        + ". A longer lifetime does not mend a changing prefix.",
        written,
        extra or None,
    )


def _unread_writes(calls: list[Turn], curves: Curves, book: PriceBook) -> Iterator[Note]:
    unread = [
        (call, tokens)
        for call, reach in _writes_and_their_readers(calls, curves)
        if (tokens := _beyond(_usage(call), reach)) > FLOOR_TOKENS
    ]
    if len(unread) < 2:
        return
    total = sum(tokens for _, tokens in unread)
    extra = known_sum(_write_premium(call, tokens, book) for call, tokens in unread)
    yield Note(
        "unread_writes",
        f"{text.count(len(unread), 'turn')} wrote {text.tokens(total)} tokens to the cache that "
        "nothing read"
        + (f", at {text.dollars(extra)} above the price of not caching them." if extra else "."),
        total,
        extra,
    )


def _writes_and_their_readers(calls: list[Turn], curves: Curves) -> Iterator[tuple[Turn, int]]:
    """Calls whose write may have gone unread, each with the farthest that any reader got.

    The last write of a conversation is left out: nobody knew that it would be the last.
    """
    openers = [call for call in calls if not call.verdict and call.calls == 1]
    alone = list(openers)
    for points in curves.values():
        if first := points[0].call:
            openers.append(first)
            if len(points) == 1:
                alone.append(first)
            for earlier, later in pairwise(points):
                if earlier.call and later.call and later.call.missed:
                    yield earlier.call, later.cache_read or 0
    farthest: Counter[object] = Counter()
    for call in openers:
        farthest[_head(call)] = max(farthest[_head(call)], _usage(call).cache_read or 0)
    for call in alone:
        yield call, farthest[_head(call)]


def _head(call: Turn) -> object:
    return call.model, call.hashes.get("tools"), call.hashes.get("system")


def _beyond(usage: Usage, reach: int) -> int:
    written = usage.cache_creation or 0
    return min(written, (usage.cache_read or 0) + written - reach)


def _write_premium(call: Turn, tokens: int, book: PriceBook) -> float | None:
    # The longer lifetime always covers the earlier part of a prompt, and the unread part is later.
    usage = _usage(call)
    short = min(tokens, (usage.cache_creation or 0) - usage.cache_creation_long)
    rates = book.rates_of(call)
    if rates is None:
        return None
    return short * rates.write + (tokens - short) * rates.write_long - tokens * rates.input


def _blind_spots(calls: list[Turn]) -> Iterator[Note]:
    outcomes = Counter(call.verdict.outcome for call in calls if call.verdict)
    if number := outcomes["unreported"]:
        yield Note(
            "unreported",
            f"No cache usage was reported for {text.count(number, 'turn')}. A Chat Completions "
            "stream needs stream_options.include_usage, or OTEL_PREFIXCACHE_REQUEST_USAGE=true.",
        )
    if number := outcomes["too_short"]:
        yield Note(
            "too_short",
            f"The prompt was shorter than the model's cacheable minimum in "
            f"{text.count(number, 'turn')}.",
        )
    if models := sorted({c.model or "unknown" for c in calls if c.reply.usage and not c.cost}):
        yield Note(
            "unpriced",
            f"No price is known for {text.joined(models[:5])}, so costs leave those turns out. "
            "OTEL_PREFIXCACHE_PRICES takes your own prices.",
        )
