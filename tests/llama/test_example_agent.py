"""An agent that imports nothing of ours, under opentelemetry-instrument, on a real prefix cache."""

import pytest

from tests.support.example import AGENT, APIS, assert_spans_match_the_server, run_agent
from tests.support.otlp import OtlpReceiver
from tests.support.programs import BIN

SYSTEM_PATHS = {"messages": "system", "chat": "messages[0].content", "responses": "instructions"}


def column(spans, name):
    return [span.attributes.get(f"prefixcache.{name}") for span in spans]


def test_the_agent_imports_nothing_of_ours():
    imports = [line for line in AGENT.read_text().splitlines() if "import " in line]
    assert imports
    assert not [line for line in imports if "prefixcache" in line or "opentelemetry" in line]


@pytest.mark.parametrize("api", APIS)
def test_spans_and_metrics_carry_the_servers_counts(llama, api):
    with OtlpReceiver() as otlp:
        done = run_agent(BIN, llama, otlp, api)
    spans, counts = otlp.spans(), llama.counts()

    assert_spans_match_the_server(spans, counts)
    assert done.stderr == ""
    assert column(spans, "turn") == [1, 2, 3]
    assert column(spans, "outcome") == ["cold", "hit", "hit"]
    for stable in ("session.id", "hash.tools", "hash.system"):
        assert len(set(column(spans, stable))) == 1
    assert len(set(column(spans, "hash.tail")) | set(column(spans, "hash.history"))) >= 3

    def tokens(kind):
        return otlp.total("prefixcache.tokens", {"prefixcache.token.type": kind})

    assert tokens("cache_read") == sum(call.cache_read for call in counts)
    assert tokens("uncached") == sum(call.input - call.cache_read for call in counts)
    assert tokens("output") == sum(call.output for call in counts)
    assert otlp.total("prefixcache.turns") == otlp.total("prefixcache.ttft") == len(counts)
    assert otlp.total("prefixcache.errors") == 0

    standard = [span.attributes.get("gen_ai.usage.input_tokens", 0) for span in otlp.spans(None)]
    assert sum(standard) == sum(call.input for call in counts)

    exported = b"".join(body for _, body in otlp.received)
    for text in (b"stockroom", b"hex bolt", b"in stock", b"count_stock"):
        assert text not in exported


@pytest.mark.parametrize("api", APIS)
def test_a_timestamp_is_found_to_the_character(llama, api):
    with OtlpReceiver() as otlp:
        run_agent(BIN, llama, otlp, api, "--timestamp")
    spans = otlp.spans()

    assert_spans_match_the_server(spans, llama.counts())
    assert column(spans, "outcome") == ["cold", "miss", "miss"]
    assert len(set(column(spans, "session.id"))) == 1
    assert len(set(column(spans, "hash.tools"))) == 1
    assert len(set(column(spans, "hash.system"))) == 3
    assert column(spans[1:], "miss.cause") == ["system_changed"] * 2
    assert column(spans[1:], "miss.change") == ["timestamp"] * 2
    assert column(spans[1:], "miss.path") == [SYSTEM_PATHS[api]] * 2
    stamp = range(len("Current time: "), len("Current time: 2027-01-01T00:00:00.000000"))
    assert all(offset in stamp for offset in column(spans[1:], "miss.offset"))
    assert otlp.total("prefixcache.tokens.missed") == sum(column(spans[1:], "tokens.missed"))
