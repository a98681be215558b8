"""How OpenAI caches a prompt: at breakpoints from GPT-5.6 on, in fixed steps before that."""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import gcd
from typing import Any, NamedTuple

from .cache import Plan, Prefix, Write, steps
from .exchange import InvalidRequest, Json, Request, count_tokens, dump, unsealed

_MINIMUM = 1024
# The shortest read, and the step from there. Nano's are from recordings, not from documents.
_GRID = (_MINIMUM, 128)
_GRIDS = {"gpt-5.5": (2048, 2048), "gpt-5.4-nano": (1536, 1024)}
_MAX_WRITES = 4
_IMPLICIT_LOOKBACK = 20
_EXPLICIT_LOOKBACK = 50
_LIFETIMES = {"30m": 1800.0, "12h": 43200.0}
_RETENTIONS = {"in_memory": 600.0, "24h": 1800.0}  # What is typical, not the upper limit.
_REPLY_PRIMER_TOKENS = 3
_MARKER = "prompt_cache_breakpoint"
_UNSEEN = (_MARKER, "cache_control", "id", "status", "annotations", "parsed", "parsed_arguments")


class Block(NamedTuple):
    role: str
    text: str
    marked: bool = False
    ends_message: bool = True


def render(items: Iterable[Json]) -> Iterator[Block]:
    """Chat messages or Responses items as the model reads them."""
    for item in items:
        if item.get("type") == "reasoning":
            plain = "".join(part["text"] for part in item.get("content") or ())
            yield Block("reasoning", plain or unsealed(item.get("encrypted_content") or ""))
            continue
        is_result = (item.get("type") or "").endswith("_output")
        role = item.get("role") or ("tool" if is_result else "assistant")
        content = item.get("output" if is_result else "content") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        envelope = _visible(item, "role", "type", "content", "output")
        texts = [
            (part["text"] if "text" in part else dump(_visible(part)), bool(part.get(_MARKER)))
            for part in parts
        ] or [("", False)]
        opening = f"<{role}>{dump(envelope) if envelope else ''}"
        role = "developer" if role == "system" else role
        for number, (text, marked) in enumerate(texts, 1):
            yield Block(role, (opening if number == 1 else "") + text, marked, number == len(texts))


def _visible(fields: Json, *hidden: str) -> Json:
    """The API's own fields have no order. Schemas and arguments keep theirs."""
    visible: dict[str, Any] = {}
    for name, value in sorted(fields.items()):
        if value is None or name in _UNSEEN or name in hidden:
            continue
        if name == "function":
            value = _visible(value)
        elif name == "tool_calls":
            value = [_visible(call, "index") for call in value]
        visible[name] = value
    return visible


def plan(request: Request, messages: Sequence[Block]) -> Plan:
    body = request.body
    text = body.get("text") or {}
    scope = [
        body["model"],
        request.account,
        body.get("prompt_cache_key"),
        body.get("parallel_tool_calls") is not False,
        body.get("response_format") or text.get("format"),
        body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort"),
        body.get("verbosity") or text.get("verbosity"),
        body.get("service_tier") if body.get("service_tier") not in ("auto", "default") else None,
    ]
    tools = [tool for tool in body.get("tools") or () if not tool.get("defer_loading")]
    match = re.search(r"gpt-(\d)(?:\.(\d+))?(?!\d)", body["model"])
    version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    context = (body.get("reasoning") or {}).get("context")
    if context == "current_turn" or (version < (5, 6) and context != "all_turns"):
        messages = _without_earlier_reasoning(messages)
    blocks = [*(Block("tools", dump(_visible(tool))) for tool in tools), *messages]
    if version >= (5, 6):
        return _at_breakpoints(hash(dump(scope)), blocks, body.get("prompt_cache_options") or {})
    lifetime = _RETENTIONS[body.get("prompt_cache_retention") or "24h"]
    grid = next((grid for name, grid in _GRIDS.items() if name in body["model"]), _GRID)
    return _in_steps(hash(dump(scope)), blocks, *grid, lifetime)


def _without_earlier_reasoning(blocks: Sequence[Block]) -> list[Block]:
    last_question = max((i for i, block in enumerate(blocks) if block.role == "user"), default=0)
    return [b for i, b in enumerate(blocks) if i >= last_question or b.role != "reasoning"]


def _in_steps(key: int, blocks: list[Block], first: int, step: int, lifetime: float) -> Plan:
    text = "".join(block.text for block in blocks)
    prefixes = [
        prefix
        for prefix in steps(key, text, gcd(first, step))
        if prefix.tokens >= first and (prefix.tokens - first) % step == 0
    ]
    writes = [Write(prefix, lifetime) for prefix in prefixes]
    return Plan(count_tokens(text) + _REPLY_PRIMER_TOKENS, prefixes, writes, bills_writes=False)


def _at_breakpoints(key: int, blocks: list[Block], options: Json) -> Plan:
    ttl = options.get("ttl") or "30m"
    if ttl not in _LIFETIMES:
        raise InvalidRequest("prompt_cache_options.ttl must be 30m or 12h.")
    tokens = 0
    explicit: list[Prefix] = []
    message_ends: list[Prefix] = []
    instructions_end: list[Prefix] = []
    in_head = True
    for index, block in enumerate(blocks, 1):
        key = hash((key, block.text))
        tokens += count_tokens(block.text)
        prefix = Prefix(key, tokens)
        if block.marked:
            explicit.append(prefix)
        in_head = in_head and block.role in ("tools", "developer")
        ends_group = index == len(blocks) or blocks[index].role != block.role
        if in_head and block.role == "developer":
            instructions_end = [prefix]
        elif (block.role == "user" and block.ends_message) or (block.role == "tool" and ends_group):
            message_ends.append(prefix)

    lookups = explicit[:2] + explicit[-_EXPLICIT_LOOKBACK:]
    written = explicit[-_MAX_WRITES:]
    if options.get("mode") != "explicit":
        implicit = instructions_end + message_ends[-1 - _IMPLICIT_LOOKBACK :]
        lookups += implicit
        written = explicit[1 - _MAX_WRITES :] + implicit[-1:]
    writes = [
        Write(end, _LIFETIMES[ttl], ttl == "12h") for end in written if end.tokens >= _MINIMUM
    ]
    return Plan(tokens + _REPLY_PRIMER_TOKENS, lookups, writes)
