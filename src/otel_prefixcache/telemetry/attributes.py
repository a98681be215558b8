"""A finished Turn as span attributes."""

from typing import Any

from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Turn, Verdict
from otel_prefixcache.telemetry import names as n

Attributes = dict[str, str | int | float | bool | tuple[str, ...]]


def of_turn(turn: Turn, primary: bool = True, excerpts: bool = False) -> Attributes:
    """`primary` is false beside another recorder of the call, which then owns gen_ai.usage.*."""
    return at_start(turn.server.provider, turn.model, primary) | at_end(turn, primary, excerpts)


def at_start(provider: str, model: str | None, primary: bool) -> Attributes:
    """What samplers may want to see."""
    found: Attributes = {n.PROVIDER: provider}
    if model:
        found[n.REQUEST_MODEL] = model
    if primary:
        found[n.OPERATION] = "chat"
    return found


def at_end(turn: Turn, primary: bool, excerpts: bool) -> Attributes:
    """What is unknown is left out. So are the flags and counts that are nearly always nothing."""
    reply, verdict, cost = turn.reply, turn.verdict, turn.cost
    found: Attributes = {}
    if reply.model:
        found[n.RESPONSE_MODEL] = reply.model
    if reply.id:
        found[n.RESPONSE_ID] = reply.id
    if turn.conversation_id:
        found[n.CONVERSATION_ID] = turn.conversation_id
    if turn.server.address and turn.server.port:
        found[n.SERVER_ADDRESS], found[n.SERVER_PORT] = turn.server.address, turn.server.port
    if turn.streamed:
        found[n.REQUEST_STREAM] = True
    if turn.resends:
        found[n.RESEND_COUNT] = turn.resends
    if turn.error:
        found[n.ERROR_TYPE] = turn.error
    if turn.ttft is not None:
        found[n.TTFT] = turn.ttft
    for layer, digest in turn.hashes.items():
        found[n.HASHES[layer]] = digest
    if reply.usage:
        _add_usage(found, reply.usage, primary)
    if verdict:
        found[n.SESSION_ID] = verdict.session_id
        found[n.TURN] = verdict.turn
        found[n.OUTCOME] = verdict.outcome
        found[n.PATTERN] = verdict.pattern
        if verdict.basis:
            found[n.BASIS] = verdict.basis
        if verdict.miss:
            found |= {k: v for k, v in _of_miss(verdict, excerpts).items() if v is not None}
    if cost:
        found[n.COST] = cost.usd
        if verdict and verdict.missed:
            found[n.COST_WASTED] = cost.wasted_usd
    if reply.provider_reason:
        found[n.PROVIDER_MISS_REASON] = reply.provider_reason
        if reply.provider_missed is not None:
            found[n.PROVIDER_MISSED_TOKENS] = reply.provider_missed
    if turn.batch:
        found[n.BATCH], found[n.BATCH_RESULTS] = True, turn.calls
    return found


def _add_usage(found: Attributes, usage: Usage, primary: bool) -> None:
    for ours, standard, tokens in (
        (n.TOKENS_INPUT, n.USAGE_INPUT, usage.input),
        (n.TOKENS_CACHE_READ, n.USAGE_CACHE_READ, usage.cache_read),
        (n.TOKENS_CACHE_CREATION, n.USAGE_CACHE_WRITE, usage.cache_creation),
        (n.TOKENS_OUTPUT, n.USAGE_OUTPUT, usage.output),
    ):
        if tokens is not None:
            found[ours] = tokens
            if primary:
                found[standard] = tokens
    if usage.cache_creation_long:
        found[n.TOKENS_CACHE_CREATION_LONG] = usage.cache_creation_long
    if usage.tier:
        found[n.SERVICE_TIER] = usage.tier
    if (ratio := usage.hit_ratio) is not None:
        found[n.HIT_RATIO] = ratio


def _of_miss(verdict: Verdict, excerpts: bool) -> dict[str, Any]:
    miss = verdict.miss
    assert miss
    excerpt = miss.excerpt if excerpts else None
    return {
        n.TOKENS_MISSED: verdict.missed,
        n.MISS_CAUSE: miss.cause,
        n.MISS_LAYER: miss.layer,
        n.MISS_CHANGE: miss.change,
        n.MISS_PATH: miss.path,
        n.MISS_OFFSET: miss.offset,
        n.MISS_ALSO: tuple(each.cause for each in verdict.also) or None,
        n.MISS_ADVICE: CAUSES[miss.cause].advice,
        n.MISS_GAP: verdict.gap,
        n.MISS_LIFETIME: verdict.lifetime,
        n.MISS_EXCERPT_BEFORE: excerpt.before if excerpt else None,
        n.MISS_EXCERPT_AFTER: excerpt.after if excerpt else None,
    }
