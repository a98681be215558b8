"""A finished Turn as span attributes."""

from otel_prefixcache.analysis.causes import CAUSES
from otel_prefixcache.records import Turn, Verdict
from otel_prefixcache.telemetry import names as n

Attributes = dict[str, str | int | float | bool]


def of_turn(turn: Turn, primary: bool = True, excerpts: bool = False) -> Attributes:
    """`primary` is false beside another recorder of the call, which then owns gen_ai.usage.*."""
    return at_start(turn.provider, turn.model, primary) | at_end(turn, primary, excerpts)


def at_start(provider: str, model: str | None, primary: bool) -> Attributes:
    """What samplers may want to see."""
    found: Attributes = {n.PROVIDER: provider}
    if model:
        found[n.REQUEST_MODEL] = model
    if primary:
        found[n.OPERATION] = "chat"
    return found


def at_end(turn: Turn, primary: bool, excerpts: bool) -> Attributes:
    reply, usage, verdict, cost = turn.reply, turn.reply.usage, turn.verdict, turn.cost
    found: dict[str, str | int | float | bool | None] = {
        n.RESPONSE_MODEL: reply.model,
        n.RESPONSE_ID: reply.id,
        n.CONVERSATION_ID: turn.conversation_id,
        n.SERVER_ADDRESS: turn.server_address,
        n.SERVER_PORT: turn.server_port,
        n.REQUEST_STREAM: turn.streamed or None,
        n.RESEND_COUNT: turn.resends or None,
        n.ERROR_TYPE: turn.error,
        n.TTFT: turn.ttft,
    }
    for layer, digest in turn.hashes.items():
        found[n.HASHES[layer]] = digest
    if usage:
        found[n.TOKENS_INPUT] = usage.input
        found[n.TOKENS_CACHE_READ] = usage.cache_read
        found[n.TOKENS_CACHE_CREATION] = usage.cache_creation
        found[n.TOKENS_CACHE_CREATION_LONG] = usage.cache_creation_long or None
        found[n.TOKENS_OUTPUT] = usage.output
        found[n.HIT_RATIO] = usage.hit_ratio
        if primary:
            found[n.USAGE_INPUT] = usage.input
            found[n.USAGE_OUTPUT] = usage.output
            found[n.USAGE_CACHE_READ] = usage.cache_read
            found[n.USAGE_CACHE_WRITE] = usage.cache_creation
    if verdict:
        found[n.SESSION_ID] = verdict.session_id
        found[n.TURN] = verdict.turn
        found[n.OUTCOME] = verdict.outcome
        found[n.PATTERN] = verdict.pattern
        if verdict.miss:
            found.update(_of_miss(verdict, excerpts))
    if cost:
        found[n.COST] = cost.usd
        found[n.COST_WASTED] = cost.wasted_usd if verdict and verdict.missed else None
    if reply.provider_reason:
        found[n.PROVIDER_MISS_REASON] = reply.provider_reason
        found[n.PROVIDER_MISSED_TOKENS] = reply.provider_missed
    if turn.batch:
        found[n.BATCH] = True
    return {name: value for name, value in found.items() if value is not None}


def _of_miss(verdict: Verdict, excerpts: bool) -> dict[str, str | int | float | None]:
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
        n.MISS_ADVICE: CAUSES[miss.cause].advice,
        n.MISS_GAP: verdict.gap,
        n.MISS_LIFETIME: verdict.lifetime,
        n.MISS_EXCERPT_BEFORE: excerpt.before if excerpt else None,
        n.MISS_EXCERPT_AFTER: excerpt.after if excerpt else None,
    }
