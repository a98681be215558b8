"""What Gemini's generateContent and Interactions share."""

from typing import Any

from msgspec.structs import replace

from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.wire.values import count, label

PROVIDER = "gcp.gemini"
ERROR_FIELDS = ("status", "type", "code")
_STANDARD_TIERS = ("", "standard", "on_demand", "unspecified")


def with_usage(
    reply: Reply, *, prompt: Any, cached: Any, output: Any, thoughts: Any, tools: Any, tier: Any
) -> Reply:
    """A count of zero is left out. The prompt's includes cached tokens, and the rest are apart."""
    total = count(prompt)
    if total is None:
        return reply
    name = tier.lower() if type(tier) is str else ""
    name = name.removeprefix("service_tier_").removeprefix("traffic_type_")
    usage = Usage(
        total,
        count(cached, 0),
        output=(count(output) or 0) + (count(thoughts) or 0),
        tier=None if name in _STANDARD_TIERS else label(name.removeprefix("on_demand_")),
    )
    if fetched := count(tools):  # what a hosted tool gave the model to read
        billed = replace(usage, input=total + fetched)
        return replace(reply, usage=billed, first_pass=usage, summed=True)
    return replace(reply, usage=usage, first_pass=None, summed=False)
