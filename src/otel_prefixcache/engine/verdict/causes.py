"""Every cause of a miss: when it applies and what mends it."""

from typing import Final, NamedTuple


class Cause(NamedTuple):
    when: str
    advice: str


_NOT_TTL: Final = " A longer cache lifetime will not help."

CAUSES: Final = {
    "model_changed": Cause(
        "The call went to another model.",
        "Each model has its own cache. Choose the model when the session starts, or give the other "
        "model a sub-task of its own." + _NOT_TTL,
    ),
    "tools_changed": Cause(
        "The tool definitions or their order differ.",
        "Build the tool list once per session, sorted, and reuse it. To offer fewer tools, use "
        "deferred loading or allowed_tools rather than editing the list." + _NOT_TTL,
    ),
    "system_changed": Cause(
        "The system prompt differs.",
        "Keep the system prompt the same to the byte. Move the time, ids and other per-request "
        "values to the end of the messages, after the last breakpoint." + _NOT_TTL,
    ),
    "context_changed": Cause(
        "The context between the system prompt and the first reply differs.",
        "Load the context once per session, with its lists sorted, and freeze it. Report a change "
        "in a new message. In a template, put the fixed text first and the variable parts last."
        + _NOT_TTL,
    ),
    "history_rewritten": Cause(
        "An old message was edited or serialised differently, or its reasoning was dropped.",
        "Only append to the history: store what you sent and got, reasoning and ids included, and "
        "send it again unchanged. Shorten a tool result before it is first sent, not afterwards."
        + _NOT_TTL,
    ),
    "history_trimmed": Cause(
        "Old messages were dropped, as by a sliding window.",
        "A window that slides loses the cache each time. Trim rarely and by a lot, so that one "
        "cold turn buys many warm ones." + _NOT_TTL,
    ),
    "compaction": Cause(
        "The history was replaced by a summary, on the client or the server.",
        "One cold turn is the price of compacting. Do it rarely, at the end of a sub-task, and "
        "keep a breakpoint after the system prompt so that the head survives.",
    ),
    "settings_changed": Cause(
        "A setting that is part of the prefix differs: tool choice, thinking and its budget, "
        "effort, speed, output format, betas, or whether there are images.",
        "Hold this setting steady for the whole session. Run steps that need another value as a "
        "sub-task of their own." + _NOT_TTL,
    ),
    "scope_changed": Cause(
        "The cache key, endpoint or workspace differs, or a router chose another provider.",
        "Caches are not shared across these. Keep one prompt_cache_key, endpoint and workspace "
        "for calls that share a prefix, pin a router's provider, and make fail-over sticky.",
    ),
    "no_breakpoint": Cause(
        "The provider caches only up to a marker, and there is none.",
        "Mark the last block of the system prompt and of the history with cache_control (on "
        "OpenAI, prompt_cache_breakpoint; on Converse, a cachePoint block). If you already do, a "
        "framework or gateway is dropping the marker.",
    ),
    "history_not_cached": Cause(
        "History that is sent again lies after the last marker.",
        "Add a breakpoint on the last block that the next turn will repeat, and move it forward "
        "every turn. It must be on a block with content, or gateways drop it." + _NOT_TTL,
    ),
    "breakpoint_on_volatile": Cause(
        "The marker sits on content that is never sent again.",
        "Put a breakpoint on the last block that the next call will repeat, before the time, "
        "reminder or question. Automatic and implicit breakpoints land on the very last block, so "
        "use an explicit one. Give a growing transcript one block for each entry." + _NOT_TTL,
    ),
    "lookback_exceeded": Cause(
        "The last write is too many blocks behind the marker.",
        "Keep a second breakpoint where the previous turn had its last one." + _NOT_TTL,
    ),
    "ttl_expired": Cause(
        "The prefix is unchanged, but the gap between request starts passed the lifetime.",
        "If such gaps are common, ask for the longer lifetime. It pays when the misses that it "
        "prevents cost more than its dearer writes. Editing the prompt will not help.",
    ),
    "concurrent_start": Cause(
        "The call was sent before the one that writes its prefix had answered.",
        "Send one call first, or a pre-warm request, and fan out when its reply begins." + _NOT_TTL,
    ),
    "provider_miss": Cause(
        "The request that we saw is unchanged and in time: routing, eviction, or a change that a "
        "gateway or chat template made to it.",
        "Set a stable prompt_cache_key, keep a session on one replica, and check a self-hosted "
        "cache's size. If it recurs, see what a gateway or chat template does to the prompt: they "
        "drop markers, move system messages and render old turns anew.",
    ),
    "unexplained": Cause(
        "Resent history was not read, and the request before it was not seen here.",
        "To learn the cause, reproduce it under `otel-prefixcache run`, with `--proxy` for a "
        "program that is not Python. A service's workers can instead share their sessions through "
        "a store: set OTEL_PREFIXCACHE_STORE.",
    ),
}
