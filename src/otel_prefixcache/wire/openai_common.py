"""What Chat Completions, Responses and the servers compatible with them share."""

from typing import Any

from otel_prefixcache.model.reply import Usage
from otel_prefixcache.wire.dialect import Json, count, label, mark_of, text_of

CACHE_FIELDS = (
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "cache_control",
)
HINTS = {"tool_choice": "auto", "service_tier": "auto"}

# Under "24h" retention an entry may last a day, but typically lasts half an hour.
_LIFETIMES = {"30m": 1800.0, "12h": 12 * 3600.0, "in_memory": 300.0, "24h": 1800.0}
_NOTHING: Json = {}


def cache_options(fields: Json) -> Json:
    options = fields.get("prompt_cache_options") or {}
    return {
        "cache_key": text_of(fields.get("prompt_cache_key")),
        "explicit_only": options.get("mode") == "explicit",
        "lifetime": _LIFETIMES.get(options.get("ttl") or fields.get("prompt_cache_retention", "")),
        "automatic_mark": mark_of(fields),  # gateways pass it on to Claude
    }


def read_usage(counts: Json | None, timings: Json | None, tier: Any) -> Usage | None:
    """Here the input count includes cached tokens. `timings` is llama.cpp's."""
    counts = counts or _NOTHING
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or _NOTHING
    total = count(counts.get("prompt_tokens"), counts.get("input_tokens"))
    output = count(counts.get("completion_tokens"), counts.get("output_tokens"))
    read = count(details.get("cached_tokens"))
    if not read:
        # Gateways that pass another name through often leave a zero under the standard one.
        read = count(
            counts.get("prompt_cache_hit_tokens"),
            counts.get("cache_read_input_tokens"),
            counts.get("num_cached_tokens"),
            counts.get("cached_tokens"),
            timings and timings.get("cache_n"),
            read,
        )
    if total is None:
        fresh = count(timings and timings.get("prompt_n"))
        if not timings or fresh is None or read is None:
            return None
        total, output = fresh + read, count(timings.get("predicted_n"))
    elif output is not None and not details.get("audio_tokens"):
        # Gemini and xAI bill reasoning as output, but count it only in the total.
        output = max(output, (count(counts.get("total_tokens")) or 0) - total)
    written = count(
        details.get("cache_write_tokens"),
        details.get("cache_creation_tokens"),
        details.get("created_cache_tokens"),
        details.get("cache_creation_input_tokens"),
        counts.get("cache_creation_input_tokens"),
    )
    long = 0
    if written:
        split = (
            details.get("cache_write_tokens_details")
            or details.get("cache_creation_token_details")
            or _NOTHING
        )
        long = count(split.get("ttl_12h_tokens"), split.get("ephemeral_1h_input_tokens")) or 0
    tier = None if tier in (None, "default", "auto") else label(tier)
    return Usage(total, read, written, output, min(long, written or 0), tier)
