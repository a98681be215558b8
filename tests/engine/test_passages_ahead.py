"""Fixed text is found behind passages that are each larger than it."""

from tests.engine.calls import Calls, user
from tests.support.callers import words


def test_instructions_behind_larger_passages():
    calls = Calls()
    for number in range(3):
        passages = [user(words((number, each), 2500)) for each in range(3)]
        calls.send([*passages, user(words("rules", 2000)), user(f"Why {number}?")], (9500, 0))
    assert [each.outcome for each in calls] == ["cold", "cold", "miss"]
    assert calls.causes == ["context_changed"]
    assert 1800 < calls[-1].missed < 2200
