"""Causes are checked against the counts, and taken from whatever the replies show."""

import itertools

import pytest

from tests.scenarios.variants import every_flavour, on
from tests.support.agents import CLAUDE, FLAVOURS, IMAGE, RESPONSES, Flavour
from tests.support.callers import (
    Caller,
    Marked,
    hoist_system_messages,
    results,
    system,
    user,
    words,
)
from tests.support.verdicts import column, misses

APIS = ("messages", "chat", "responses")


def serving(model):
    """A compatible server for this model, on each API."""
    return [Flavour(api, model, "anthropic" if api == "messages" else "steps") for api in APIS]


def opening():
    return [system(words("rules", 2000)), user(words("task", 300))]


@every_flavour
@pytest.mark.parametrize("harmless", ["model", "setting", "system", "pause"])
def test_a_change_that_would_lose_everything_does_not_explain_a_partial_read(
    provider, turns, flavour, harmless
):
    def undo(body):  # So the cache never sees the change.
        body["model"] = flavour.model
        for name in ("tool_choice", "parallel_tool_calls"):
            body.pop(name, None)
        top = body.get("system") or (body.get("messages") or body["input"])[0]["content"]
        top[0]["text"] = top[0]["text"].strip()

    caller, fields = Caller(provider, flavour, inbound=undo), {}
    history = caller.loop(opening(), 6, tokens=2000)
    history[9].blocks = ["Cleared."]
    if harmless == "model":
        caller.model += "-latest"
    elif harmless == "system":
        history[0].blocks[0] += "\n"
    elif harmless == "pause":
        provider.clock.advance(280)
    else:
        fields = {"parallel_tool_calls": False, "tool_choice": {"type": "any"}}
    caller.ask(history, **fields)
    assert misses(turns()) == {7: "history_rewritten"}
    assert "miss.also" not in turns()[-1]


@every_flavour
def test_a_late_edit_does_not_explain_an_expired_prefix(make_caller, provider, turns):
    caller = make_caller()
    history = caller.loop(opening(), 8, tokens=1500)
    history[-5].blocks = ["Cleared."]
    provider.clock.advance(2000)
    caller.ask(history)
    assert misses(turns()) == {9: "ttl_expired"}
    assert turns()[-1]["miss.also"] == ("history_rewritten",)


@pytest.mark.parametrize(
    ("flavour", "place"),
    [*itertools.product(FLAVOURS, ["opener", "question"]), (CLAUDE, "newest question")],
    ids=str,
)
@pytest.mark.parametrize("instead", [["[picture dropped]"], []], ids=["replaced", "removed"])
def test_pruning_the_only_image_is_an_edit(provider, turns, guarded, flavour, place, instead):
    url = "data:image/png;base64," + "QUJD" * 1000
    image = {
        "messages": IMAGE,
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
    }[flavour.api]
    caller = Caller(provider, flavour)
    history = caller.chat(opening(), 0 if place == "opener" else 3)
    shown = history[-1]
    shown.blocks.insert(0, image)
    caller.chat(history, 1 if place == "newest question" else 3)
    shown.blocks[:1] = instead
    caller.chat(history, 2)
    cause = "context_changed" if place == "opener" else "history_rewritten"
    assert column(turns(), "miss.cause")[-2:] == [cause, None]
    assert turns()[-2]["miss.path"].startswith(f"{caller.paths[shown]}.content[0]")
    assert guarded() - {"settings_changed"} == {cause}  # which is how the image came


@on(CLAUDE)
@pytest.mark.parametrize("dropped", ["messages", "everywhere", None])
@pytest.mark.parametrize("retried", [False, True])
def test_the_lifetime_is_the_one_that_was_bought(make_caller, provider, turns, dropped, retried):
    def drop(body):
        blocks = [block for message in body["messages"] for block in message["content"]]
        for block in blocks + body["system"] * (dropped == "everywhere") if dropped else ():
            block.get("cache_control", {}).pop("ttl", None)

    caller = make_caller(inbound=drop, marker={"type": "ephemeral", "ttl": "1h"})
    history = caller.loop(opening(), 3, tokens=1500)
    for _ in range(1 + retried):  # A retry writes nothing, so its reply names no lifetime.
        reply = caller.ask(history, calls=1)
    provider.clock.advance(420)
    caller.ask([*history, reply, *results(reply)])
    assert misses(turns()) == ({5 + retried: "ttl_expired"} if dropped else {})
    assert turns()[-1].get("miss.lifetime") == (300 if dropped else None)


