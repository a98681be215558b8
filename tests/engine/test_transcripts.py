"""Many agents at once, each with its whole transcript in one block of a shared template."""

import pytest

from tests.engine.calls import RULES, Calls, assistant, system, user
from tests.support.callers import words

USERS, STEPS = 12, 4
CLOSING = "What is your next step? Answer in the format above."


def play(layout, *, named=False, observed=30):
    """Each user's session ids."""
    calls = Calls()
    logs = [f"Question: {words(('task', each), 20)}\n" for each in range(USERS)]
    for step in range(STEPS):
        for each in range(USERS):
            says = f"Thought: I need to {words((each, step), 30)}"
            calls.send(layout(logs[each]), says=says, name=f"user-{each}" if named else None)
            logs[each] += f"{says}\nObservation: {words((each, step, 'seen'), observed)}\n"
    return [{verdict.session_id for verdict in calls[each::USERS]} for each in range(USERS)]


def are_apart_and_whole(ids):
    return all(len(own) == 1 for own in ids) and len(set().union(*ids)) == USERS


@pytest.mark.parametrize("observed", [30, 3000])
@pytest.mark.parametrize("preamble", [300, 1500, 12_000])
def test_each_is_found_by_its_own_ending(preamble, observed):
    fixed = words("preamble", preamble)
    ids = play(lambda log: [RULES, user(f"{fixed}\n{log}{CLOSING}")], observed=observed)
    assert are_apart_and_whole(ids)


@pytest.mark.parametrize(
    "layout",
    [
        lambda log: [RULES, user(log)],
        lambda log: [RULES, user(f"{words('before', 1500)}\n{log}{words('after', 1500)}")],
        lambda log: [system(f"{words('before', 1500)}\n{log}"), user(CLOSING)],
    ],
)
def test_a_name_finds_it_in_any_layout(layout):
    assert are_apart_and_whole(play(layout, named=True))


def test_one_shot_calls_from_the_template_stay_apart():
    calls, fixed = Calls(), words("preamble", 1500)
    for number in range(30):
        passages = [words(("passage", n), 100) for n in (number % 7, number)]
        text = "\n".join([fixed, *passages, words(("asked", number), 20), CLOSING])
        calls.send([RULES, user(text)], says=words(("said", number), 30))
    assert len({verdict.session_id for verdict in calls}) == 30


def test_another_question_with_one_passage_more_is_no_next_turn():
    calls, fixed = Calls(), words("preamble", 1500)
    for number, found in enumerate([[0], [1], [2], [3], [4], [5], [0, 9]]):
        passages = (words(("passage", n), 700) for n in found)
        calls.send([RULES, user("\n".join([fixed, words(("asked", number), 20), *passages]))])
    assert len({verdict.session_id for verdict in calls}) == 7


def test_a_prefill_may_follow_the_transcript():
    fixed = words("preamble", 1500)
    assert are_apart_and_whole(play(lambda log: [RULES, user(f"{fixed}\n{log}"), assistant("I")]))
