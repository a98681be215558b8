"""Fixed text that first calls share and do not read, and the look-alikes that are healthy."""

import random

import pytest

import otel_prefixcache
from tests.scenarios.variants import every_flavour
from tests.support.agents import FLAVOURS, new_id
from tests.support.callers import TOOLS, Caller, Marked, assistant, system, user, words
from tests.support.spread import spread
from tests.support.verdicts import column, misses, sessions

FIXED_TOKENS = 3000
FIXED, INTRO = words("fixed", FIXED_TOKENS), words("intro", 150)
CHINESE = "".join(
    random.Random(0).choices([*map(chr, range(0x4E00, 0x5200)), *"、。" * 40], k=12_000)
)
CUSTOMERS = [
    "Ada",
    "a florist on a trial",
    "rail freight",
    "the harbour office",
    "Bo",
    "cold store",
]
VARIABLES = {
    "name": lambda n: f"Customer: {CUSTOMERS[n]}",
    "id": lambda n: f"Session: {new_id(random.Random(n))}",
    "passages": lambda n: words(("passages", n), 1500 + 700 * (n % 3)),
}
# Each makes a first call's messages from its variable part and its question.
BROKEN = {
    "system top": ("system_changed", lambda v, q: [system(f"{v}\n{FIXED}"), user(q)]),
    "system middle": ("system_changed", lambda v, q: [system(f"{INTRO}\n{v}\n{FIXED}"), user(q)]),
    "system both ends": ("system_changed", lambda v, q: [system(f"{v}\n{FIXED}\n{q}"), user("Go")]),
    "system block": ("system_changed", lambda v, q: [system(v, FIXED), user(q)]),
    "system end": ("system_changed", lambda v, q: [system(f"{INTRO}\n{v}"), user(FIXED, q)]),
    "chinese": ("system_changed", lambda v, q: [system(f"{v}\n{CHINESE}\n{q}"), user("Go")]),
    "template": ("context_changed", lambda v, q: [user(f"{INTRO}\n{v}\n{FIXED}\n{q}")]),
    "under a system": ("context_changed", lambda v, q: [system(INTRO), user(f"{v}\n{FIXED}\n{q}")]),
    "own message": ("context_changed", lambda v, q: [system(INTRO), user(v), user(FIXED), user(q)]),
    "many blocks": (
        "system_changed",
        lambda v, q: [system(v, *(words(n, 40) for n in range(70))), user(q)],
    ),
    "examples": (
        "system_changed",
        lambda v, q: [system(f"{INTRO}\n{v}"), user(FIXED), assistant("A fine answer."), user(q)],
    ),
}


def question(number):
    return words(("question", number), 30)


@spread(layout=BROKEN, flavour=FLAVOURS, variable=VARIABLES)
def test_fixed_text_behind_a_variable_part(provider, turns, guarded, flavour, layout, variable):
    caller, (cause, build) = Caller(provider, flavour), BROKEN[layout]
    for number in range(5):
        caller.ask(build(VARIABLES[variable](number), question(number)))
    assert column(turns(), "miss.cause")[2:] == [cause] * 3
    assert sessions(turns()) == "abcde"
    # The simulator's token is four characters in any script, which bytes cannot tell.
    within = 0.5 if layout == "chinese" else 0.15
    assert turns()[-1]["tokens.missed"] == pytest.approx(FIXED_TOKENS, rel=within)
    assert cause in guarded()


@spread(
    layout=["system middle", "under a system", "own message"], flavour=FLAVOURS, variable=VARIABLES
)
def test_long_sessions_among_other_agents_miss_once_each(
    provider, turns, guarded, flavour, layout, variable
):
    caller, (cause, build) = Caller(provider, flavour, stream=True), BROKEN[layout]
    other = [system(words("other", 1500)), user("Begin.")]
    for number in range(4):
        with otel_prefixcache.session(f"user {number}"):
            caller.loop(build(VARIABLES[variable](number), question(number)), 7)
        caller.loop(other, 1)
    assert {n: c for n, c in misses(turns()).items() if n != 9} == {17: cause, 25: cause}
    assert guarded() == {cause}