@on(RESPONSES[0])
def test_the_lifetime_is_the_one_that_was_retained(make_caller, provider, turns):
    def shorten(body):
        body["prompt_cache_retention"] = "in_memory"

    caller = make_caller(inbound=shorten, outbound=shorten)
    history = caller.loop(opening(), 3, prompt_cache_retention="24h")
    provider.clock.advance(900)
    caller.ask(history, prompt_cache_retention="24h")
    assert misses(turns()) == {4: "ttl_expired"}
    assert turns()[-1]["miss.lifetime"] == 300


@on(CLAUDE)
@pytest.mark.parametrize("system_size", [2000, 30_000])
@pytest.mark.parametrize("dropped", ["messages", "everywhere"])
def test_markers_that_a_gateway_drops(make_caller, turns, dropped, system_size):
    def drop(body):
        blocks = [block for message in body["messages"] for block in message["content"]]
        for block in blocks + body["system"] * (dropped == "everywhere"):
            block.pop("cache_control", None)

    history = [system(words("rules", system_size)), user(words("task", 3500))]
    make_caller(inbound=drop).loop(history, 5, tokens=2500)
    cause = "history_not_cached" if dropped == "messages" else "no_breakpoint"
    assert column(turns(), "miss.cause")[1:] == [cause] * 4


@on(*serving("qwen3.6-27b"), RESPONSES[0]._replace(model="gpt-5.2"))
@pytest.mark.parametrize("resent", [False, True])
def test_reasoning_that_came_back_and_was_not_resent(make_caller, provider, turns, flavour, resent):
    caller = make_caller()
    history = caller.loop(opening(), 2)
    reply = caller.ask(history, calls=1, thinks=words("thinking", 500))
    reply.thinking *= resent
    provider.evict()  # as a server does that cannot go back to where the reasoning began
    caller.ask([*history, reply, *results(reply)])
    self_hosted = "qwen" in flavour.model
    assert misses(turns()) == {4: "history_rewritten" if self_hosted > resent else "provider_miss"}


@on(*RESPONSES, CLAUDE, CLAUDE._replace(model="claude-sonnet-4-5"))
@pytest.mark.parametrize("note", [[], [system("Be brief.")]], ids=["question", "with a note"])
def test_earlier_reasoning_is_dropped_at_each_question(make_caller, turns, flavour, note):
    caller = make_caller(model=flavour.model.replace("gpt-4.1", "gpt-5.2"))
    history = opening()
    for number in range(3):
        caller.loop(history, 3, thinks=words(number, 400))
        history += [caller.ask(history), *note, user(words(("question", number), 50))]
    strips = caller.model in ("gpt-5.2", "claude-sonnet-4-5")
    assert misses(turns()) == dict.fromkeys((5, 9) if strips else (), "history_rewritten")


@on(RESPONSES[0]._replace(model="gpt-5.2"))
def test_reasoning_that_the_server_holds_is_dropped_too(make_caller, provider, turns):
    caller, new = make_caller(), opening()
    for number in range(6):
        chain = {"previous_response_id": provider.calls[-1].id} if number else {}
        reply = caller.ask(new, calls=number != 3, thinks=words(number, 400), **chain)
        new = results(reply) or [user("And then?")]
    assert misses(turns()) == {5: "history_rewritten"}


