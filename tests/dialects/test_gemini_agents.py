"""Agents on google-genai: nothing that the cache does alarms, and every change is found."""

import pytest

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.report.conclusion import why_not_judged
from tests.dialects.agents import FLASH, Watched, prose, run_gemini, run_interactions, stamp

MODELS = [FLASH, "gemini-3-pro-preview", "gemini-4-argon"]
SYSTEM = "systemInstruction.parts[0].text"


def assert_healthy(provider):
    assert provider.misses == set()
    assert set(provider.column("pattern")) <= {"undetermined", "healthy"}
    assert provider.column("turn") == list(range(1, len(provider.turns) + 1))
    for turn in provider.turns[1:]:
        unread = turn.verdict.outcome == "cold"
        assert why_not_judged(turn, RuleBook()) == ("erratic_cache" if unread else None)


def timestamp(turn, request, _):
    request["config"]["system_instruction"] = stamp(turn) + request["config"]["system_instruction"]


def rotated_tools(turn, request, _):
    tool = request["config"]["tools"][0]
    tool["function_declarations"].append({"name": f"step_{turn}"})


def window(_, request, __):
    request["contents"][1:] = request["contents"][1:][-6:]


def masked_results(turn, request, _):
    for at in range(2, 2 * turn - 5, 2):
        if "function_response" in request["contents"][at]["parts"][0]:
            masked = {"name": "read_the_file", "response": {"text": "-"}}
            request["contents"][at] = {"role": "user", "parts": [{"function_response": masked}]}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", MODELS)
def test_a_healthy_agent_on_an_erratic_cache(model, seed):
    provider = Watched(thinking=prose("thought", 400), erratic_seed=seed)
    run_gemini(provider, model=model, turns=16, stream=seed % 2, vertexai=seed > 1)
    assert_healthy(provider)
    for turn, call in zip(provider.turns, provider.calls, strict=True):
        usage = turn.reply.usage
        assert (usage.input, usage.cache_read) == (call.input_tokens, call.cache_read)
        assert usage.output == call.output_tokens
        assert turn.server.provider == ("gcp.vertex_ai" if seed > 1 else "gcp.gemini")
    assert not any(Engine().turn(each).verdict.miss for each in provider.exchanges)


@pytest.mark.parametrize("every", [1, 2, 3])
def test_a_cache_that_often_or_always_reads_nothing(every):
    provider = Watched()
    assert_healthy(run_gemini(provider, lambda n, *_: n % every or provider.evict(), turns=12))


def test_old_thoughts_and_signatures_may_be_dropped():
    def forget(_, request, __):
        provider.evict()
        request["config"]["thinking_config"] = {"include_thoughts": True}
        for at, content in enumerate(request["contents"][:-2]):
            if content["role"] == "model":
                kept = [part for part in content["parts"] if not part.thought]
                bare = [part.model_copy(update={"thought_signature": None}) for part in kept]
                request["contents"][at] = {"role": "model", "parts": bare}

    provider = Watched(thinking="Let me think.")
    assert_healthy(run_gemini(provider, forget))


def test_a_volatile_tail_is_no_fault():
    def remind(turn, request, _):
        request["contents"].append({"role": "user", "parts": [{"text": stamp(turn)}]})

    assert_healthy(run_gemini(Watched(erratic_seed=1), remind, turns=16))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("model", "tokens"), [(FLASH, 2200), *((m, 5000) for m in MODELS[1:])])
def test_a_timestamp_is_found_on_every_turn(model, tokens, stream):
    provider = Watched(erratic_seed=0)
    run_gemini(provider, timestamp, model=model, stream=stream, system_tokens=tokens)
    assert provider.column("outcome") == ["cold"] + ["miss"] * 7
    assert provider.misses == {("system_changed", SYSTEM)}
    assert provider.turns[-1].verdict.miss.change == "timestamp"
    assert provider.column("pattern")[-1] == "flat_zero"


@pytest.mark.parametrize(
    ("fault", "cause", "pattern"),
    [
        (rotated_tools, "tools_changed", "flat_zero"),
        (window, "history_trimmed", "steady_decline"),
        (masked_results, "history_rewritten", "sawtooth"),
    ],
)
def test_other_faults(fault, cause, pattern):
    provider = run_gemini(Watched(), fault, turns=12)
    assert {found for found, _ in provider.misses} == {cause}
    assert len(set(provider.column("session_id"))) == 1
    assert provider.column("pattern")[-1] == pattern


def explicit_cache(every, *, holds_history=False):
    """Moves the head, and perhaps the history, into a cache that is made anew every few turns."""
    cache = {}

    def change(turn, request, client):
        if turn % every == 0:
            cache["held"] = len(request["contents"]) - 1 if holds_history else 0
            config = request["config"] | {"contents": request["contents"][: cache["held"]] or None}
            cache["name"] = client.caches.create(model=request["model"], config=config).name
        request["config"] = {"cached_content": cache["name"]}
        del request["contents"][: cache["held"]]

    return change


@pytest.mark.parametrize(("every", "holds_history"), [(99, False), (5, False), (5, True)])
def test_an_explicit_cache_that_is_reused(every, holds_history):
    provider = run_gemini(Watched(), explicit_cache(every, holds_history=holds_history), turns=12)
    assert provider.misses == set()
    assert set(provider.column("pattern")) <= {"undetermined", "healthy"}


@pytest.mark.parametrize("holds_history", [False, True])
def test_an_explicit_cache_that_is_made_anew_for_every_turn(holds_history):
    provider = run_gemini(Watched(), explicit_cache(1, holds_history=holds_history))
    assert provider.misses == {("system_changed", "cachedContent")}
    assert provider.column("outcome")[2:] == ["miss"] * 6
    assert holds_history or provider.column("pattern")[-1] == "flat_zero"
    assert provider.turns[-1].reply.usage.cache_read == provider.calls[-1].cache_read > 0


def test_sessions_that_each_make_a_cache_of_their_own():
    provider = Watched()
    for _ in range(5):
        run_gemini(provider, explicit_cache(99), turns=1)
    assert provider.misses == set()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_interactions(stored, stream):
    rules, options = prose("rule", 5000), {"stored": stored, "stream": stream}
    assert_healthy(run_interactions(Watched(erratic_seed=2), lambda _: rules, **options))
    provider = run_interactions(Watched(), lambda turn: stamp(turn) + rules, **options)
    assert provider.misses == {("system_changed", "system_instruction")}
    assert provider.column("pattern")[-1] == "flat_zero"


@pytest.mark.parametrize("stream", [False, True])
def test_the_spans_say_the_same(telemetry, stream):
    provider = run_gemini(Watched(), timestamp, stream=stream, turns=5)
    assert [turn["outcome"] for turn in telemetry.turns] == provider.column("outcome")
    last = telemetry.turns[-1]
    assert (last["miss.path"], last["pattern"]) == (SYSTEM, "flat_zero")
    assert last["cost.wasted_usd"] > 0
