"""Losses that span sessions, forks and gateways, each drawn with random sizes.

A story makes one call at a time and yields the causes that are right for it: none if it must not
miss, and `None` among them if it need not. When `broken` is false it plays its healthy look-alike.
"""

from dataclasses import replace
from functools import partial

from tests.support.agents import CLAUDE, FLAVOURS, IMAGE, MARKED, OPENAI, RESPONSES, new_id, prose
from tests.support.callers import (
    Marked,
    assistant,
    hoist_system_messages,
    results,
    system,
    user,
)

STORIES = []
FINE = {None}
STEPS = [flavour for flavour in FLAVOURS if flavour.regime == "steps"]


def story(flavours=FLAVOURS):
    def register(play):
        STORIES.append((play, flavours))
        return play

    return register


def some(rng, least, most):
    return prose(rng, rng.randint(least, most))


def opening(rng):
    return [system(some(rng, 1300, 5000)), user(some(rng, 20, 800))]


def turn(caller, rng, history, sent=None, **fields):
    """One call, and then its reply and a large answer to that."""
    calls = fields.pop("calls", rng.choice([0, 1, 1, 3]))
    says = some(rng, 15, 80) if not calls or rng.random() < 0.4 else ""
    reply = caller.ask(sent or history, says, calls=calls, **fields)
    history += [reply, *(results(reply, rng.randint(900, 2500)) or [user(some(rng, 900, 2500))])]


def session_length(make_caller, rng):
    """Under one name, a short history after a long one with the same head is a compaction."""
    return 1 if make_caller().named else rng.choice([1, 2, 3])


def healthy_turns(caller, rng, history, count, **fields):
    for _ in range(count):
        turn(caller, rng, history, **fields)
        yield FINE


@story()
def variable_part_ahead_of_fixed_text(make_caller, rng, broken):
    role, apart = rng.choice([system, user]), rng.random() < 0.3
    intro, fixed = some(rng, 5, 300), some(rng, 2000, 9000)
    least, most = rng.choice([(2, 10), (30, 200), (500, 3000), (0, 0)])
    caller, length = make_caller(), session_length(make_caller, rng)
    for number in range(4):
        variable = some(rng, least, most) if most else f"Session {new_id(rng)}"
        blocks = [intro, variable, fixed] if apart else [f"{intro}\n{variable}\n{fixed}"]
        question = user(some(rng, 10, 100))
        history = [role(*blocks), question]
        if not broken:
            history = [role(Marked(f"{intro}\n{fixed}")), user(variable), question]
        turn(caller, rng, history)
        cause = {"system_changed" if role is system else "context_changed"}
        yield cause | FINE if broken and number == 1 else cause if broken and number else FINE
        yield from healthy_turns(caller, rng, history, length - 1)


@story()
def agents_with_a_little_in_common(make_caller, rng, broken):
    shared, caller = some(rng, 20, 400), make_caller()
    for _ in range(4):
        parts = [shared, some(rng, 1300, 4000)]
        history = [system("\n".join(rng.sample(parts, 2))), user(some(rng, 10, 900))]
        yield from healthy_turns(caller, rng, history, rng.randint(1, 2))


@story(OPENAI)
def cache_key_made_for_each_session(make_caller, rng, broken):
    caller, head, length = make_caller(), opening(rng)[0], session_length(make_caller, rng)
    for number in range(4):
        history, key = [head, user(some(rng, 10, 500))], new_id(rng) if broken else "shop"
        turn(caller, rng, history, prompt_cache_key=key)
        yield ({"scope_changed"} if broken and number else FINE) | (FINE if number < 2 else set())
        yield from healthy_turns(caller, rng, history, length - 1, prompt_cache_key=key)


@story()
def call_ids_made_anew(make_caller, rng, broken):
    caller, history = make_caller(), opening(rng)
    for number in range(6):
        stamp = number * broken
        sent = [replace(said, calls=[f"{id}_{stamp}" for id in said.calls]) for said in history]
        turn(caller, rng, history, sent, calls=rng.randint(1, 3))
        yield {"history_rewritten"} if broken and number > 1 else FINE


