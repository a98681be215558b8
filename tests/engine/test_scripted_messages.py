"""Greetings, prefills and notes that are sent once: parts of a history that are not its own."""

import pytest

from tests.engine.calls import RULES, Calls, assistant, rounds, tool_round, user
from tests.support.callers import words

GREETING = assistant("Hello! How can I help you today?")


def test_a_greeting_is_no_earlier_turn():
    first = Calls().send([RULES, GREETING, user("Where is my parcel?")], (1520, 0))
    assert (first.outcome, first.turn) == ("cold", 1)


def test_a_window_that_opens_with_a_tool_call_has_an_earlier_turn():
    first = Calls().send([RULES, *tool_round("call_1")], (1520, 0))
    assert (first.outcome, first.turn) == ("miss", 2)


def test_users_who_get_one_greeting_stay_apart():
    calls = Calls()
    for name in "ab":
        for turn in range(3):
            history = [RULES, GREETING, user(words(name, 30)), *rounds(turn, name)]
            calls.send(history, (1540 + 60 * turn, 1408))
    assert [each.turn for each in calls] == [1, 2, 3] * 2
    assert len({each.session_id for each in calls}) == 2


def test_a_prefill_is_no_earlier_turn():
    calls, asked = Calls(), [RULES, user(words("task", 30))]
    calls.send([*asked, assistant("{")], (1530, 0), says='"a": 1}')
    calls.send([*asked, assistant('{"a": 1}'), user("And b?"), assistant("{")], (1545, 1408))
    assert [(each.outcome, each.turn) for each in calls] == [("cold", 1), ("hit", 2)]
    assert calls.joined


def test_a_long_question_ahead_of_a_prefill_was_not_sent_before():
    history = [RULES, user("Hi"), assistant("{}"), user(words("file", 5000)), assistant("{")]
    alone = Calls().send(history, (6500, 1408))
    assert (alone.outcome, alone.turn) == ("hit", 2)


@pytest.mark.parametrize(("length", "joins"), [(19, False), (20, True)])
def test_a_first_question_loses_its_note_and_replies_all_open_alike(length, joins):
    calls, says = Calls(), "Certainly, I can help you with that. "
    question = words("question", 30)[:length]
    calls.send([RULES, user(words("other", 30))], (1530, 0), says=says + words("one", 30))
    first = calls.send([RULES, user(words("note", 60) + question)], (1570, 1408), says=says)
    second = calls.send([RULES, user(question), assistant(says), user("Go on.")], (1530, 1408))
    assert (second.session_id == first.session_id) == joins


def test_tools_that_come_back_after_a_summary_are_not_blamed():
    calls, summary = Calls(), words("summary", 300)
    tools = [{"type": "function", "function": {"name": "f", "description": words("f", 500)}}]
    history = [RULES, user(words("task", 30)), *rounds(4, tokens=400)]
    calls.send(history, (5230, 0), tools=tools)
    calls.send([*history, assistant("Done."), user("Sum it up.")], (4740, 0), says=summary)
    calls.send(
        [RULES, user(f"Summary: {summary} {words('files', 300)}")], (2600, 1920), tools=tools
    )
    assert calls.joined
    assert calls.causes == ["compaction"]


@pytest.mark.parametrize(("length", "joins"), [(59, False), (60, True)])
def test_a_short_reply_that_another_user_got_too_is_no_summary(length, joins):
    calls, says = Calls(), words("reply", 30)[:length]
    calls.send([RULES, user(words("task", 30)), *rounds(4)], (1770, 1664), says=says)
    calls.send([RULES, user("Where are we?"), assistant(says), user("Go on.")], (1530, 1408))
    assert calls.joined == joins