@on(*serving("glm-5"), CLAUDE)
@pytest.mark.parametrize(
    "place", [0, 1, 2], ids=["last", "before the question", "before the reply"]
)
@pytest.mark.parametrize("hoists", [True, False])
def test_a_system_message_is_added_mid_history(
    make_caller, provider, turns, flavour, place, hoists
):
    caller = make_caller(inbound=hoist_system_messages if hoists else None)
    history = opening()
    for number in range(2):
        caller.chat(history, 3, tokens=1500)
        history.insert(len(history) - place, late := system(words(("reminder", number), 40)))
    if not hoists:
        provider.evict()  # The first one cost nothing, so the second is not blamed.
    caller.chat(history, 2)
    if hoists:
        # A marker that is hoisted with its message leaves the history unwritten.
        unwritten = (5, 8) if flavour.api == "messages" and not place else ()
        after = dict.fromkeys(unwritten, "history_not_cached")
        assert misses(turns()) == {4: "system_changed", 7: "system_changed"} | after
        assert turns()[6]["miss.path"].startswith(caller.paths[late])
    else:
        assert misses(turns()) == {7: "provider_miss"}


@on(*serving("moonshotai/kimi-k3"))
def test_a_router_changes_provider(make_caller, provider, turns):
    def route(reply):
        reply["provider"] = hosts[len(provider.calls) - 1]

    hosts = ["North", "North", "South", "South", "South", "West"]
    caller, history = make_caller(outbound=route), opening()
    for number in range(6):
        if number in (2, 4):
            provider.evict()
        caller.loop(history, 1)
    assert misses(turns()) == {3: "scope_changed", 5: "provider_miss"}
    assert turns()[2]["miss.path"] == "provider"


def _thinking_dropped(path):
    return {"input_transformations": [{"type": "thinking_dropped", "path": path}]}


def _diagnosed(reason):
    return {"prompt_cache_diagnostics": {"type": "cache_miss", "reason": reason}}


@pytest.mark.parametrize(
    ("flavour", "says", "cause", "path"),
    [
        (
            CLAUDE,
            _thinking_dropped("messages.1.content.0"),
            "history_rewritten",
            "messages[1].content[0]",
        ),
        (
            CLAUDE,
            {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}},
            "tools_changed",
            None,
        ),
        (
            CLAUDE,
            {"diagnostics": {"cache_miss_reason": {"type": "unavailable"}}},
            "provider_miss",
            None,
        ),
        (RESPONSES[1], _diagnosed("service_tier_changed"), "settings_changed", "service_tier"),
        (RESPONSES[1], _diagnosed("context_compacted"), "compaction", None),
        (
            RESPONSES[1],
            {"image": {"context_compression": "high"}},
            "settings_changed",
            "image.context_compression",
        ),
    ],
    ids=str,
)
def test_the_reply_says_why(make_caller, provider, turns, says, cause, path):
    added = {"image": {"context_compression": "none"}}
    caller = make_caller(outbound=lambda reply: reply.update(added))
    history = caller.loop(opening(), 3)
    added.update(says)
    provider.evict()
    caller.ask(history)
    assert misses(turns()) == {4: cause}
    assert turns()[-1].get("miss.path") == path


@every_flavour
def test_what_is_left_admits_gateways_and_templates(provider, turns, flavour):
    caller = Caller(provider, flavour)
    history = caller.loop(opening(), 2)
    provider.evict()
    caller.ask(history)
    advice = turns()[-1]["miss.advice"]
    assert "gateway" in advice
    assert "template" in advice
    assert "will not help" not in advice


@on(CLAUDE)
def test_a_dropped_marker_is_seen_though_a_tail_follows_it(make_caller, turns):
    def drop(body):
        for message in body["messages"]:
            message["content"][-1].pop("cache_control", None)

    caller, history = make_caller(inbound=drop, marks=("system",)), opening()
    for number in range(6):
        sent = [*history[:-1], user(Marked(history[-1].blocks[0])), user(words(number, 100))]
        history += [caller.ask(sent), user(words((number, "next"), 1500))]
    assert column(turns(), "miss.cause")[2:] == ["history_not_cached"] * 4


@on(*serving("gpt-oss-20b"))
def test_reasoning_is_not_blamed_on_a_server_that_misses_anyway(make_caller, provider, turns):
    caller = make_caller()
    history = caller.loop(opening(), 1)
    provider.evict()
    reply = caller.ask(history, calls=1, thinks=words("thinking", 500))
    reply.thinking = []
    provider.evict()
    caller.ask([*history, reply, *results(reply)])
    assert misses(turns()) == {2: "provider_miss", 3: "provider_miss"}
