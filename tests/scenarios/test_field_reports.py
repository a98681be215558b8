"""Misses that real agents have had, beyond the plain cache-busters."""

import re

import pytest

from tests.scenarios.variants import every_flavour, naming, scope, tails
from tests.support.agents import CLAUDE, IMAGE, Agent, Message, make_tool, prose
from tests.support.faults import FAULTS, old, rewrite
from tests.support.verdicts import column, misses, part, sessions


def assert_next_turn(agent, turns, **expected):
    agent.turn()
    expected = {f"miss.{name}": value for name, value in expected.items()}
    expected |= {"outcome": "miss", "turn": agent.turns}
    assert part(turns()[-1], expected) == expected


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("Memory saved 4 minutes ago.", "Memory saved 5 minutes ago.", "timestamp"),
        ("Memory saved 59m ago.", "Memory saved 1h ago.", "timestamp"),
        ("Today is Saturday, January 2, 2027.", "Today is Sunday, January 3, 2027.", "timestamp"),
        ("It is 9:59 AM.", "It is 10:00 AM.", "timestamp"),
        ("now=1798873200.25", "now=1798873262.5", "timestamp"),
        ("Date: 31/01/2027", "Date: 01/02/2027", "timestamp"),
        ("Work in /tmp/run-a8f3k2x9q1/src.", "Work in /tmp/run-77c0d1e5zz/src.", "identifier"),
        ("trace req_011CQx7hT2vB9", "trace req_011CRa4mW8kZ3", "identifier"),
        ("<Tool at 0x7f3a2c1d0e50>", "<Tool at 0x7f3a2c1d9b10>", "identifier"),
        ("Skills: git, grep, make.", "Skills: make, git, grep.", "reordered"),
        ("Notes: none yet.", "Notes: the user likes tea.", "edited"),
        ("You have 12 steps left.", "You have 11 steps left.", "edited"),
        ("One.\nTwo.", "One.\r\nTwo.", "whitespace"),
        ("Température: 20.0", "Température: 20", "number_format"),
        ('Config: {"a": 1, "b": 2}', 'Config: {"b": 2, "a": 1}', "key_order"),
    ],
)
def test_volatile_text_in_the_system_prompt(provider, turns, before, after, change):
    agent = Agent(provider, CLAUDE)
    agent.system.text = f"Bienvenue à bord 🚢.\n{before}\n{agent.system.text}"
    agent.run(2)
    finding = rewrite(agent, agent.system, change, agent.system.text.replace(before, after))
    assert_next_turn(agent, turns, cause="system_changed", change=change, offset=finding.offset)


def test_the_billing_header_is_named_only_when_nothing_else_explains_a_miss(provider, turns):
    agent = Agent(provider, CLAUDE)
    for number in range(4):
        header = f"x-anthropic-billing-header: cc_version=2.1; cch={number}a4f{number};"
        agent.system.before = [{"type": "text", "text": header}]
        if number == 3:
            provider.evict()  # What a server that reads the header as prompt text would report.
        agent.turn()
    assert misses(turns()) == {4: "system_changed"}
    assert turns()[3]["miss.path"] == "system[0].text"
    assert len(set(column(turns(), "hash.system"))) == 1


@every_flavour
def test_a_reconnect_moves_tools_to_the_end_about_as_often_as_entries_expire(
    provider, turns, flavour
):
    agent = Agent(provider, flavour).run(3)
    FAULTS["long_pause"].strike(agent)
    agent.tools = [agent.tools[0], *agent.tools[3:], *agent.tools[1:3]]
    assert_next_turn(agent, turns, cause="tools_changed", change="reordered", path="tools[1]")


@every_flavour
def test_a_tool_named_from_a_counter(provider, turns, flavour):
    agent = Agent(provider, flavour, markers={"context"})
    for number in range(1, 5):
        agent.tools[6]["name"] = f"extract-{number}"
        agent.history = [Message("user", prose(agent.rng, 100))]
        agent.send()
    assert misses(turns()) == dict.fromkeys([2, 3, 4], "tools_changed")
    assert re.fullmatch(r"tools\[6\](\.function)?\.name", turns()[-1]["miss.path"])


@every_flavour
@pytest.mark.parametrize("tools", [0, 1], ids=["summary_without_tools", "only_the_schema_tool"])
def test_one_call_with_other_tools_leaves_the_old_branch_warm(provider, turns, flavour, tools):
    agent = Agent(provider, flavour).run(4)
    usual, agent.tools = agent.tools, [make_tool(agent.rng, "answer")] * tools
    agent.history.append(Message("user", "Sum up."))
    agent.send()
    agent.tools = usual
    agent.history.pop()
    agent.run(2)
    assert misses(turns()) == {5: "tools_changed"}


@every_flavour
def test_a_store_that_sorts_keys_loses_the_previous_turn_each_time(provider, turns, flavour):
    agent = Agent(provider, flavour, talks_every=99, size=2000).run(2)
    for _ in range(4):
        call = agent.history[-4]
        call.arguments = dict(sorted(call.arguments.items()))
        assert_next_turn(agent, turns, cause="history_rewritten", change="key_order")
        assert turns()[-1]["miss.path"] == agent.places[call].path


def test_keeping_only_the_newest_images(provider, turns):
    agent = Agent(provider, CLAUDE, talks_every=1)
    agent.context.before = [IMAGE]
    for _ in range(4):
        agent.history[-1].before = [IMAGE]
        agent.turn()
    agent.history[2].before = []
    expected = {"cause": "history_rewritten", "change": "removed", "path": "messages[3].content[0]"}
    assert_next_turn(agent, turns, **expected)


