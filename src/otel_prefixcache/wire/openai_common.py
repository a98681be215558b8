"""What Chat Completions, Responses and the servers compatible with them share."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_prefixcache.model.reply import Usage
from otel_prefixcache.wire.blocks import Json
from otel_prefixcache.wire.dialect import SettingField
from otel_prefixcache.wire.typed_blocks import VOCABULARY, forces_tool
from otel_prefixcache.wire.values import count, label, model_of, text_of

WORKSPACE_HEADER = b"openai-organization"
OPTION_FIELDS = ("model", "prompt_cache_options", "prompt_cache_retention", "cache_control")
SETTINGS = (
    SettingField("prompt_cache_key", "scope", ""),
    SettingField("parallel_tool_calls", "history", True),
    SettingField("tool_choice", "maybe_settings", "auto"),
    SettingField("service_tier", "maybe_settings", "auto"),
)

# Under "24h" retention an entry may last a day, but typically lasts half an hour.
_LIFETIMES = {"30m": 1800.0, "12h": 12 * 3600.0, "in_memory": 300.0, "24h": 1800.0}
_NOTHING: Json = {}
_OTHER_READS = (
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
    "cached_tokens",
)
_PASSED_WRITE = "cache_creation_input_tokens"  # Anthropic's name, which gateways pass on
_WRITES = ("cache_write_tokens", "cache_creation_tokens", "created_cache_tokens", _PASSED_WRITE)


def lifetime_of(options: Json | None, retention: Any) -> float | None:
    """From the fields that a request asks with, and a reply answers with."""
    return _LIFETIMES.get((options or _NOTHING).get("ttl") or text_of(retention) or "")


def shared_options(fields: Json) -> Json:
    options = fields.get("prompt_cache_options") or _NOTHING
    return {
        "model": model_of(fields.get("model")),
        "forces_tool": forces_tool(fields),
        "explicit_only": options.get("mode") == "explicit",
        "lifetime": lifetime_of(options, fields.get("prompt_cache_retention")),
        "automatic_mark": VOCABULARY.mark_of(fields),  # gateways pass it on to Claude
    }


class _Answer(Struct):
    body: Raw = Raw()
    status_code: int = 200


class _BatchLine(Struct):
    custom_id: Any
    response: _Answer | None = None


class _Body(Struct):
    object: str | None = None


_decode_batch_line = Decoder(_BatchLine).decode
_decode_body = Decoder(_Body | None).decode


def batch_reply_of(kind: str) -> Callable[[bytes], bytes | None]:
    def batch_reply(line: bytes) -> bytes | None:
        answer = _decode_batch_line(line).response
        if not (answer and answer.status_code == 200 and len(answer.body)):
            return None
        body = _decode_body(answer.body)
        return bytes(answer.body) if body and body.object == kind else None

    return batch_reply


def _first_count(fields: Json, names: tuple[str, ...], otherwise: int | None) -> int | None:
    for name in names:
        if name in fields and (found := count(fields[name])) is not None:
            return found
    return otherwise


def read_usage(counts: Json | None, timings: Json | None, tier: Any) -> Usage | None:
    """Here the input count includes cached tokens. `timings` is llama.cpp's."""
    if not (counts or timings):
        return None
    counts = counts or _NOTHING
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or _NOTHING
    total = count(counts.get("prompt_tokens"), counts.get("input_tokens"))
    output = count(counts.get("completion_tokens"), counts.get("output_tokens"))
    read = count(details.get("cached_tokens"))
    if not read:
        # Gateways that pass another name through often leave a zero under the standard one.
        otherwise = count(timings.get("cache_n"), read) if timings else read
        read = _first_count(counts, _OTHER_READS, otherwise)
    if total is None:
        fresh = count(timings and timings.get("prompt_n"))
        if not timings or fresh is None or read is None:
            return None
        total, output = fresh + read, count(timings.get("predicted_n"))
    elif (surplus := (count(counts.get("total_tokens")) or 0) - total - (output or 0)) > 0:
        if surplus == read:
            total += surplus  # a gateway that leaves reads out of the prompt's count
        elif output is not None and not details.get("audio_tokens"):
            output += surplus  # Gemini and xAI bill reasoning as output, but count it only here
    written, long = _first_count(details, _WRITES, None), 0
    if written is None and _PASSED_WRITE in counts:
        written = count(counts[_PASSED_WRITE])
    if written:
        split = (
            details.get("cache_write_tokens_details")
            or details.get("cache_creation_token_details")
            or _NOTHING
        )
        stated = count(split.get("ttl_12h_tokens"), split.get("ephemeral_1h_input_tokens"))
        long = min(stated or 0, written)
    tier = None if tier in (None, "default", "auto") else label(tier)
    return Usage(total, read, written, output, long, tier)