@story(MARKED)
def transcript_in_one_block(make_caller, rng, broken):
    caller, head, log = make_caller(marks=("system",)), opening(rng)[0], [some(rng, 1500, 3000)]
    paged, quotes = rng.random() < 0.5, rng.random() < 0.5
    for number in range(6):
        page = [some(rng, 100, 400)] if paged else []
        blocks = [*log[:-2], *map(Marked, log[-2:]), *page]
        sent = user(Marked("\n".join(log + page))) if broken else user(*blocks)
        reply = caller.ask([head, sent], some(rng, 20, 200))
        log.append(reply.blocks[0] * quotes + some(rng, 300, 1500))
        right = {"breakpoint_on_volatile"} if broken and number else FINE
        yield right | FINE if number < 2 else right


@story()
def forks_with_their_own_heads(make_caller, rng, broken):
    caller, history = make_caller(), opening(rng)
    yield from healthy_turns(caller, rng, history, rng.randint(2, 4))
    history.append(caller.ask(history, some(rng, 20, 60)))
    yield FINE
    for _ in range(3):
        fork = [opening(rng)[0] if broken else history[0], *history[1:], user(some(rng, 20, 99))]
        turn(caller, rng, fork)
        yield {"system_changed"} if broken else FINE
        yield from healthy_turns(caller, rng, fork, rng.randint(0, 1))
    yield from healthy_turns(caller, rng, [*history, user(some(rng, 50, 500))], 2)


@story([CLAUDE])
def summary_request_before_a_note(make_caller, rng, broken):
    caller, history = make_caller(marks=("system",)), opening(rng)
    note = [rng.choice([user, system])(some(rng, 5, 200))]

    def marked(messages, at):
        said = messages[at]
        return [replace(m, blocks=[Marked(m.blocks[0])]) if m is said else m for m in messages]

    for _ in range(4):
        turn(caller, rng, history, marked(history, -1) + note, calls=1)
        yield FINE
    caller.ask([*marked(history[:-2], -3 if broken else -1), user(some(rng, 20, 400)), *note])
    yield {"history_not_cached"} if broken else FINE


@story()
def summaries_that_come_back_reworded(make_caller, rng, broken):
    caller, history = make_caller(), opening(rng)
    for _ in range(2):
        yield from healthy_turns(caller, rng, history, 3)
        summary = caller.ask([*history, user("Sum up.")], some(rng, 600, 900)).blocks[0].split()
        yield FINE
        reworded = " ".join("so" if rng.random() < 0.12 else word for word in summary)
        history[1:] = [user(f"Summary: {reworded}" if broken else some(rng, 600, 900))]
        turn(caller, rng, history)
        # Under a name, any short history with the same head is a compaction by definition.
        yield {"compaction"} if broken else {None, "compaction"} if caller.named else FINE


@story()
def rolling_summary(make_caller, rng, broken):
    caller, history, role = make_caller(), opening(rng), rng.choice([user, system, assistant])
    for number in range(7):
        if broken and number > 3:
            summary = role(f"Summary of the conversation: {some(rng, 300, 700)}")
            history[1:-5] = [user("Hello."), summary] if role is assistant else [summary]
        turn(caller, rng, history, calls=0)
        yield {"compaction"} if broken and number > 3 else FINE


@story([CLAUDE])
def image_pruned(make_caller, rng, broken):
    caller, history = make_caller(), opening(rng)
    history[1].blocks.insert(0, IMAGE)
    yield from healthy_turns(caller, rng, history, rng.randint(2, 4))
    if broken:
        history[1].blocks[:1] = rng.choice([[], ["[image removed]"]])
    turn(caller, rng, history)
    yield {"context_changed"} if broken else FINE


def _edit_markers(edit, body):
    for message in body["messages"]:
        for block in message["content"]:
            if "cache_control" in block:
                edit(block)


@story([CLAUDE])
def gateway_drops_the_long_lifetime(make_caller, rng, broken):
    drop = partial(_edit_markers, lambda block: broken and block["cache_control"].pop("ttl"))
    caller = make_caller(inbound=drop, marker={"type": "ephemeral", "ttl": "1h"})
    yield from healthy_turns(caller, rng, history := opening(rng), rng.randint(2, 4))
    caller.provider.clock.advance(rng.uniform(310, 3000))
    turn(caller, rng, history)
    yield {"ttl_expired"} if broken else FINE


