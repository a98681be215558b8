"""Several faults strike one turn, and each is reported in its place."""

import random

import pytest

from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.logs.requests import read_prompts
from tests.scenarios.variants import every_flavour
from tests.support.agents import FLAVOURS, Agent
from tests.support.faults import FAULTS
from tests.support.spread import EVERY_COMBINATION

# Faults of one group would strike the same block, where only the first difference is named.
GROUPS = [
    ["model"],
    ["cache_key"],
    ["tools_shuffled", "tool_added", "tool_removed"],
    ["tool_edited", "schema_keys"],
    ["system_time", "system_id", "system_edited"],
    ["effort", "output_format", "speed", "tool_choice", "parallel_tool_calls"],
    ["files_shuffled", "file_added", "file_removed"],
    ["opener_extended"],
    ["window_slides"],
    ["result_time", "result_id", "result_list", "result_spacing", "result_cut"],
    ["argument_keys"],
]


@pytest.mark.parametrize("seed", range(600 if EVERY_COMBINATION else 60))
def test_two_to_four_faults_at_once(provider, turns, seed):
    rng = random.Random(seed)
    flavour = FLAVOURS[seed % len(FLAVOURS)]
    agent = Agent(provider, flavour, seed, tail=rng.random() < 0.5, size=400).run(6)
    groups = [[name for name in names if flavour in FAULTS[name].flavours] for names in GROUPS]
    chosen = sorted(rng.sample([*filter(None, groups)], rng.randint(2, 4)), key=groups.index)
    findings = [FAULTS[rng.choice(names)].strike(agent, rng.randrange(100)) for names in chosen]
    agent.turn()

    bodies = [("body", call.body) for call in list(provider.calls)[-2:]]
    breaks = every_break(*read_prompts(bodies, flavour.api))
    unmatched = list(breaks)
    for finding in findings:
        expected = finding.as_attributes(agent)
        if finding.cause == "tools_changed" and finding.change in ("reordered", "removed", "added"):
            del expected["miss.path"]  # which the next fault to the tools may have moved
        matches = [
            each
            for each in unmatched
            if all(getattr(each, name[5:]) == value for name, value in expected.items())
        ]
        assert matches, (expected, [(b.cause, b.change, b.path, b.offset) for b in breaks])
        unmatched.remove(matches[0])
    assert [(each.cause, each.change, each.path) for each in unmatched] == []

    last = turns()[-1]
    assert last["session.id"] == turns()[0]["session.id"]
    assert {last["miss.cause"], *last.get("miss.also", ())} == {each.cause for each in findings}


@every_flavour
def test_a_session_stays_whole_when_its_head_and_context_change_on_every_turn(
    provider, turns, flavour
):
    agent = Agent(provider, flavour, size=2000, head=6)
    for _ in range(4):
        for name in ("tools_shuffled", "tool_edited", "file_added"):
            FAULTS[name].strike(agent)
        agent.turn()
    assert [(each["turn"], each["basis"]) for each in turns()[1:]] == [
        (n, "turn") for n in (2, 3, 4)
    ]
    assert len({each["session.id"] for each in turns()}) == 1
