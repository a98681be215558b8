"""Run examples/agent.py against llama-server, and hold its spans to the server's own counts."""

from tests.support.llama import MODEL
from tests.support.programs import ROOT, child_env, run

AGENT = ROOT / "examples" / "agent.py"
APIS = ["messages", "chat", "responses"]
QUESTIONS = 3


def run_agent(bin_folder, llama, otlp, api, *options, cwd=None):
    return run(
        *(bin_folder / "opentelemetry-instrument", bin_folder / "python", AGENT),
        *("--api", api, "--model", MODEL, "--max-tokens", "8", *options),
        env=child_env(**llama.env, **otlp.env),
        cwd=cwd,
    )


def assert_spans_match_the_server(spans, counts):
    assert len(spans) == len(counts) >= QUESTIONS
    for span, served in zip(spans, counts, strict=True):
        assert span.attributes["prefixcache.tokens.input"] == served.input
        assert span.attributes["prefixcache.tokens.cache_read"] == served.cache_read
        assert span.attributes["prefixcache.tokens.output"] == served.output
        assert served.prefill_seconds <= span.attributes["prefixcache.ttft"] <= span.duration
        assert {"prefixcache.hash.tools", "prefixcache.hash.system"} <= span.attributes.keys()
