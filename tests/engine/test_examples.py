"""One-shot calls with examples from a pool, against sessions that are first seen halfway."""

import json
import random
from itertools import chain

import pytest

from tests.engine.calls import RULES, Calls, assistant, rounds, user
from tests.support.callers import words

TEAMS = ("billing", "shipping", "returns", "accounts", "legal")
ANSWERS = {
    "prose": lambda rng, seed: words(("answer", seed), 60),
    "label": lambda rng, seed: rng.choice(("spam", "not spam")),
    "fields": lambda rng, seed: json.dumps({"team": rng.choice(TEAMS), "needs_a_person": False}),
    "fields, then prose": lambda rng, seed: json.dumps(
        {"type": "support_ticket", "schema": "triage v2", "reason": words(("why", seed), 30)}
    ),
    "a stock opening": lambda rng, seed: f"Let us think it through step by step. {words(seed, 60)}",
}


# The same examples and just one more cannot be told from a next turn.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("pool", "drawn"), [(6, [5]), (8, [3]), (100, [5]), (12, [2, 4, 6, 8])])
@pytest.mark.parametrize("kind", ANSWERS)
def test_one_shot_calls_that_draw_examples_from_a_pool_stay_apart(kind, pool, drawn, seed):
    rng, calls, answer = random.Random(seed), Calls(), ANSWERS[kind]
    examples = [[user(words(("asked", n), 120)), assistant(answer(rng, n))] for n in range(pool)]
    for number in range(40):
        shown = rng.sample(examples, rng.choice(drawn))
        messages = [RULES, *chain(*shown), user(words(("new", number), 120))]
        calls.send(messages, (1620 + 180 * len(shown), 1408), says=answer(rng, -1 - number))
    assert len({each.session_id for each in calls}) == 40
    assert {each.pattern for each in calls} == {"undetermined"}


@pytest.mark.parametrize("said", ["OK", "That step is done, so on to the next."])
@pytest.mark.parametrize("oldest", [2, 99])
def test_a_resumed_session_whose_questions_age_stays_whole(said, oldest):
    calls = Calls()
    for turn in range(5, 8):
        aged = [user(f"{min(turn - n, oldest)} min ago: {words(n, 60)}") for n in range(turn)]
        history = [*chain(*((each, assistant(said)) for each in aged))][:-1]
        calls.send([RULES, *history], (1500 + 70 * turn, 1408), says=said)
    assert calls.joined


LATEST_QUESTIONS = {
    "as it is": lambda asked, context: asked,
    "after context": lambda asked, context: f"{context}\n\nQuestion: {asked}",
    "before context": lambda asked, context: f"{asked}\n\n{context}",
    "beside context": lambda asked, context: [
        {"type": "text", "text": text} for text in (context, asked)
    ],
}


@pytest.mark.parametrize("said", ["OK", "Noted, thank you very much.", None])
@pytest.mark.parametrize("latest", LATEST_QUESTIONS)
@pytest.mark.parametrize("pinned", [[], [user(words("task", 30)), assistant("Ready.")]])
def test_a_resumed_sliding_window_stays_whole(pinned, latest, said):
    calls = Calls()
    for turn in range(6, 16):
        window = [
            (user(words(n, 60)), assistant(said or words(("said", n), 40)))
            for n in range(turn - 4, turn)
        ]
        asked = user(LATEST_QUESTIONS[latest](words(turn, 60), words(("context", turn), 200)))
        says = said or words(("said", turn), 40)
        calls.send([RULES, *pinned, *chain(*window), asked], (2200, 1408), says=says)
    assert len({each.session_id for each in calls}) == 1


SUMMARY = words("summary", 200)
TASK = user(words("task", 30))


@pytest.mark.parametrize("kept", [0, 2, 3])
@pytest.mark.parametrize(
    "opening",
    [
        [RULES, user(SUMMARY)],
        [RULES, user(f"Summary of the conversation so far: {SUMMARY}")],
        [RULES, TASK, user(f"What has been done: {SUMMARY}")],
        [RULES, user("What did we do so far?"), assistant(SUMMARY), user("Go on.")],
        [RULES, TASK, assistant(f"In short: {SUMMARY}"), user("Go on.")],
    ],
)
def test_a_session_that_is_resumed_and_then_summed_up_stays_whole(opening, kept):
    calls = Calls()
    history = [RULES, TASK, *rounds(12), assistant("Done."), user("Sum it up.")]
    calls.send(history, (2400, 2304), says=SUMMARY)
    calls.send([*opening, *rounds(kept, start=12 - kept), *rounds(1, "later")], (1800, 1408))
    assert calls.joined