@spread(flavour=FLAVOURS, variable=VARIABLES)
def test_a_variable_part_in_a_tool(make_caller, turns, variable):
    caller = make_caller()
    for number in range(4):
        caller.tools = [TOOLS[0] | {"description": VARIABLES[variable](number)}, *TOOLS[1:]]
        caller.ask([system(FIXED), user(question(number))])
    assert column(turns(), "miss.cause")[2:] == ["tools_changed"] * 2
    assert turns()[-1]["tokens.missed"] > 0.8 * FIXED_TOKENS


@every_flavour
@pytest.mark.parametrize("length", [1, 3])
def test_a_setting_that_is_new_in_each_session(provider, turns, guarded, flavour, length):
    caller = Caller(provider, flavour, marks=("system", "last"))
    for number in range(4):
        fields, cause = {"prompt_cache_key": f"run-{number}"}, "scope_changed"
        if flavour.api == "messages":
            fields = {"thinking": {"type": "enabled", "budget_tokens": 1024 + number}}
            cause = "settings_changed"
        opening = [system(INTRO), user(Marked(FIXED)), user(question(number))]
        caller.loop(opening, length, **fields)
    assert column(turns(), "miss.cause")[2 * length :] == [cause, *[None] * (length - 1)] * 2
    assert guarded() == {cause}


@spread(flavour=FLAVOURS, role=[system, user], variable=VARIABLES)
def test_fixed_text_that_comes_first_is_read(make_caller, turns, guarded, role, variable):
    caller = make_caller(marks=())
    for number in range(6):
        caller.ask([role(Marked(FIXED), VARIABLES[variable](number)), user(question(number))])
    assert column(turns(), "outcome") == ["cold"] + ["hit"] * 5


@spread(flavour=FLAVOURS, place=["start", "end", "both"])
def test_agents_with_a_little_boilerplate_in_common_stay_cold(provider, turns, flavour, place):
    caller, shared = Caller(provider, flavour), words("boilerplate", 300)
    for number in range(8):
        own = words(("agent", number), 2500)
        text = shared * (place != "end") + own + shared * (place != "start")
        caller.loop([system(text), user(question(number))], 2)
    assert column(turns(), "outcome") == ["cold", "hit"] * 8


@every_flavour
def test_agents_with_the_same_large_tools_and_own_prompts_stay_cold(provider, turns, flavour):
    tools = [tool | {"description": words(tool["name"], 800)} for tool in TOOLS]
    for number in range(5):
        caller = Caller(provider, flavour, tools=tools[number % 2 :])
        caller.ask([system(words(("agent", number), 1500)), user(question(number))])
    assert misses(turns()) == {}


@every_flavour
def test_different_documents_under_one_short_instruction_stay_cold(make_caller, turns):
    caller = make_caller(tools=None)
    for number in range(6):
        caller.ask([system(INTRO), user(f"Sum this up:\n{words(number, 4000)}\nBe brief.")])
    assert misses(turns()) == {}


@every_flavour
def test_calls_that_are_hours_apart_stay_cold(provider, turns, flavour):
    caller = Caller(provider, flavour)
    for number in range(4):
        caller.ask([system(f"Customer: {CUSTOMERS[number]}\n{FIXED}"), user(question(number))])
        provider.clock.advance(3 * 3600)
    assert misses(turns()) == {}


@every_flavour
def test_tenants_that_come_back_read_their_own_heads(provider, turns, flavour):
    caller = Caller(provider, flavour)
    for number in range(9):
        caller.ask([system(f"Tenant: {CUSTOMERS[number % 3]}\n{FIXED}"), user(question(number))])
    assert column(turns(), "outcome")[3:] == ["hit"] * 6
