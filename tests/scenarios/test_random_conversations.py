"""Random conversations with one random fault, or none.

PREFIXCACHE_TEST_SEEDS=1000:6000 runs other seeds; pytest's -s shows the accuracy.
"""

import os
import random
from contextlib import nullcontext
from functools import partial

import otel_prefixcache
from tests.support.agents import CLAUDE, FLAVOURS, Agent
from tests.support.callers import Caller
from tests.support.faults import FAULTS
from tests.support.stories import STORIES, opening, turn
from tests.support.verdicts import misses, part

SEEDS = range(*map(int, os.environ.get("PREFIXCACHE_TEST_SEEDS", "0:400").split(":")))


def random_agent(provider, rng, flavour, head):
    tail = rng.random() < 0.5
    markers = {name for name in ("tools", "system", "context") if rng.random() < 0.5}
    fields = {}
    if tail or rng.random() < 0.6:
        markers.add("history")
    elif flavour == CLAUDE:
        fields = {"cache_control": {"type": "ephemeral"}}
    agent = Agent(
        provider,
        flavour,
        rng.random(),
        head=head,
        tail=tail,
        markers=markers,
        fields=fields,
        system_size=rng.choice([700, 1500, 6000]),
        stream=rng.random() < 0.3,
        as_blocks=rng.random() < 0.3,
        instructions=rng.random() < 0.5,
        talks_every=rng.choice([2, 3, 5, 99]),
        tail_style=rng.choice(["message", "system", "block"]),
        says=rng.choice([None, None, "OK"]),
        keeps_replies=rng.random() < 0.7,
    )
    if flavour.regime == "breakpoints" and agent.tail_style == "block":
        agent.tail_style = "message"  # A write in mid-message needs its marker to stay there.
    if rng.random() < 0.2:
        agent.context = None
    return agent


def harmless_move(agent, rng):
    move = rng.choice(["retry", "rewind", "elsewhere", *[None] * 7])
    if move == "retry":
        agent.send("An answer that the agent throws away.")
    elif move == "elsewhere" and not agent.stream:
        agent.run_elsewhere(1)
    elif move == "rewind" and len(agent.history) > 6:
        del agent.history[-rng.choice([2, 4]) :]


def converse(provider, seed, named):
    """Returns the faulty call's position, what it should say and the tokens it lost, if any."""
    rng = random.Random(seed)
    flavour = rng.choice(FLAVOURS)
    agent = random_agent(provider, rng, flavour, head=seed)
    other = random_agent(provider, rng, flavour, head=f"other {seed}")
    # Under one name, a short history with the same head is a compaction by definition.
    if rng.random() < 0.5 and not named:
        agent.markers.add("system")  # Or the twin could not read their head: a true miss.
        agent.instructions = flavour.regime == "steps"
        other = agent.fork(seed)
        other.history[0].text = f"Another task, number {seed}."
    faults = [fault for fault in FAULTS.values() if flavour in fault.flavours]
    faults = [fault for fault in faults if agent.context or not fault.name.startswith("file")]
    fault = rng.choice(faults) if rng.random() < 0.75 else None
    length = rng.randint(4, 10)
    strike_at = rng.randint(4, length)
    result, reusable = None, 0
    for number in range(1, length + 1):
        agent.size = rng.choice([20, 200, 900, 3000])
        provider.clock.advance(rng.uniform(0, 20))
        if number == strike_at and fault:
            finding = fault.strike(agent, rng.randrange(100))
            agent.turn()
            call = provider.calls[-1]
            lost = min(reusable, call.input_tokens) - call.cache_read
            result = len(provider.calls), finding.as_attributes(agent), lost / reusable, lost
        else:
            if not fault or number > strike_at:
                harmless_move(agent, rng)
            agent.turn()
        reusable = provider.calls[-1].input_tokens - 510 * agent.has_tail
        # Expiry and eviction would strike the other agent too.
        if rng.random() < 0.3 and not (result and fault.name in ("long_pause", "eviction")):
            other.turn()
    return result


def test_cause_and_place_are_right_with_no_false_alarm(provider, telemetry):
    judged, wrong, false_alarms, calls = 0, [], [], 0
    for seed in SEEDS:
        provider.calls.clear()
        telemetry.exporter.clear()
        named = seed % 4 == 0
        with otel_prefixcache.session(f"task-{seed}") if named else nullcontext():
            position, expected, share, lost = converse(provider, seed, named) or (None, {}, 0, 0)
        seen = telemetry.turns
        calls += len(seen)
        found = misses(seen)
        false_alarms += [(seed, n, cause) for n, cause in found.items() if n != position]
        # A loss near the floor of about 5% and a few hundred tokens may go unreported.
        if position in found or (share > 0.07 and lost > 600):
            judged += 1
            expected |= {"miss.also": None}  # one fault is one break
            if position not in found or part(seen[position - 1], expected) != expected:
                wrong.append((seed, expected, part(seen[position - 1], expected)))
    print(
        f"{len(SEEDS)} conversations, {calls} calls: {judged - len(wrong)} of {judged} faults "
        f"right, {len(false_alarms)} false alarms"
    )
    assert false_alarms == []
    assert judged > len(SEEDS) / 2
    assert len(wrong) <= judged / 100, wrong


def tell(provider, seed, named):
    """A random story, with a healthy agent's calls in between. Yields each call's right causes."""
    rng = random.Random(seed)
    play, flavours = STORIES[seed // 4 % len(STORIES)]
    flavour = rng.choice(flavours)
    make_caller = partial(Caller, provider, flavour, stream=rng.random() < 0.3, named=named)
    other, history = make_caller(), opening(rng)
    last_call = provider.clock.now()
    for right in play(make_caller, rng, broken=rng.random() < 0.7):
        yield play.__name__, right
        if rng.random() < 0.25 and provider.clock.now() - last_call < 250:
            turn(other, rng, history)
            last_call = provider.clock.now()
            yield "bystander", {None}


def test_losses_across_sessions_and_gateways_are_right_with_no_false_alarm(provider, telemetry):
    judged, wrong, false_alarms, calls = 0, [], [], 0
    for seed in SEEDS[: len(SEEDS) // 2]:
        provider.calls.clear()
        telemetry.exporter.clear()
        named = seed % 4 == 0
        with otel_prefixcache.session(f"story-{seed}") if named else nullcontext():
            rights = list(tell(provider, seed, named))
        calls += len(rights)
        for number, ((name, right), seen) in enumerate(
            zip(rights, telemetry.turns, strict=True), 1
        ):
            cause = seen.get("miss.cause") if seen["outcome"] == "miss" else None
            judged += right != {None} and (None not in right or cause is not None)
            if cause not in right:
                (false_alarms if right == {None} else wrong).append((seed, name, number, cause))
    print(
        f"{len(SEEDS) // 2} stories, {calls} calls: {judged - len(wrong)} of {judged} losses "
        f"right, {len(false_alarms)} false alarms"
    )
    print(*false_alarms, *wrong, sep="\n")
    assert false_alarms == []
    assert len(wrong) <= judged / 100
    assert judged > len(SEEDS) / 4
