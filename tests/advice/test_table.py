"""When a framework's row applies, and when the general advice stays."""

import pytest

from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.turn import SourceLine
from otel_prefixcache.report.advice import advice_for


@pytest.mark.parametrize(
    "call",
    [
        ("no_breakpoint", None),
        ("no_breakpoint", "one from a later version"),
        ("tools_changed", "agno"),
        ("system_changed", "agno", "edited"),
        ("system_changed", "agno", "timestamp", SourceLine("text", "agent.py", 1)),
        ("history_trimmed", "strands", "removed", SourceLine("edit", "agent.py", 1)),
        ("ttl_expired", "langchain", None, None, "gpt-5.6"),
        ("no_breakpoint", "agno", None, None, "us.anthropic.claude-sonnet-4-6"),
    ],
    ids=str,
)
def test_the_general_advice_stays_where_no_setting_would_help(call):
    assert advice_for(*call) == CAUSES[call[0]].advice


def test_claude_is_known_by_a_clouds_name_for_it():
    advice = advice_for("no_breakpoint", "strands", model="us.anthropic.claude-sonnet-4-6")
    assert "cache_config" in advice
