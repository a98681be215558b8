"""Chats with little to know them by: no tools, short or repeated messages, one canned reply."""

import random

import pytest

from tests.scenarios.variants import every_flavour, on, tails
from tests.support.agents import CLAUDE, FLAVOURS, MARKED, Agent, Message, prose
from tests.support.faults import FAULTS, rewrite
from tests.support.verdicts import column, misses, part, sessions

STYLES = {
    "short": lambda rng, number: f"Question {number}?",
    "repeated": lambda rng, number: "Continue.",
    "long": lambda rng, number: prose(rng, 600),
    "templated": lambda rng, number: f"Step {number}. " + "Carry on with the work. " * 100,
}


class Chat(Agent):
    def __init__(self, provider, flavour, seed=0, style="long", **options):
        super().__init__(provider, flavour, seed, tools=[], context=None, **options)
        self.ask = STYLES[style]
        self.history = [Message("user", self.ask(self.rng, 0))]

    def turn(self):
        self.send("OK" if self.keeps_replies else "Something else")
        question = self.ask(self.rng, self.turns)
        self.history += [Message("assistant", "OK"), Message("user", question)]


@tails
@every_flavour
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("keeps_replies", [False, True])
def test_a_timestamp_on_every_turn(provider, turns, flavour, tail, style, keeps_replies):
    chat = Chat(provider, flavour, style=style, tail=tail, keeps_replies=keeps_replies)
    for _ in range(6):
        FAULTS["system_time"].strike(chat)
        chat.turn()
    assert misses(turns()) == dict.fromkeys(range(2, 7), "system_changed")
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 6, "flat_zero")


@tails
@every_flavour
@pytest.mark.parametrize("style", ["long", "templated"])
@pytest.mark.parametrize("window", [3, 4, 7])
@pytest.mark.parametrize("keeps_replies", [False, True])
def test_a_sliding_window(provider, turns, flavour, tail, style, window, keeps_replies):
    chat = Chat(provider, flavour, style=style, tail=tail, keeps_replies=keeps_replies)
    for _ in range(11):
        chat.history = chat.history[-window:]
        chat.turn()
    assert misses(turns()) == dict.fromkeys(range((window + 1) // 2 + 1, 12), "history_trimmed")
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 11, "steady_decline")


@tails
@every_flavour
@pytest.mark.parametrize("style", ["long", "templated"])
@pytest.mark.parametrize("index", [0, 2, 6])
def test_an_old_question_is_cut_short(provider, turns, flavour, tail, style, index):
    chat = Chat(provider, flavour, style=style, tail=tail).run(5)
    message = chat.history[index]
    finding = rewrite(chat, message, "truncated", message.text[:100])
    if not index:
        finding = finding._replace(cause="context_changed", layer="context")
    chat.run(2)
    expected = finding.as_attributes(chat) | {"turn": 6}
    assert (part(turns()[5], expected), list(misses(turns()))) == (expected, [6])


@tails
@every_flavour
@pytest.mark.parametrize("style", STYLES)
def test_interleaved_chats_that_say_much_the_same(provider, turns, flavour, tail, style):
    chats = [Chat(provider, flavour, seed, style, tail=tail) for seed in range(12)]
    order = chats * 6
    random.Random(0).shuffle(order)
    for chat in order:
        chat.turn()
    assert misses(turns()) == {}
    assert set(column(turns(), "pattern")) <= {"undetermined", "healthy"}
    if style == "long":
        assert len(set(column(turns(), "session.id"))) == 12


@every_flavour
def test_a_timestamp_in_the_opener(provider, turns, flavour):
    chat = Chat(provider, flavour)
    opener, text = chat.history[0], chat.history[0].text
    for number in range(6):
        opener.text = f"It is 10:{number:02}. {text}"
        chat.turn()
    assert misses(turns()) == dict.fromkeys(range(2, 7), "context_changed")
    assert set(column(turns()[1:], "miss.change")) == {"timestamp"}
    assert (sessions(turns()), turns()[-1]["pattern"]) == ("a" * 6, "steady_decline")


@every_flavour
def test_every_old_question_is_stamped_anew(provider, turns, flavour):
    chat = Chat(provider, flavour)
    for number in range(6):
        for message in chat.history[::2]:
            message.text = f"[10:{number:02}] {message.text.rpartition('] ')[2]}"
        chat.turn()
    assert list(misses(turns())) == [2, 3, 4, 5, 6]
    assert set(column(turns()[1:], "miss.change")) == {"timestamp"}
    assert sessions(turns()) == "a" * 6


def with_a_note_in_the_question(chat, turns, before=False):
    for _ in range(turns):
        question, note = chat.history[-1], f"<note>{prose(chat.rng, 300)}</note>"
        text = question.text
        question.text = note + text if before else text + note
        chat.turn()
        question.text = text


@on(*[f for f in FLAVOURS if f.regime == "steps"])
@pytest.mark.parametrize("before", [False, True])
def test_a_note_inside_the_last_message_is_a_volatile_tail(provider, turns, flavour, before):
    with_a_note_in_the_question(Chat(provider, flavour), 7, before)
    assert (misses(turns()), sessions(turns())) == ({}, "a" * 7)
    assert turns()[-1]["pattern"] == "healthy"


@on(*MARKED)
def test_a_note_inside_the_marked_message(provider, turns, flavour):
    with_a_note_in_the_question(Chat(provider, flavour), 7)
    # Until turn 4, the loss is smaller than the tail, whose size can only be estimated.
    assert column(turns()[3:], "miss.cause") == ["breakpoint_on_volatile"] * 4
    assert sessions(turns()) == "a" * 7


def test_a_marker_on_the_reply_before_the_question(provider, turns):
    chat = Chat(provider, CLAUDE, markers={"system", "reply"}, size=3000).run(7)
    assert provider.calls[-1].body["messages"][-2]["content"][0]["cache_control"] == chat.marker
    assert (misses(turns()), turns()[-1]["pattern"]) == ({}, "healthy")


@every_flavour
@pytest.mark.parametrize("fault", [None, "system_time"])
def test_one_shot_calls_with_examples(provider, turns, flavour, fault):
    chat = Chat(provider, flavour, markers={"system", "reply"})
    examples = [Message(role, prose(chat.rng, 200)) for role in ["user", "assistant"] * 3]
    for _ in range(7):
        if fault:
            FAULTS[fault].strike(chat)
        chat.history = [*examples, Message("user", prose(chat.rng, 600))]
        chat.send("positive")
    found = misses(turns())
    # Until a second call repeats them, examples look like a session that another worker began.
    assert found.pop(1, "unexplained") == "unexplained"
    assert found == (dict.fromkeys(range(2, 8), "system_changed") if fault else {})
    assert set(column(turns(), "pattern")) == {"undetermined"}
