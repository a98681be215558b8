"""The earlier call is found though the later one does not simply extend it."""

import itertools
from dataclasses import replace

import pytest

from tests.scenarios.variants import every_flavour, on
from tests.support.agents import FLAVOURS, MARKED, RESPONSES
from tests.support.callers import Caller, Marked, Said, assistant, results, system, user, words
from tests.support.spread import spread
from tests.support.verdicts import column, misses, sessions

RULES = words("rules", 1500)


def opening(task="task"):
    return [system(RULES), user(words(task, 200))]


def with_new_ids(history, stamp, keep=0):
    """All but the last `keep` messages get ids made from the stamp."""
    counter, ids = itertools.count(), {}
    renamed = [
        replace(said, calls=[ids.setdefault(id, f"t{stamp}_{next(counter)}") for id in said.calls])
        for said in history[: len(history) - keep]
    ]
    return renamed + history[len(renamed) :]


@every_flavour
@pytest.mark.parametrize(("calls", "says", "keep"), [(1, "", 0), (3, "Let me see.", 0), (1, "", 2)])
def test_tool_call_ids_are_made_anew(make_caller, turns, guarded, calls, says, keep):
    caller, histories = make_caller(), [opening("one"), opening("two")]
    for number, history in itertools.product(range(7), histories):
        reply = caller.ask(with_new_ids(history, 1790000 + number, keep), says, calls=calls)
        history += [reply, *results(reply)]
    assert sessions(turns()) == "ab" * 7
    assert misses(turns()) == dict.fromkeys(range(5, 15), "history_rewritten")
    assert turns()[-1]["miss.path"].endswith("id")
    assert turns()[-1]["pattern"] == "steady_decline"
    assert guarded() == {"history_rewritten"}


@every_flavour
def test_users_who_make_the_same_calls_under_their_own_ids_stay_apart(provider, turns, flavour):
    caller, histories = Caller(provider, flavour), [opening(), opening()]
    for number, history in itertools.product(range(5), histories):
        reply = caller.ask(history, calls=1)
        history += [reply, Said("tool", [words(number, 600)], reply.calls)]
    assert sessions(turns())[2:] in ("ab" * 4, "ba" * 4)
    assert misses(turns()) == {}


TRANSCRIPTS = {
    "user": lambda log, page: [system(RULES), user(log)],
    "user, then a page": lambda log, page: [system(RULES), user(f"<log>{log}</log>{page}")],
    "no system": lambda log, page: [user(f"{RULES}\n{log}\nWhat next?")],
    "before a question": lambda log, page: [system(RULES), user(log), user(page)],
    "system": lambda log, page: [system(f"{RULES}\n{log}"), user(page)],
    "second system block": lambda log, page: [system(Marked(RULES), log), user("Go on.")],
    "assistant": lambda log, page: [*opening(), assistant(log), user("Go on.")],
    "tool": lambda log, page: [
        *opening(log[:20]),
        Said("assistant", calls=["call_log"]),
        Said("tool", [log], ["call_log"]),
    ],
}


@spread(layout=TRANSCRIPTS, flavour=FLAVOURS, quotes=[True, False])
def test_a_transcript_grows_inside_one_block(provider, turns, guarded, flavour, layout, quotes):
    caller, logs = Caller(provider, flavour), {name: words(name, 1200) for name in "ab"}
    for number, name in itertools.product(range(6), logs):
        reply = caller.ask(TRANSCRIPTS[layout](logs[name], words((name, number, "page"), 300)))
        logs[name] += f"\n{reply.blocks[0] * quotes}\n{words((name, number), 900)}"
    # With no reply quoted, it may take a third call to show that the shared text grows.
    first, second = sessions(turns())[2:4] if not quotes else "ab"
    assert first != second
    assert sessions(turns())[2:] == (first + second) * 5
    later = turns()[4:]
    if flavour.regime == "steps":  # It reads as far as the text is the same.
        assert set(column(later, "outcome")) == {"hit"}
        return
    assert set(column(later, "outcome")) == {"miss"}
    assert "provider_miss" not in column(later, "miss.cause")
    assert later[-1]["tokens.missed"] > 4000
    assert guarded()


@every_flavour
def test_a_transcript_with_a_block_for_each_entry_is_healthy(make_caller, turns, guarded):
    caller, log = make_caller(marks=("system",)), [words("request", 1200)]
    for number in range(6):
        blocks = [*log[:-2], *map(Marked, log[-2:]), words(("page", number), 300)]
        log.append(caller.ask([system(RULES), user(*blocks)]).blocks[0] + words(number, 900))
    assert (misses(turns()), guarded()) == ({}, set())


