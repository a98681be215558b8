"""Ten public reports with a known root cause, each credited in its test.

The right answers are model-labelled, and were written down before any of them was run.
"""

import random

from tests.support.agents import CLAUDE, Flavour, new_id
from tests.support.callers import (
    TOOLS,
    Caller,
    Marked,
    hoist_system_messages,
    results,
    system,
    user,
    words,
)
from tests.support.verdicts import column, misses, part, sessions

RULES = words("rules", 4900)


def test_a_question_is_sent_wrapped_in_passages_and_replayed_bare(provider, turns):
    """github.com/ctrl-space-labs/gendox-core/issues/542"""
    caller = Caller(provider, Flavour("responses", "gpt-5.6-luna", "breakpoints"), tools=None)
    history = [system(RULES)]
    for number in range(8):
        question = words(("question", number), 30)
        wrapped = f"<retrieval>{words(number, 1500)}</retrieval>\n<question>{question}</question>"
        history += [user(question), caller.ask([*history, user(wrapped)], words(question, 500))]
    found = misses(turns())
    assert sessions(turns()) == "a" * 8
    assert {4, 5, 6, 7, 8} <= found.keys()
    assert set(found.values()) <= {"breakpoint_on_volatile", "history_rewritten"}
    assert turns()[-1]["pattern"] == "steady_decline"


def test_skills_chosen_for_each_question_sit_inside_the_marked_block(provider, turns):
    """github.com/bug-ops/zeph/issues/1079"""
    caller, history = Caller(provider, CLAUDE, tools=None, marks=()), []
    for number in range(6):
        block = f"{words('base', 400)}\n{words(('skills', number), 1500)}\n{words('catalog', 900)}"
        history.append(user(words(("question", number), 60)))
        history.append(caller.ask([system(Marked(block), words("project", 300)), *history]))
    assert sessions(turns()) == "a" * 6
    assert misses(turns()) == dict.fromkeys(range(2, 7), "system_changed")
    assert turns()[-1]["pattern"] == "flat_zero"


def test_a_scratch_folder_is_all_that_two_sessions_differ_in(provider, turns):
    """github.com/anthropics/claude-code/issues/92524"""
    caller, rng = Caller(provider, CLAUDE, stream=True), random.Random(0)
    for _ in range(2):
        rules = f"{words('rules', 1500)} /tmp/{new_id(rng)}/scratchpad {words('more', 300)}"
        caller.ask([system(words("identity", 20), rules), user(words("project", 12_000), "hi")])
    expected = {"miss.cause": "system_changed", "miss.change": "identifier"}
    assert part(turns()[1], expected) == expected
    assert turns()[1]["tokens.missed"] > 12_000


def test_a_tool_description_gets_a_new_path_with_each_question(provider, turns):
    """github.com/anthropics/claude-code/issues/27786"""
    caller, rng, history = Caller(provider, CLAUDE), random.Random(0), [system(RULES)]
    for number in range(3):
        text = f"{words('shell', 2000)} deny: /tmp/settings-{new_id(rng)}.json {words('end', 500)}"
        caller.tools = [TOOLS[0], TOOLS[1] | {"description": text}, TOOLS[2]]
        history.append(user(words(number, 50)))
        history.append(caller.ask(caller.loop(history, 1)))
    assert misses(turns()) == {3: "tools_changed", 5: "tools_changed"}
    expected = {"miss.change": "identifier", "miss.path": "tools[1].description"}
    assert part(turns()[4], expected) == expected


def test_one_shot_calls_each_make_up_a_cache_key(provider, turns):
    """github.com/vectorize-io/hindsight/pull/2390"""
    caller = Caller(provider, Flavour("responses", "gpt-5.2-codex", "steps"), stream=True)
    rng = random.Random(0)
    for number in range(6):
        caller.ask([system(RULES), user(words(number, 700))], prompt_cache_key=new_id(rng))
    assert column(turns(), "miss.cause")[2:] == ["scope_changed"] * 4
    assert turns()[-1]["miss.path"] == "prompt_cache_key"


def test_reminders_lead_the_newest_message_and_are_stripped_on_replay(provider, turns):
    """github.com/anthropics/claude-agent-sdk-typescript/issues/269"""
    caller, history = Caller(provider, CLAUDE), [system(RULES)]
    for number in range(7):
        question = words(number, 700)
        asked = user(words("skills", 400), words("to-do", 80), question)
        history += [user(question), caller.ask([*history, asked], words(question, 500))]
    found = misses(turns())
    assert sessions(turns()) == "a" * 7
    assert {3, 4, 5, 6, 7} <= found.keys()
    assert {found[n] for n in range(3, 8)} <= {"breakpoint_on_volatile", "history_rewritten"}
    assert turns()[-1]["pattern"] == "steady_decline"


def test_the_marker_stays_behind_the_question_through_a_tool_loop(provider, turns):
    """github.com/mozilla-ai/clawbolt/issues/1430"""
    caller, history = Caller(provider, CLAUDE, marks=("system",)), [system(RULES), user("Hello.")]
    reply = caller.ask(history)
    reply.blocks = [Marked(reply.blocks[0])]
    caller.loop([*history, reply, user(words("memory", 6000))], 5, tokens=1500)
    assert misses(turns()) == dict.fromkeys(range(3, 7), "history_not_cached")
    assert turns()[2]["tokens.missed"] > 5500


def test_parallel_results_come_back_from_storage_in_another_order(provider, turns):
    """github.com/langchain-ai/open-swe/pull/2198"""
    caller = Caller(provider, Flavour("responses", "gpt-5.4", "steps"))
    history = caller.loop([system(RULES), user(words("task", 100))], 2)
    for _ in range(4):
        reply = caller.ask(history, calls=2)
        history += [reply, *results(reply, 900)]
    history += [caller.ask(history), user("And the tests?")]
    for at in (7, 13):
        history[at], history[at + 1] = history[at + 1], history[at]
    caller.loop(history, 2)
    assert misses(turns()) == {8: "history_rewritten"}
    expected = {"miss.change": "reordered", "miss.path": caller.paths[history[7]]}
    assert part(turns()[7], expected) == expected


def test_a_gateway_hoists_system_messages_for_a_self_hosted_model(provider, turns):
    """github.com/maximhq/bifrost/issues/4592"""
    caller = Caller(provider, CLAUDE, model="glm-5", stream=True, inbound=hoist_system_messages)
    history = [system(RULES), user(words("task", 3000))]
    for number in range(6):
        caller.loop(history, 1, tokens=1500)
        if number % 2:
            history.insert(-2, system(words(("reminder", number), 40)))
    assert misses(turns()) == {3: "system_changed", 5: "system_changed"}
    assert turns()[4]["miss.path"].startswith("messages[")


def test_a_flattened_transcript_lies_behind_a_list_of_files(provider, turns):
    """github.com/nexu-io/open-design/pull/4504"""
    caller, transcript = Caller(provider, CLAUDE), f"## user\n{words('task', 1500)}"
    for number in range(6):
        files = "".join(f"- page_{n}.html\n" for n in range(number + 1))
        message = f"# Instructions\n{words('guide', 300)}\n{files}# Request\n{transcript}"
        reply = caller.ask([system(RULES), user(message)], words(number, 600))
        transcript += f"\n## assistant\n{reply.blocks[0]}\n## user\n{words(reply.blocks, 100)}"
    assert sessions(turns()) == "a" * 6
    assert misses(turns()) == dict.fromkeys(range(2, 7), "context_changed")
    assert turns()[-1]["miss.path"] == "messages[0].content[0].text"
    assert turns()[-1]["tokens.missed"] > 3500
