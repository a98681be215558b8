"""Which calls belong together, with and without a name."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from opentelemetry import baggage, context

import otel_prefixcache
from otel_prefixcache.testing import Failure
from tests.scenarios.variants import every_flavour, naming, on, scope, tails
from tests.support.agents import CLAUDE, MARKED, RESPONSES, Agent, Message, new_id, prose
from tests.support.faults import FAULTS
from tests.support.verdicts import column, misses, part, sessions

CONVERSATION = "gen_ai.conversation.id"


@every_flavour
def test_a_sub_agent_in_a_named_session_gets_a_suffix(provider, turns, flavour):
    with otel_prefixcache.session("task-7"):
        parent = Agent(provider, flavour).run(4)
        Agent(provider, flavour, seed=1, head=1).run(2)
        parent.turn()
    Agent(provider, flavour, seed=2, head=2).turn()
    ids = column(turns(), "session.id")
    assert sessions(turns()) == "aaaabbac"
    assert ids[0] == "task-7"
    assert ids[4].startswith("task-7")
    assert column(turns(), CONVERSATION) == ["task-7"] * 7 + [None]
    assert misses(turns()) == {}


@every_flavour
def test_sub_agents_with_one_head_are_not_each_others_compactions(provider, turns, flavour):
    with otel_prefixcache.session("task"):
        parent = Agent(provider, flavour).run(1)
        for seed in (1, 2):
            child = Agent(provider, flavour, seed, head=1)
            child.history = [Message("user", prose(child.rng, 900))]
            child.run(4)
        summary = prose(child.rng, 900)
        child.send(summary)
        child.history = [Message("user", summary)]
        child.turn()
        parent.turn()
    assert (sessions(turns()), misses(turns())) == ("abbbbcccccca", {11: "compaction"})


@every_flavour
def test_names_keep_identical_conversations_apart(provider, turns, flavour):
    agents = {name: Agent(provider, flavour, talks_every=1) for name in ("left", "right")}
    for _ in range(3):
        for name, agent in agents.items():
            with otel_prefixcache.session(name):
                agent.turn()
    assert column(turns(), "session.id") == ["left", "right"] * 3
    assert column(turns(), "turn") == [1, 1, 2, 2, 3, 3]
    assert misses(turns()) == {}


@pytest.mark.parametrize("key", [CONVERSATION, "session.id"])
def test_baggage_names_a_session(provider, turns, key):
    token = context.attach(baggage.set_baggage(key, "from-upstream"))
    try:
        Agent(provider, CLAUDE).run(2)
    finally:
        context.detach(token)
    assert column(turns(), "session.id") == ["from-upstream"] * 2


def test_tasks_inherit_the_name(provider, turns):
    async def ask(name):
        client = provider.async_openai()
        with otel_prefixcache.session(name):
            await asyncio.create_task(client.responses.create(model="gpt-5.6", input=name))

    async def main():
        await asyncio.gather(ask("one"), ask("two"))

    asyncio.run(main())
    assert sorted(column(turns(), CONVERSATION)) == ["one", "two"]


def test_sessions_on_many_threads(provider, turns):
    client = provider.openai()

    def chat(number):
        messages = [{"role": "system", "content": "Be brief. " * 600}]
        for turn in range(6):
            messages.append({"role": "user", "content": f"Question {number}.{turn}? " * 150})
            reply = client.chat.completions.create(model="gpt-4.1", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})

    chat(99)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(chat, range(16)))
    assert misses(turns()) == {}
    assert sorted(column(turns(), "turn")) == sorted(list(range(1, 7)) * 17)
    assert len(set(column(turns(), "session.id"))) == 17


@on(*RESPONSES)
@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
@pytest.mark.parametrize("stream", [False, True])
def test_history_on_the_server(provider, turns, flavour, link, stream):
    agent = Agent(provider, flavour, instructions=True, markers=set(), stream=stream)
    for number in range(1, 9):
        if link == "conversation":
            agent.fields = {link: "conv_1"}
        elif provider.calls:
            agent.fields = {link: provider.calls[-1].id}
        if number == 4:
            finding = FAULTS["system_time"].strike(agent)
        if number == 7:
            FAULTS["long_pause"].strike(agent)
        agent.turn()
        agent.context, agent.history = None, agent.history[-1:]
    assert misses(turns()) == {4: "system_changed", 7: "ttl_expired"}
    expected = finding.as_attributes(agent)
    assert part(turns()[3], expected) == expected
    assert turns()[3]["tokens.missed"] == pytest.approx(provider.calls[2].input_tokens, abs=5)
    assert (sessions(turns()), column(turns(), "turn")) == ("a" * 8, list(range(1, 9)))
    assert set(column(turns(), CONVERSATION)) == {"conv_1" if link == "conversation" else None}


@on(*RESPONSES)
def test_instructions_are_not_inherited_from_the_previous_response(provider, turns, flavour):
    create = provider.openai().responses.create
    first = create(model=flavour.model, instructions="Be brief. " * 600, input="Hello? " * 900)
    create(model=flavour.model, previous_response_id=first.id, input="And then?")
    expected = {"miss.cause": "system_changed", "miss.change": "removed"}
    expected["miss.path"] = "instructions"
    assert part(turns()[1], expected) == expected


def test_a_thread_on_the_server(provider, turns):
    rng, cache = random.Random(0), {"cache_control": {"type": "ephemeral"}}
    thread = provider.anthropic().beta.messages.thread(
        model=CLAUDE.model, max_tokens=99, system=prose(rng, 2000), **cache
    )
    for number in range(1, 7):
        provider.clock.advance(400 if number == 4 else 2)
        thread.send({"role": "user", "content": prose(rng, 900)})
    assert "system" not in provider.calls[-1].body
    assert misses(turns()) == {4: "ttl_expired"}
    assert (sessions(turns()), column(turns(), "turn")) == ("a" * 6, list(range(1, 7)))
    assert turns()[-1]["pattern"] == "healthy"


def ask_once(agent, size=200):
    agent.history = [Message("user", prose(agent.rng, size))]
    agent.send("positive")


@every_flavour
@pytest.mark.parametrize(
    "fault", ["system_time", "system_id", "tools_shuffled", "schema_keys", "files_shuffled"]
)
def test_one_shot_calls_with_a_volatile_head(provider, turns, flavour, fault):
    agent = Agent(provider, flavour, markers={"system", "context"})
    ask_once(agent)
    for _ in range(6):
        finding = FAULTS[fault].strike(agent)
        ask_once(agent)
        expected = finding.as_attributes(agent) | {"outcome": "miss", "pattern": "undetermined"}
        assert part(turns()[-1], expected) == expected


@on(*MARKED)
@pytest.mark.parametrize("forces_a_tool", [False, True])
def test_one_shot_calls_with_the_breakpoint_on_the_question(
    provider, turns, flavour, forces_a_tool
):
    agent = Agent(provider, flavour, markers={"history"} if flavour == CLAUDE else set())
    if forces_a_tool:
        agent.fields = {"tool_choice": {"type": "any"} if flavour == CLAUDE else "required"}
    else:
        agent.tools = []
    for _ in range(6):
        ask_once(agent, size=2000)
    assert misses(turns()) == dict.fromkeys(range(2, 7), "breakpoint_on_volatile")
    assert set(column(turns(), "pattern")) == {"undetermined"}
    head = provider.calls[0].input_tokens - 2000
    assert turns()[-1]["tokens.missed"] == pytest.approx(head, rel=0.1)


@every_flavour
def test_retrieved_documents_after_a_cached_head_are_no_miss(provider, turns, flavour):
    agent = Agent(provider, flavour, markers={"system"})
    for _ in range(6):
        agent.context = Message("user", prose(agent.rng, 3000))
        ask_once(agent)
    assert column(turns(), "outcome") == ["cold"] + ["hit"] * 5


@every_flavour
@pytest.mark.parametrize("same_document", [False, True])
def test_a_long_document_under_an_id_in_the_system_prompt(provider, turns, flavour, same_document):
    """Different documents have one vocabulary, yet nothing of one could be read for the next."""
    agent = Agent(provider, flavour, markers={"system"})
    agent.tools, document = [], prose(agent.rng, 20_000)
    for _ in range(3):
        document = document if same_document else prose(agent.rng, 20_000)
        first, last = new_id(agent.rng), new_id(agent.rng)
        agent.system.text = f"Answer from this document alone. Id: {first}\n{document}\nId: {last}"
        ask_once(agent)
    assert misses(turns()) == dict.fromkeys((2, 3) if same_document else (), "system_changed")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_timestamp_on_every_line_of_a_long_system_prompt(provider, turns, ending):
    agent = Agent(provider, CLAUDE, markers={"system"})
    agent.tools, sentences = [], [prose(agent.rng, 25) for _ in range(100)]
    for second in range(3):
        lines = (f"09:15:0{second} {sentence}" for sentence in sentences)
        agent.system.text = ("\n", ending)[second % 2].join(lines)
        ask_once(agent)
    assert misses(turns()) == {2: "system_changed", 3: "system_changed"}


@every_flavour
def test_a_head_that_has_expired(provider, turns, flavour):
    """One-shot calls lose it to the lifetime. A new session, or a call the next day, is cold."""
    asker = Agent(provider, flavour, markers={"context"})
    for pause in (0, 2000, 86_400):
        provider.clock.advance(pause)
        ask_once(asker)
    for seed in range(2):
        provider.clock.advance(2000)
        Agent(provider, flavour, seed, head=1).run(2)
    assert column(turns(), "outcome") == ["cold", "miss", "cold"] + ["cold", "hit"] * 2
    assert misses(turns()) == {2: "ttl_expired"}


@on(*MARKED)
def test_agents_that_call_tools_are_not_one_shot_calls(provider, turns, flavour):
    for seed in range(4):
        Agent(provider, flavour, seed, markers={"history"}).turn()
    assert column(turns(), "outcome") == ["cold"] * 4


@every_flavour
def test_different_agents_start_cold(provider, turns, flavour):
    for seed in range(5):
        Agent(provider, flavour, seed, head=seed).turn()
    assert column(turns(), "outcome") == ["cold"] * 5


@tails
@naming
@every_flavour
@pytest.mark.parametrize("keeps", ["nothing", "last_exchange", "opener", "opener_and_reply"])
def test_compaction_by_the_models_own_summary(provider, turns, flavour, named, tail, keeps):
    with scope(named):
        agent = Agent(provider, flavour, tail=tail).run(6)
        opener, last, text = agent.history[0], agent.history[-2:], prose(agent.rng, 900)
        agent.history.append(Message("user", "Summarise the conversation so far."))
        agent.send(text)
        summary = Message("user", f"Summary of the work so far:\n{text}")
        agent.history = {
            "nothing": [summary],
            "last_exchange": [summary, *last],
            "opener": [opener, summary],
            "opener_and_reply": [opener, Message("assistant", text), Message("user", "Go on.")],
        }[keeps]
        agent.run(3)
    assert misses(turns()) == {8: "compaction"}
    assert (sessions(turns()), column(turns(), "turn")) == ("a" * 10, list(range(1, 11)))
    assert turns()[-1]["pattern"] == "healthy"


@naming
@every_flavour
def test_a_shorter_history_is_a_compaction_only_under_a_name(provider, turns, flavour, named):
    with scope(named):
        agent = Agent(provider, flavour).run(6)
        agent.history = [Message("user", prose(agent.rng, 500))]
        agent.run(2)
    assert misses(turns()) == ({7: "compaction"} if named else {})
    assert sessions(turns()) == ("aaaaaaaa" if named else "aaaaaabb")


@every_flavour
def test_a_session_outlives_a_sub_agent_that_looked_like_its_compaction(provider, turns, flavour):
    with otel_prefixcache.session("task"):
        parent = Agent(provider, flavour).run(5)
        Agent(provider, flavour, seed=1).turn()
        FAULTS["system_time"].strike(parent)
        parent.turn()
    expected = {"session.id": "task", "miss.cause": "system_changed"}
    assert part(turns()[-1], expected) == expected


@tails
@naming
@every_flavour
def test_forks_go_their_own_ways(provider, turns, flavour, tail, named):
    with scope(named):
        trunk = Agent(provider, flavour, tail=tail).run(3)
        branch = trunk.fork(1)
        branch.history.append(Message("user", prose(branch.rng, 900)))
        for _ in range(3):
            trunk.turn()
            branch.turn()
        finding = FAULTS["result_cut"].strike(branch)
        branch.turn()
        trunk.turn()
    assert misses(turns()) == {10: "history_rewritten"}
    expected = finding.as_attributes(branch)
    assert part(turns()[9], expected) == expected
    assert sessions(turns()[5:]) == "ababba"


@every_flavour
@pytest.mark.parametrize("fault", ["system_time", "long_pause"])
def test_a_rewind_is_not_blamed_for_what_an_earlier_miss_lost(provider, turns, flavour, fault):
    agent = Agent(provider, flavour).run(5)
    finding = FAULTS[fault].strike(agent)
    agent.turn()
    del agent.history[-6:]
    agent.run(2)
    assert misses(turns()) == {6: finding.cause}


@every_flavour
def test_the_sdks_own_retries_are_one_turn(provider, turns, flavour):
    agent = Agent(provider, flavour).run(2)
    provider.script(Failure(529), Failure(500))
    agent.run(2)
    assert column(turns(), "http.request.resend_count") == [None, None, 2, None]
    assert column(turns(), "outcome") == ["cold", "hit", "hit", "hit"]
    assert column(turns(), "turn") == [1, 2, 3, 4]


@every_flavour
def test_a_failed_call_does_not_advance_its_session(provider, turns, flavour):
    agent = Agent(provider, flavour).run(2)
    FAULTS["system_time"].strike(agent)
    with pytest.raises((anthropic.BadRequestError, openai.BadRequestError)):
        agent.send(Failure(400))
    agent.run(2)
    failed = turns()[2]
    assert failed["error.type"]
    assert failed["hash.system"] == turns()[3]["hash.system"] != turns()[1]["hash.system"]
    assert column(turns(), "turn") == [1, 2, None, 3, 4]
    assert misses(turns()) == {4: "system_changed"}


@tails
@every_flavour
def test_asking_again_is_the_same_session(provider, turns, flavour, tail):
    agent = Agent(provider, flavour, tail=tail).run(3)
    agent.send("An answer that the agent throws away.")
    agent.run(3)
    assert misses(turns()) == {}
    assert sessions(turns()) == "a" * 7


@every_flavour
def test_joining_a_conversation_late_is_judged_from_the_request(provider, turns, flavour):
    agent = Agent(provider, flavour).run_elsewhere(3)
    provider.evict()
    agent.run(2)
    assert misses(turns()) == {1: "unexplained"}
    assert column(turns(), "basis") == ["request", "turn"]
    assert column(turns(), "turn") == [4, 5]


@every_flavour
def test_a_fault_in_one_of_many_sessions_is_laid_at_its_door(provider, turns, flavour):
    agents = [Agent(provider, flavour, seed, tail=True) for seed in range(6)]
    for number in range(6):
        if number:
            FAULTS["system_time"].strike(agents[2])
        for agent in agents:
            agent.turn()
    assert misses(turns()) == dict.fromkeys(range(9, 37, 6), "system_changed")
    assert column(turns()[-6:], "pattern") == ["healthy"] * 2 + ["flat_zero"] + ["healthy"] * 3