@spread(
    flavour=FLAVOURS,
    change=["system_changed", "tools_changed", None],
    order=["in turn", "side by side", "parent between"],
)
def test_every_fork_is_judged_against_its_parent(make_caller, turns, guarded, change, order):
    caller = make_caller()
    parent = caller.loop(opening(), 4, tokens=1500)
    parent.append(caller.ask(parent))
    forks, firsts, parents = {}, [], [1, 2, 3, 4, 5]
    for number in (0, 1, 2, 0, 1, 2) if order == "side by side" else (0, 0, 1, 1, 2, 2):
        head = system(words(("persona", number), 1200)) if change == "system_changed" else parent[0]
        tools = caller.tools
        if change == "tools_changed":
            caller.tools = [tools[number]]
        if number not in forks:
            forks[number] = [head, *parent[1:11], user(words(("job", number), 80))]
            firsts.append(len(turns()) + 1)
        caller.loop(forks[number], 1)
        caller.tools = tools
        if order == "parent between" or len(turns()) == 11:
            parent.append(user(words(len(parent), 200)))
            parent.append(caller.ask(parent))
            parents.append(len(turns()))
    assert misses(turns()) == dict.fromkeys(firsts if change else (), change)
    assert guarded() == {change} - {None}
    if change:
        assert {sessions(turns())[number - 1] for number in parents} == {"a"}
        assert turns()[-1]["pattern"] == "healthy"


NOTES = {
    "no note": lambda number: [],
    "fixed note": lambda number: [user("Keep the to-do list current.")],
    "system note": lambda number: [system("Keep the to-do list current.")],
    "new note": lambda number: [user(f"It is 08:0{number}. {words(number, 60)}")],
}


def noted_loop(caller, note):
    history = opening()
    for number in range(4):
        last = replace(history[-1], blocks=[Marked(history[-1].blocks[0])])
        reply = caller.ask([*history[:-1], last, *NOTES[note](number)], calls=1)
        history += [reply, *results(reply, 3000)]
    return history[:-2]


@spread(flavour=FLAVOURS, note=NOTES, extra=[[], [user(words("sum up", 200))]])
def test_a_repeated_turn_before_a_trailing_note(make_caller, provider, turns, guarded, note, extra):
    caller = make_caller(marks=("system",))
    *history, last = noted_loop(caller, note)
    request = [*history, replace(last, blocks=[Marked(last.blocks[0])]), *extra]
    caller.ask([*request, *NOTES[note](5)])
    assert (misses(turns()), guarded()) == ({}, set())
    provider.evict()
    caller.ask([*request, *NOTES[note](6)])
    assert sessions(turns()) == "a" * 6
    assert misses(turns()) == {6: "provider_miss"}
    assert turns()[-1]["tokens.missed"] > 10_000


@on(*MARKED[:1])
@pytest.mark.parametrize("note", NOTES)
def test_a_summary_request_moves_its_marker_back(make_caller, turns, note):
    caller = make_caller(marks=("system",))
    history = noted_loop(caller, note)
    history[-3].blocks = [Marked(history[-3].blocks[0])]
    caller.ask([*history, user(words("sum up", 200)), *NOTES[note](5)])
    assert misses(turns()) == {5: "history_not_cached"}
    assert turns()[-1]["tokens.missed"] == pytest.approx(3000, rel=0.1)


SUMMARY = (
    "The user asked us to migrate the billing service to the new queue. We read the consumer, "
    "found that retries are not idempotent, and added a key to each job. Two tests still fail "
    "because the fixture uses the old schema. Next we update the fixture and rerun the suite."
)
REWORDINGS = {
    "as it was": lambda text: text,
    "framed": lambda text: f"{words('preamble', 120)}\n\n{text}\n\nGo on from here.",
    "reworded": lambda text: (
        text.replace("The user asked us", "I was asked")
        .replace("We read", "I read")
        .replace("found", "saw")
    ),
    "retitled": lambda text: "Summary:\n" + text.partition(". ")[2],
    "bullets": lambda text: "- " + text.replace(". ", "\n- ").upper(),
}


@spread(flavour=FLAVOURS, wording=REWORDINGS, keeps_task=[False, True])
def test_a_summary_comes_back_reworded(provider, turns, guarded, flavour, wording, keeps_task):
    caller = Caller(provider, flavour, stream=keeps_task)
    history, other = caller.loop(opening(), 4, tokens=1500), caller.loop(opening("other"), 2)
    caller.ask([*history, user("Sum up.")], SUMMARY)
    caller.chat(other, 1)
    text = REWORDINGS[wording](SUMMARY) + words("details", 600)
    caller.loop([*history[: 1 + keeps_task], user(text)], 2)
    assert sessions(turns()) == "aaaabbabaa"
    assert misses(turns()) == {9: "compaction"}
    assert guarded() == {"compaction"}