@every_flavour
@tails
def test_a_window_that_drops_the_opener_too(provider, turns, flavour, tail):
    agent = Agent(provider, flavour, tail=tail, talks_every=1)
    for _ in range(12):
        agent.history = agent.history[-7:]
        agent.turn()
    assert misses(turns()) == dict.fromkeys(range(5, 13), "history_trimmed")
    assert sessions(turns()) == "a" * 12
    assert turns()[-1]["pattern"] == "steady_decline"


@every_flavour
def test_trimming_to_just_under_a_cap(provider, turns, flavour):
    agent = Agent(provider, flavour).run(6)
    for _ in range(3):
        del agent.history[1:7]
        agent.run(3)
    assert misses(turns()) == dict.fromkeys([7, 10, 13], "history_trimmed")
    assert turns()[-1]["pattern"] == "sawtooth"


@every_flavour
def test_a_reminder_that_was_sent_but_never_saved(provider, turns, flavour):
    agent = Agent(provider, flavour).run(3)
    reminder = Message("user", "<reminder>Keep the plan up to date.</reminder>")
    agent.history.append(reminder)
    agent.run(3)
    agent.history.remove(reminder)
    assert_next_turn(agent, turns, change="removed", layer="history")
    assert turns()[-1]["miss.path"].startswith(
        agent.places[agent.history[7]].path.partition(".")[0]
    )


@every_flavour
def test_a_message_slipped_into_the_history(provider, turns, flavour):
    agent = Agent(provider, flavour).run(6)
    agent.history.insert(3, Message("user", "Remember to run the tests."))
    assert_next_turn(agent, turns, cause="history_rewritten", change="added")


def test_the_client_drops_earlier_thinking(provider, turns):
    agent = Agent(provider, CLAUDE)
    for number in range(4):
        agent.turn()
        thinking = {
            "type": "thinking",
            "thinking": prose(agent.rng, 200),
            "signature": f"s{number}",
        }
        agent.history[-2].before = [thinking]
    for message in agent.history:
        message.before = []
    expected = {"cause": "history_rewritten", "change": "removed", "path": "messages[2].content[0]"}
    assert_next_turn(agent, turns, **expected)


@pytest.mark.parametrize(
    ("model", "strips"), [("claude-sonnet-4-5", True), ("claude-sonnet-4-6", False)]
)
def test_the_server_drops_earlier_thinking_at_the_next_question(provider, turns, model, strips):
    agent = Agent(provider, CLAUDE, model=model, talks_every=4)
    for number in range(6):
        agent.turn()
        agent.history[-2].before = [
            {"type": "thinking", "thinking": "Hm.", "signature": f"{number}"}
        ]
    assert misses(turns()) == ({5: "history_rewritten"} if strips else {})
    assert turns()[4].get("miss.path") == ("messages[2].content[0]" if strips else None)


@every_flavour
def test_a_window_that_slides_after_a_wide_fan_out(provider, turns, flavour):
    agent = Agent(provider, flavour).run(4)
    ids = [f"call_{number}" for number in range(30)]
    agent.history[-1:-1] = [Message("assistant", "", each, {}) for each in ids]
    agent.history += [Message("tool", "Done.", each) for each in ids]
    del agent.history[:4]
    assert_next_turn(agent, turns, cause="history_trimmed")


@every_flavour
def test_every_old_result_is_masked_at_once(provider, turns, flavour):
    agent = Agent(provider, flavour, talks_every=99).run(7)
    for message in agent.history[:-2]:
        if message.role == "tool":
            message.text = "[output cleared]"
    assert_next_turn(agent, turns, cause="history_rewritten")
    assert turns()[-1]["miss.path"] == agent.places[old(agent, "tool")].path


@every_flavour
def test_going_back_to_an_earlier_effort_finds_its_cache_warm(provider, turns, flavour):
    agent = Agent(provider, flavour, size=20, system_size=9000, markers={"history"}).run(3)
    FAULTS["effort"].strike(agent)
    agent.turn()
    agent.fields = {}
    agent.run(2)
    assert misses(turns()) == {4: "settings_changed"}


def test_prompts_that_differ_by_a_word_are_different_agents_until_every_one_does(provider, turns):
    roles = [
        "reviewer",
        "tester",
        "planner",
        "writer",
        "critic",
        "coder",
        "judge",
        "scout",
        "clerk",
    ]
    for seed, role in enumerate(roles):
        agent = Agent(provider, CLAUDE, seed, system_size=5000)
        agent.system.text += f" You are the {role}."
        agent.turn()
    assert column(turns()[:3], "outcome") == ["cold"] * 3
    assert column(turns()[-2:], "miss.cause") == ["system_changed"] * 2
    assert sessions(turns()) == "abcdefghi"


@every_flavour
@naming
def test_title_requests_between_turns_are_not_the_previous_turn(provider, turns, flavour, named):
    agent = Agent(provider, flavour)
    titler = Agent(provider, flavour, seed=1, head=1, tools=[], context=None, markers={"system"})
    with scope(named):
        for _ in range(5):
            agent.turn()
            titler.history = [Message("user", f"Title this:\n{agent.history[-1].text}")]
            titler.send("A title")
    assert misses(turns()) == {}
    assert column(turns()[::2], "turn") == [1, 2, 3, 4, 5]
    assert sessions(turns()[::2]) == "aaaaa"
