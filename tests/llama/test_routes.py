"""LiteLLM and plain httpx, on a real prefix cache."""

import pytest

from tests.support.frameworks import environment_for, programs_for
from tests.support.llama import MODEL
from tests.support.otlp import OtlpReceiver
from tests.support.programs import BIN, child_env, run

# Four turns, every other one streamed. The time in the system prompt moves on before the last.
PROGRAM = """
import json, os, sys
library, model = sys.argv[1:]
url = os.environ["OPENAI_BASE_URL"]

def by_httpx(**body):
    import httpx
    reply = httpx.post(f"{url}/chat/completions", json=body | {"model": model}, timeout=60)
    if not body["stream"]:
        return reply.json()["choices"][0]["message"]["content"]
    chunks = [json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data: {")]
    return "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks if c["choices"])

def by_litellm(**body):
    import litellm
    reply = litellm.completion(model=f"hosted_vllm/{model}", api_base=url, **body)
    if not body["stream"]:
        return reply.choices[0].message.content
    return "".join(c.choices[0].delta.content or "" for c in reply if c.choices)

history = []
for turn in range(4):
    system = f"It is 2027-01-02T10:00:0{turn // 3}Z. " + "Answer briefly and politely. " * 220
    history.append({"role": "user", "content": f"Name a city, number {turn}."})
    usage = {"stream_options": {"include_usage": True}} if turn % 2 else {}
    messages = [{"role": "system", "content": system}, *history]
    said = globals()[f"by_{library}"](messages=messages, max_tokens=4, stream=bool(usage), **usage)
    history.append({"role": "assistant", "content": said})
"""


@pytest.mark.parametrize("library", ["httpx", "litellm"])
def test_the_servers_counts_and_a_timestamp(llama, tmp_path, library):
    programs = programs_for("litellm") if library == "litellm" else BIN
    command = programs / "opentelemetry-instrument", programs / "python", "-c", PROGRAM
    with OtlpReceiver() as otlp:
        env = child_env(**otlp.env | environment_for(llama.url, tmp_path))
        run(*command, library, MODEL, env=env, cwd=tmp_path)
    spans = otlp.spans()
    for span, served in zip(spans, llama.counts(), strict=True):
        for name in ("input", "cache_read", "output"):
            assert span.attributes[f"prefixcache.tokens.{name}"] == getattr(served, name)
    assert ["prefixcache.ttft" in span.attributes for span in spans] == [False, True] * 2
    found = [
        (span.attributes["prefixcache.outcome"], span.attributes.get("prefixcache.miss.change"))
        for span in spans
    ]
    assert found == [("cold", None), ("hit", None), ("hit", None), ("miss", "timestamp")]
