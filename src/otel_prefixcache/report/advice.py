"""What mends a miss, in the words of the framework that made the call where it has a setting."""

import re
from typing import Final, NamedTuple

from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.breaks import Change
from otel_prefixcache.model.turn import SourceLine


class Row(NamedTuple):
    framework: str
    causes: tuple[str, ...]
    advice: str
    change: Change | None = None  # only for this kind of change
    models: str = "any"  # a key of _MODELS


NAMES: Final = {
    "strands": "Strands",
    "agno": "Agno",
    "litellm": "LiteLLM",
    "langchain": "LangChain",
    "pydantic_ai": "Pydantic AI",
    "crewai": "CrewAI",
    "smolagents": "smolagents",
}
_MODELS: Final = {  # Bedrock's ids, such as us.anthropic.claude-sonnet-4-6, name the maker
    "any": "",
    "Claude": "claude",
    "Claude, not on Bedrock": r"^(?!.*anthropic\.).*claude",
    "Claude on Bedrock": r"anthropic\.claude",
}
_UNMARKED: Final = ("no_breakpoint", "history_not_cached")
_IF_IDLE: Final = "If such gaps are common enough to pay for dearer writes,"
_INJECTED: Final = (
    '`cache_control_injection_points=[{"location": "message", "role": "system"}, '
    '{"location": "message", "index": -1}]`'
)

ROWS: Final = (
    Row(
        "strands",
        _UNMARKED,
        'Give the model `cache_config=CacheConfig(strategy="auto")`, from `strands.models`.',
        models="Claude",
    ),
    Row(
        "strands",
        ("history_trimmed",),
        "The default conversation manager slides a window of 40 messages. Give the Agent "
        "`conversation_manager=SummarizingConversationManager()`, which waits until the context "
        "is full.",
    ),
    Row(
        "strands",
        ("ttl_expired",),
        f'{_IF_IDLE} give the model `cache_config=CacheConfig(ttl="1h")`.',
        models="Claude",
    ),
    Row(
        "agno",
        _UNMARKED,
        "Give `Claude` both `cache_system_prompt=True` and, for the history, "
        '`request_params={"cache_control": {"type": "ephemeral"}}`.',
        models="Claude, not on Bedrock",
    ),
    Row(
        "agno",
        ("system_changed",),
        "`add_datetime_to_context=True` puts the time in the system prompt. Turn it off, or keep "
        'only the date with `datetime_format="%Y-%m-%d"`. Any other clock belongs in the user\'s '
        "message.",
        change="timestamp",
    ),
    Row(
        "agno",
        ("history_trimmed",),
        "By default the history is a sliding window of 3 runs. Raise it past a session's length, "
        "as with `num_history_runs=100`.",
    ),
    Row(
        "agno",
        ("ttl_expired",),
        f"{_IF_IDLE} give `Claude` both `extended_cache_time=True` and "
        '`request_params={"cache_control": {"type": "ephemeral", "ttl": "1h"}}`.',
        models="Claude, not on Bedrock",
    ),
    Row("litellm", _UNMARKED, f"Pass {_INJECTED} to `completion`.", models="Claude"),
    Row(
        "litellm",
        ("ttl_expired",),
        f'{_IF_IDLE} add `"control": {{"type": "ephemeral", "ttl": "1h"}}` to each of the '
        "`cache_control_injection_points`.",
        models="Claude",
    ),
    Row(
        "langchain",
        _UNMARKED,
        "Give `create_agent` `middleware=[AnthropicPromptCachingMiddleware()]`, from "
        "`langchain_anthropic.middleware`. With no agent, pass "
        '`cache_control={"type": "ephemeral"}` to the model\'s `invoke`.',
        models="Claude, not on Bedrock",
    ),
    Row(
        "langchain",
        ("ttl_expired",),
        f'{_IF_IDLE} use `AnthropicPromptCachingMiddleware(ttl="1h")`.',
        models="Claude, not on Bedrock",
    ),
    Row(
        "langchain",
        _UNMARKED,
        "Give `create_agent` `middleware=[BedrockPromptCachingMiddleware()]`, from "
        "`langchain_aws.middleware.prompt_caching`.",
        models="Claude on Bedrock",
    ),
    Row(
        "pydantic_ai",
        _UNMARKED,
        'Give the Agent `model_settings={"cache": True}`, in place of any setting for one '
        "provider's cache, such as `anthropic_cache_instructions`.",
        models="Claude",
    ),
    Row(
        "pydantic_ai",
        ("ttl_expired",),
        f'{_IF_IDLE} give the Agent `model_settings={{"cache": "1h"}}`.',
        models="Claude",
    ),
    Row(
        "crewai",
        _UNMARKED,
        "Upgrade to 1.15.56 or later, which caches tool results too. With an older version, "
        f"install `crewai[litellm]` and give the `LLM` both `is_litellm=True` and {_INJECTED}.",
        models="Claude, not on Bedrock",
    ),
    Row(
        "crewai",
        ("system_changed",),
        "`inject_date=True` puts the time in the system prompt. Turn it off, or keep only the date "
        'with `date_format="%Y-%m-%d"`. Any other clock belongs at the end of the task.',
        change="timestamp",
    ),
    Row("smolagents", _UNMARKED, f"Give `LiteLLMModel` {_INJECTED}.", models="Claude"),
)


def advice_for(
    cause: str,
    framework: str | None = None,
    change: Change | None = None,
    source: SourceLine | None = None,
    model: str | None = None,
) -> str:
    # No setting of a framework mends what a line of the user's own does.
    if not (source and source.is_guilty):
        for row in ROWS:
            if (
                row.framework == framework
                and cause in row.causes
                and row.change in (None, change)
                and (model is None or re.search(_MODELS[row.models], model.lower()))
            ):
                return f"{NAMES[row.framework]}: {row.advice}"
    known = CAUSES.get(cause)
    return known.advice if known else "This version of otel-prefixcache does not know this cause."
