"""Chats as people script them: filler for text, and replies that the model never gave."""

import pytest

from tests.scenarios.variants import naming, scope
from tests.support.verdicts import column, misses, sessions

SYSTEM = "lorem " * 1500
SUMMARY = "Summary: " + "done " * 400


def question(number):
    return f"Question {number}. " + "data " * 500


def script(turns, ask=question, reply="step {}"):
    """What turn number `turns` sends: the user's texts and the assistant's by turns."""
    return [text for n in range(turns) for text in (reply.format(n), ask(n))][1:]


@pytest.fixture(params=["messages", "chat"])
def send(request, provider):
    claude, gpt = provider.anthropic().messages, provider.openai().chat.completions

    def send(texts, system=SYSTEM, *, says="ok", roles=("user", "assistant"), tail=None):
        provider.script(says)
        messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
        tails = [{"role": "user", "content": tail}] if tail else []
        if request.param == "chat":
            head = [{"role": "system", "content": system}]
            gpt.create(model="gpt-4.1", messages=head + messages + tails)
        else:
            mark = {"type": "text", "cache_control": {"type": "ephemeral"}}
            messages[-1]["content"] = [mark | {"text": texts[-1]}]
            claude.create(
                model="claude-sonnet-4-6",
                max_tokens=9,
                system=[mark | {"text": system}],
                messages=messages + tails,
            )

    return send


def test_a_window_that_keeps_one_old_question(send, turns):
    for turn in range(1, 8):
        send(script(turn)[-3:])
    assert misses(turns()) == dict.fromkeys(range(3, 8), "history_trimmed")
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 7, "steady_decline")


def test_a_window_that_leaves_a_notice(send, turns):
    for turn in range(1, 4):
        send(script(turn, reply="ok"))
    send(["[earlier messages omitted]", *script(4, reply="ok")[-4:]])
    assert misses(turns()) == {4: "history_trimmed"}


@naming
@pytest.mark.parametrize("systems", [(SYSTEM, "other " * 1500), ("10:01 Hi.", "10:02 Hi.")])
def test_a_second_turn_under_another_system_prompt(send, turns, named, systems):
    with scope(named):
        for turn, system in enumerate(systems, 1):
            send(script(turn, lambda n: question(n) * 3), system)
    assert (sessions(turns()), misses(turns())) == ("aa", {2: "system_changed"})


@naming
def test_two_agents_given_the_same_script(send, turns, named):
    with scope(named):
        for turn in range(1, 4):
            for system in (SYSTEM, "other " * 1500):
                send(script(turn), system)
    assert (sessions(turns()), misses(turns())) == ("ababab", {})


@naming
def test_sessions_first_seen_in_the_middle_of_one_script(send, turns, named):
    with scope(named):
        for turn in range(3, 6):
            for task in "ABC":
                send([f"Task {task}", *script(turn, lambda _: "x" * 3000, "ok")[1:]])
    assert (sessions(turns()), misses(turns())) == ("abc" * 3, {1: "unexplained"})


@pytest.mark.parametrize("stamp", ["", "10:0{}\n"])
def test_agents_whose_prompts_are_different_filler_start_cold(send, turns, stamp):
    for number, letter in enumerate("abc"):
        send(["Hello"], stamp.format(number) + letter * 8000)
    assert column(turns(), "outcome") == ["cold"] * 3


def test_a_timestamp_in_the_opener_of_a_repetitive_chat(send, turns):
    for turn in range(1, 7):
        rest = script(turn, lambda _: "continue", "Done.")[1:]
        send([f"It is 10:0{turn}. {question(0)}", *rest], tail=f"Turn {turn}")
    assert misses(turns()) == dict.fromkeys(range(2, 7), "context_changed")


@pytest.mark.parametrize(("stamp", "pattern"), [("", "healthy"), ("10:0{} ", "flat_zero")])
def test_a_history_of_user_messages_alone(send, turns, stamp, pattern):
    for turn in range(1, 7):
        send(script(turn)[::2], stamp.format(turn) + SYSTEM, roles=("user", "user"))
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 6, pattern)


def test_a_name_holds_a_session_whose_every_message_is_rewritten(send, turns):
    with scope(named=True):
        for turn in range(1, 7):
            send([f"Take {'i' * turn}: {text}" for text in script(turn)])
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 6, "steady_decline")


def test_one_shot_calls_with_examples_of_their_own_stay_apart_under_a_name(send, turns):
    with scope(named=True):
        for call in range(4):
            send([question(2 * call), "positive", question(2 * call + 1)])
    assert (sessions(turns()), misses(turns())) == ("abcd", {1: "unexplained"})


@pytest.mark.parametrize(
    "compacted",
    [
        [SUMMARY, "ok", question(9)],
        [SUMMARY, *script(7, reply="ok")[-4:]],
        ["Summary: it works.", *script(7, reply="ok")[-4:]],
    ],
    ids=["acknowledged", "keeps_the_end", "terse"],
)
def test_a_compaction_among_identical_replies(send, turns, compacted):
    with scope(named=True):
        for turn in range(1, 7):
            send(script(turn, reply="ok"))
        send(compacted)
    assert misses(turns()) == {7: "compaction"}


def test_a_terse_summary_that_becomes_the_opener(send, turns):
    for turn in range(1, 6):
        send(script(turn))
    send([*script(6)[:-1], "Summarise."], says="We have fixed the bug.")
    send([f"We have fixed the bug. {question(9)}"])
    assert misses(turns()) == {7: "compaction"}


def test_regular_compactions_under_a_large_head_are_a_sawtooth(send, turns):
    with scope(named=True):
        for number in range(4):
            for turn in range(1, 6):
                send([f"{number} {SUMMARY}", *script(turn, reply=f"{number}.{{}}")[1:]])
    assert misses(turns()) == dict.fromkeys((6, 11, 16), "compaction")
    assert turns()[-1]["pattern"] == "sawtooth"


def test_two_heads_by_turns_are_not_healthy(send, turns):
    for turn in range(1, 9):
        send(script(turn), "AB"[turn % 2] + SYSTEM)
    assert misses(turns()) == dict.fromkeys(range(2, 9), "system_changed")
    assert turns()[-1]["pattern"] == "sawtooth"


def test_a_large_tail_does_not_hide_a_rewrite(send, turns):
    for turn in range(1, 8):
        texts = script(turn)
        if turn >= 6:
            texts[6] = "gone"
        send(texts, tail=f"{turn} retrieved " * 2000)
    assert misses(turns()) == {6: "history_rewritten"}
