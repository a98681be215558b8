"""How Anthropic turns a Messages request into cache reads and writes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .cache import Plan, Prefix, Write
from .exchange import InvalidRequest, Json, Request, count_tokens, dump

_LOOKBACK = 20
_MAX_BREAKPOINTS = 4
_LIFETIMES = {"5m": 300.0, "1h": 3600.0}
_REPLY_PRIMER_TOKENS = 3
_IMAGE_TOKENS = 800
_THINKING = ("thinking", "redacted_thinking")
_WEB_TOOLS = ("web_search", "web_fetch")
_MINIMUMS = (
    (re.compile(r"opus-4-[56]|haiku-4-5"), 4096),
    (re.compile(r"opus-4-7|3-5-haiku|mythos-preview"), 2048),
    (re.compile(r"(opus|fable|mythos)-5|(sonnet|haiku)-5-[5-9]"), 512),
)
_STRIPS_THINKING = re.compile(r"claude-3|haiku-4|sonnet-4(?!-[6-9])|opus-4(?!-[5-9])")


def betas(request: Request) -> list[str]:
    return request.headers.get("anthropic-beta", "").replace(",", " ").split()


def plan(
    body: Json,
    scope: str,
    betas: Iterable[str],
    *,
    minimum: int | None = None,
    joins_tool_runs: bool = True,
) -> Plan:
    """Only Anthropic's own API is documented to join runs of tool calls or results."""
    key, tokens, previous_kind = hash((body["model"], scope)), 0, None
    positions: list[Prefix] = []
    breakpoints: list[tuple[int, Prefix, str]] = []
    last_cacheable = None
    for level, block in _blocks(body, betas):
        text = _render(block)
        key = hash((key, level, text))
        kind = block.get("type")
        tokens += _IMAGE_TOKENS if kind == "image" else count_tokens(text)
        if joins_tool_runs and kind == previous_kind and kind in ("tool_use", "tool_result"):
            positions.pop()  # A run of these is one position of the lookback.
        positions.append(Prefix(key, tokens))
        previous_kind = kind
        if kind not in _THINKING:
            last_cacheable = (len(positions), positions[-1])
        for part in (*_inner(block), block):
            if marker := part.get("cache_control"):
                breakpoints.append((len(positions), positions[-1], marker.get("ttl", "5m")))
    if (marker := body.get("cache_control")) and last_cacheable:
        automatic = (*last_cacheable, marker.get("ttl", "5m"))
        if automatic not in breakpoints:
            breakpoints.append(automatic)
    _check([ttl for _, _, ttl in breakpoints])

    minimum = minimum or next(
        (size for name, size in _MINIMUMS if name.search(body["model"])), 1024
    )
    lookups = [
        prefix
        for end, own, _ in breakpoints
        for prefix in (*positions[max(0, end - _LOOKBACK) : end - 1], own)
    ]
    writes = [
        Write(prefix, _LIFETIMES[ttl], ttl == "1h")
        for _, prefix, ttl in breakpoints
        if prefix.tokens >= minimum
    ]
    return Plan(tokens + _REPLY_PRIMER_TOKENS, lookups, writes)


def _check(lifetimes: list[str]) -> None:
    if len(lifetimes) > _MAX_BREAKPOINTS:
        raise InvalidRequest(f"At most {_MAX_BREAKPOINTS} blocks may have cache_control.")
    if not set(lifetimes) <= _LIFETIMES.keys():
        raise InvalidRequest("cache_control.ttl must be 5m or 1h.")
    if lifetimes != sorted(lifetimes):
        raise InvalidRequest("A 1h cache_control block must not come after a 5m one.")


def _blocks(body: Json, betas: Iterable[str]) -> Iterator[tuple[Any, Json]]:
    """Each block in cache order, with the settings that invalidate from its level on."""
    web_tools = []
    for tool in body.get("tools") or ():
        if (tool.get("type") or "").startswith(_WEB_TOOLS):
            web_tools.append(tool)
        elif not tool.get("defer_loading"):
            yield "tools", tool

    content = _content(body)
    parts = [part for _, block in content for part in (block, *_inner(block))]
    output = body.get("output_config") or {}
    cites = any(part.get("type") == "document" and part.get("citations") for part in parts)
    system_level = dump([body.get("speed") or "standard", cites, output.get("format")])
    for block in (*web_tools, *_as_blocks(body.get("system") or [])):
        if not block.get("text", "").startswith("x-anthropic-billing-header:"):
            yield system_level, block

    message_level = dump(
        [
            sorted((body.get("tool_choice") or {"type": "auto"}).items()),
            sorted((body.get("thinking") or {"type": "disabled"}).items()),
            output.get("effort") or "high",
            any(part.get("type") == "image" for part in parts),
            sorted(betas),
        ]
    )
    for role, block in content:
        yield (system_level, message_level, role), block


def _content(body: Json) -> list[tuple[str, Json]]:
    content = [
        (message["role"], block)
        for message in body["messages"]
        for block in _as_blocks(message["content"])
    ]
    if not _STRIPS_THINKING.search(body["model"]):
        return content
    last_question = max(
        (i for i, (role, b) in enumerate(content) if role == "user" and b["type"] != "tool_result"),
        default=0,
    )
    return [
        (role, block)
        for index, (role, block) in enumerate(content)
        if index >= last_question or block["type"] not in _THINKING
    ]


def _as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _inner(block: Json) -> list[Json]:
    return _as_blocks(block.get("content") or []) if block.get("type") == "tool_result" else []


def _render(block: Json) -> str:
    """The model never sees markers or the order of the API's own fields, but sees a schema's."""
    if block.get("type") == "text":
        return str(block["text"])
    inner = _inner(block)
    hidden = ("cache_control", "content") if inner else ("cache_control",)
    fields = {k: v for k, v in sorted(block.items()) if v is not None and k not in hidden}
    return "\n".join([dump(fields), *map(_render, inner)])
