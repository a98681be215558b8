"""A process for each call, which has only hashes of what the others sent."""

import json

import pytest

from tests.engine.calls import RULES, assistant, system, user
from tests.support.callers import words
from tests.workers.fleet import Player
from tests.workers.traffic import Call

FIXED = words("fixed", 3000)


@pytest.fixture
def send(server):
    def send(messages, read=0, says="Done."):
        tokens = sum(len(each["content"]) for each in messages) // 4
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": read}}
        reply = json.dumps({"choices": [{"message": assistant(says)}], "usage": usage}).encode()
        body = json.dumps({"model": "gpt-4.1", "messages": messages}).encode()
        path, kind = "/v1/chat/completions", "application/json"
        with Player(store=server.url) as player:
            return player.turn(Call("", "", False, 0, path, body, False, reply, kind, 0, 0))

    return send


@pytest.mark.parametrize("place", [0, 3000])
def test_fixed_text_behind_a_name(send, place):
    prompts = (f"{FIXED[:place]} You help {name}. {FIXED[place:]}" for name in ("Al", "Bea", "Cy"))
    turns = [send([system(each), user(words(each, 20))]) for each in prompts]
    assert [turn["outcome"] for turn in turns] == ["cold", "cold", "miss"]
    assert turns[-1]["miss.cause"] == "system_changed"
    assert 2000 < turns[-1]["tokens.missed"] <= 3000


@pytest.mark.parametrize("size", [300, 2000])
def test_fixed_text_that_comes_first_is_read(send, size):
    turns = [send([user(FIXED + words(n, size) + words("end", 40))], read=2944) for n in range(4)]
    assert {turn["outcome"] for turn in turns} == {"hit"}


def test_a_little_boilerplate_stays_cold(send):
    turns = [send([system(words(n, 2500) + words("end", 600)), user("Hi")]) for n in range(4)]
    assert {turn["outcome"] for turn in turns} == {"cold"}


@pytest.mark.parametrize(("quotes", "numbers"), [(True, [1, 2, 3]), (False, [1, 1, 1])])
def test_a_transcript_that_gains_each_reply(send, quotes, numbers):
    text, turns = FIXED, []
    for n in range(3):
        turns.append(send([user(text)], read=len(text) // 4, says=words(("reply", n), 50)))
        text += "\n" + words(("reply" if quotes else "other", n), 50)
    assert [turn["turn"] for turn in turns] == numbers


@pytest.mark.parametrize("same_reply", [True, False])
def test_a_first_question_loses_its_note(send, same_reply):
    question, says = words("question", 30), words("reply", 50)
    first = send([RULES, user(words("note", 60) + question)], says=says)
    resent = says if same_reply else says[:40] + words("other", 40)
    second = send([RULES, user(question), assistant(resent), user("Go on.")], read=1408)
    assert (second["session.id"] == first["session.id"]) == same_reply