@story([CLAUDE])
def gateway_drops_markers(make_caller, rng, broken):
    drop = partial(_edit_markers, lambda block: broken and block.pop("cache_control"))
    caller, history = make_caller(inbound=drop), opening(rng)
    for number in range(5):
        turn(caller, rng, history)
        yield FINE if not broken else {"history_not_cached"} | (FINE if number < 2 else set())


@story([RESPONSES[0], CLAUDE])
def server_drops_earlier_reasoning(make_caller, rng, broken):
    older, newer = ("claude-sonnet-4-5", "claude-sonnet-4-6")
    if make_caller().flavour != CLAUDE:
        older, newer = "gpt-5.2", "gpt-5.6"
    caller, history = make_caller(model=older if broken else newer), opening(rng)
    yield from healthy_turns(caller, rng, history, 3, calls=1, thinks=some(rng, 100, 900))
    yield from healthy_turns(caller, rng, history, 1, calls=0)
    turn(caller, rng, history)
    yield {"history_rewritten"} if broken else FINE


@story(STEPS)
def gateway_hoists_a_system_message(make_caller, rng, broken):
    caller = make_caller(model="glm-5", inbound=hoist_system_messages if broken else None)
    yield from healthy_turns(caller, rng, history := opening(rng), 4)
    history.append(system(some(rng, 10, 100)))
    turn(caller, rng, history)
    yield {"system_changed"} if broken else FINE
    yield from healthy_turns(caller, rng, history, 1)


@story()
def router_changes_provider(make_caller, rng, broken):
    served = {"provider": "North"}
    caller = make_caller(outbound=lambda reply: reply.update(served))
    yield from healthy_turns(caller, rng, history := opening(rng), rng.randint(1, 4))
    if broken:
        served["provider"], caller.inbound = "South", lambda body: body.pop("tools")
    turn(caller, rng, history)
    yield {"scope_changed"} if broken else FINE


def _reads_inside(usage):
    if "cache_read_input_tokens" in usage:
        usage["input_tokens"] += usage["cache_read_input_tokens"]
        usage["input_tokens"] += usage.pop("cache_creation_input_tokens")


def _reads_outside(usage):
    name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    usage[name] -= usage[f"{name}_details"]["cached_tokens"]
    usage[f"{name}_details"].pop("cache_write_tokens", None)


def _no_zero(usage):
    for name in ("prompt_tokens_details", "input_tokens_details"):
        if name in usage and not usage[name]["cached_tokens"]:
            del usage[name]


@story()
def gateway_counts_differently(make_caller, rng, broken):
    edit = (
        _reads_inside if make_caller().flavour == CLAUDE else rng.choice([_reads_outside, _no_zero])
    )
    caller = make_caller(outbound=lambda reply: reply.get("usage") and edit(reply["usage"]))
    yield from healthy_turns(caller, rng, history := opening(rng), 4)
    if broken:
        caller.tools = caller.tools[::-1]
    turn(caller, rng, history)
    yield {"tools_changed"} if broken else FINE
    yield from healthy_turns(caller, rng, history, 1)


@story(STEPS)
def coarse_grid(make_caller, rng, broken):
    caller, history = make_caller(model="gpt-5.4-nano"), opening(rng)
    if rng.random() < 0.5:  # No rule names this one.
        caller = make_caller(model="gpt-5.3-tiny", inbound=lambda b: b.update(model="gpt-5.4-nano"))
    history[0].blocks.append(prose(rng, 400))
    for _ in range(8):
        history += [caller.ask(history), user(some(rng, 50, 900))]
        yield FINE
    if broken:
        caller.tools = caller.tools[1:]
    turn(caller, rng, history)
    yield {"tools_changed"} if broken else FINE


@story([CLAUDE])
def wide_fan_out(make_caller, rng, broken):
    caller, history = make_caller(), opening(rng)
    yield from healthy_turns(caller, rng, history, 2)
    reply = caller.ask(history, calls=rng.randint(12, 40))
    yield FINE
    notes = [user(*(prose(rng, 9) for _ in range(20)))] if broken else []
    caller.ask([*history, reply, *results(reply, 40), *notes])
    yield {"lookback_exceeded"} if broken else FINE
