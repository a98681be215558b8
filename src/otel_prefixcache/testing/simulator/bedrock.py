"""What Bedrock's APIs share: model ids, cache limits and the binary event stream."""

import re
import struct
from zlib import crc32

from . import anthropic_rules
from .cache import Plan, Prefix, Write
from .exchange import InvalidRequest, Json, Request, dump

EVENT_STREAM = "application/vnd.amazon.eventstream"
_STRING_HEADER = 7
_NOVA_MINIMUM = 1000
_NOVA_MAXIMUM = 20_000
_SHORT_LIFETIME = 300.0
_ONLY_SHORT_LIFETIME = re.compile(r"nova|claude-3")


def is_claude(model: str) -> bool:
    """An application's own profile hides its model. Here that is always Claude."""
    return "claude" in model or ":application-inference-profile/" in model


def plan(request: Request, body: Json) -> Plan:
    """The plan for a Messages body. Nova follows Claude's rules, within limits of its own."""
    model = request.model.rpartition("/")[2]  # An ARN ends in the id that it stands for.
    nova = "nova" in model
    if nova and any("cache_control" in tool for tool in body.get("tools") or ()):
        raise InvalidRequest("Malformed input request: extraneous key [cachePoint] in tools.")
    whole = anthropic_rules.plan(
        body | {"model": model},
        # On Nova, another choice of tool loses the system prompt too.
        scope=dump([request.account, nova and body.get("tool_choice")]),
        betas=body.get("anthropic_beta") or (),
        minimum=_NOVA_MINIMUM if nova else 4096 if "opus-4-7" in model else None,
        joins_tool_runs=False,
    )
    if whole.lookups and not (nova or is_claude(request.model)):
        raise InvalidRequest("You invoked a model that does not allow prompt caching.", 403)
    if not _ONLY_SHORT_LIFETIME.search(model):
        return whole

    def capped(prefix: Prefix) -> Prefix:
        return Prefix(prefix.key, min(prefix.tokens, _NOVA_MAXIMUM)) if nova else prefix

    return whole._replace(
        lookups=[capped(prefix) for prefix in reversed(whole.lookups)],
        writes=[Write(capped(write.prefix), _SHORT_LIFETIME) for write in whole.writes],
    )


def frame(event_type: str, payload: Json) -> bytes:
    """One message: two lengths and their checksum, headers, payload, and a checksum of it all."""
    fields = {
        b":event-type": event_type.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", _STRING_HEADER, len(value)) + value
        for name, value in fields.items()
    )
    content = headers + dump(payload).encode()
    return _checked(_checked(struct.pack(">II", len(content) + 16, len(headers))) + content)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", crc32(data))