@spread(
    flavour=FLAVOURS,
    role=[user, assistant, system],
    title=["Summary of the work so far:", "Earlier in this chat:"],
)
def test_a_summary_replaces_an_earlier_one(make_caller, turns, guarded, role, title):
    caller, history = make_caller(), opening()
    caller.chat(history, 4)
    for number in range(3):
        summary = role(f"{title}\n{words(('summary', number), 500)}")
        history[1:-4] = [user("Go on."), summary, user("Well?")] if role is assistant else [summary]
        caller.chat(history, 1)
    assert sessions(turns()) == "a" * 7
    assert misses(turns()) == dict.fromkeys((5, 6, 7), "compaction")
    assert guarded() == {"compaction"}


@every_flavour
def test_a_warm_up_call_then_a_session(make_caller, provider, turns, guarded):
    caller = make_caller(marks=("system",))
    caller.ask([system(RULES), user("warmup")], "")
    caller.marks = ("system", "last")
    caller.loop(opening(), 4)
    assert (misses(turns()), guarded()) == ({}, set())
    assert len(set(sessions(turns())[1:])) == 1


@on(*RESPONSES)
@pytest.mark.parametrize("chained", [1, 3])
@pytest.mark.parametrize("warmed", [[], [system(RULES)]], ids=["no input", "system"])
def test_a_warm_up_then_a_chain_then_the_whole_history(
    make_caller, provider, turns, chained, warmed
):
    caller, history = make_caller(), opening()
    caller.ask(warmed, "")
    new = history[len(warmed) :]
    for _ in range(chained):
        reply = caller.ask(new, calls=1, previous_response_id=provider.calls[-1].id)
        history += [reply, *(new := results(reply))]
    caller.loop(history, 2)
    assert len(set(sessions(turns())[1:])) == 1
    assert misses(turns()) == {}


@every_flavour
@pytest.mark.parametrize("kept", [0, 2])
def test_one_of_several_samples_is_kept_at_each_turn(make_caller, turns, guarded, kept):
    caller = make_caller()
    history = caller.chat(opening(), 1)
    for number in range(3):
        samples = [caller.ask(history) for _ in range(3)]
        history += [samples[kept], user(words(number, 600))]
    assert sessions(turns()) == "a" * 10
    assert (misses(turns()), guarded()) == ({}, set())


@every_flavour
def test_a_retry_adds_a_block_to_the_last_message(make_caller, turns, guarded, flavour):
    caller = make_caller()
    history = caller.chat(opening(), 3)
    caller.ask(history)
    caller.ask([*history[:-1], user(*history[-1].blocks, "Answer in JSON.")])
    assert (sessions(turns()), guarded()) == ("a" * 5, set())
    # GPT-5.6 wrote its entry at the end of that message, which is no longer there.
    assert misses(turns()) == ({5: "history_rewritten"} if flavour.regime == "breakpoints" else {})


@on(*RESPONSES)
@pytest.mark.parametrize("keeps_id", [True, False])
@pytest.mark.parametrize("keeps_opener", [True, False])
def test_a_compaction_item_is_resent(make_caller, turns, guarded, keeps_id, keeps_opener):
    def compact(reply):
        if len(turns()) == 3 and reply.get("output"):
            reply["output"] = [item | {"id": "cmp_1"}]

    item = {"type": "compaction", "encrypted_content": words("sealed", 900).replace(" ", "")}
    caller = make_caller(outbound=compact)
    history = caller.loop(opening(), 3, tokens=2000)
    caller.ask(history)
    compacted = Said("assistant", thinking=[item | ({"id": "cmp_1"} if keeps_id else {})])
    caller.loop([*history[: 1 + keeps_opener], compacted, user("Go on.")], 2)
    assert sessions(turns()) == "a" * 6
    assert set(misses(turns()).values()) <= {"compaction"}
    assert guarded() == {"compaction"}


@every_flavour
def test_an_agent_whose_prompt_extends_another_is_no_later_turn(make_caller, turns):
    caller = make_caller()
    caller.ask([system(RULES), user(words("one task", 100))])
    caller.ask([system(f"{RULES}\n{words('more', 300)}"), user(words("another", 100))])
    assert (sessions(turns()), misses(turns())) == ("ab", {})
