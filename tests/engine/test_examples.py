"""One-shot calls with examples from a pool, against sessions that are first seen halfway."""

import json
import random
from itertools import chain

import pytest

from tests.engine.calls import RULES, Calls, assistant, rounds, user
from tests.support.callers import words

TASK = user(words("task", 30))
TEAMS = ("billing", "shipping", "returns", "accounts", "legal")
ANSWERS = {
    "prose": lambda rng, seed: words(("answer", seed), 60),
    "label": lambda rng, seed: rng.choice(("spam", "not spam")),
    "fields": lambda rng, seed: json.dumps({"team": rng.choice(TEAMS), "needs_a_person": False}),
    "fields, then prose": lambda rng, seed: json.dumps(
        {"type": "support_ticket", "schema": "triage v2", "reason": words(("why", seed), 30)}
    ),
    "a stock refusal": lambda rng, seed: words(rng.choice(("refusal", seed)), 60),
    "a stock opening": lambda rng, seed: f"Let us think it through step by step. {words(seed, 60)}",
}
# Until the pool and its stock answers have been seen, two calls may look like two turns.
CHANCE_PAIRS = {("fields", 8, 0), ("a stock refusal", 6, 0)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("pool", "drawn"), [(6, [5]), (8, [3]), (100, [5]), (12, range(2, 9))])
@pytest.mark.parametrize("kind", ANSWERS)
def test_one_shot_calls_that_draw_examples_from_a_pool_stay_apart(kind, pool, drawn, seed):
    rng, calls, answer = random.Random(seed), Calls(), ANSWERS[kind]
    examples = [[user(words(("asked", n), 120)), assistant(answer(rng, n))] for n in range(pool)]
    for number in range(40):
        shown = rng.sample(examples, rng.choice(drawn))
        messages = [RULES, *chain(*shown), user(words(("new", number), 120))]
        calls.send(messages, (1620 + 180 * len(shown), 1408), says=answer(rng, -1 - number))
    assert len({each.session_id for each in calls}) == 40 - ((kind, pool, seed) in CHANCE_PAIRS)
    assert len({each.session_id for each in calls[8:]}) == 32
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
@pytest.mark.parametrize("pinned", [[], [TASK, assistant("Ready.")]])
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


CHANGED_QUESTIONS = {
    "cut short": (lambda n: words(n, 300), lambda n: f"{words(n, 300)[:200]}... [truncated]"),
    "given a speaker": (lambda n: words(n, 60), lambda n: f"User {n}: see above"),
    "left out": (lambda n: words(n, 300), lambda n: "[screenshot omitted]"),
}


@pytest.mark.parametrize("changed", CHANGED_QUESTIONS)
@pytest.mark.parametrize("resent", [str, lambda said: json.dumps({"action": said})])
@pytest.mark.parametrize(("window", "stride"), [(4, 1), (4, 2), (99, 1), (99, 2)])
def test_a_resumed_session_stays_whole_by_its_order_alone(changed, resent, window, stride):
    calls, (as_asked, as_kept) = Calls(), CHANGED_QUESTIONS[changed]
    for turn in range(6, 16, stride):
        kept = range(turn)[-window:]
        history = chain(*((user(as_kept(n)), assistant(resent(f"open {n}.py"))) for n in kept))
        messages = [RULES, TASK, assistant("Ready."), *history, user(as_asked(turn))]
        calls.send(messages, (2200, 1408), says=f"open {turn}.py")
    assert len({each.session_id for each in calls}) == 1


SUMMARY = words("summary", 200)


@pytest.mark.parametrize("says", [SUMMARY, f"Here it is: <summary>{SUMMARY}</summary>"], ids=len)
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
def test_a_session_that_is_resumed_and_then_summed_up_stays_whole(opening, kept, says):
    calls = Calls()
    history = [RULES, TASK, *rounds(12), assistant("Done."), user("Sum it up.")]
    calls.send(history, (2400, 2304), says=says)
    calls.send([*opening, *rounds(kept, start=12 - kept), *rounds(1, "later")], (1800, 1408))
    assert calls.joined
