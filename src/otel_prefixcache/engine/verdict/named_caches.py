"""A cache that is made beforehand, and named in the request, as Gemini's explicit one is.

The counts call all of it read. But making it was billed as plain input, so one that serves a single
call has saved nothing. Renewing it now and then is how it is meant to be used.
"""

from otel_prefixcache.engine.sessions.keys import frame_key
from otel_prefixcache.engine.verdict.expectation import FRAMING_TOKENS
from otel_prefixcache.engine.verdict.judge import Judgement
from otel_prefixcache.engine.verdict.placement import Placement
from otel_prefixcache.model.state import Sent


def is_renewed(placement: Placement, sent: Sent) -> bool:
    """Whether the call names a new cache in place of the one that its previous turn named."""
    baseline, prompt = placement.baseline, sent.prompt
    if not (baseline and prompt.envelope.names_cache) or baseline.comparison.same_head:
        return False
    if not baseline.earlier.prompt.envelope.names_cache:
        return False
    if baseline.basis == "turn":
        return frame_key(prompt) not in placement.state.frames
    # When the history is in the cache too, only its size shows that it holds the earlier call.
    before, read = baseline.earlier.usage, sent.usage and sent.usage.cache_read
    if not (before and read) or read == before.cache_read:
        return False
    return -FRAMING_TOKENS <= read - before.input <= (before.output or 0) + FRAMING_TOKENS


def judge_renewal(placement: Placement, sent: Sent) -> Judgement | None:
    """A miss of the whole cache, if the previous turn's was new too."""
    baseline, read = placement.baseline, sent.usage and sent.usage.cache_read
    if not (baseline and read and sent.renews_cache and baseline.earlier.renews_cache):
        return None
    miss = next((each for each in baseline.comparison.breaks() if each.layer == "system"), None)
    return Judgement("miss", miss, missed=read) if miss else None
