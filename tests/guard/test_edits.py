"""Whole agents under the guard. The line to blame carries the word GUILTY.

Every agent also has innocent lines that cut, slice, serialise and shuffle.
"""

import re
import runpy
import sys
import textwrap

import pytest

from otel_prefixcache.testing import PrefixGuard

AGENT = """\
import collections, json, random, textwrap
from otel_prefixcache.testing import Reply, SimulatedProvider, ToolCall
LIMIT, KEEP = 60, 4
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in "abcdefg"]
NOTICE = " [cut for length]"
random.seed(1)

def look_up(order):
    events = [f"Parcel {order} was scanned at depot {n}" for n in range(9)]
    random.shuffle(events)
    found = json.dumps({"zone": 4.0, "order": order, "events": events}, indent=1)
    return f"{found[:3000]}"

def unused(messages):
    del messages[:2]
    messages[0]["content"] = messages[0]["content"][:60]

def results(chat):
    return [b for m in chat if isinstance(m["content"], list) for b in m["content"]]

def prepare(chat, turn):
    tools, system = TOOLS, "You track parcels."
BODY
    return chat, tools, system

provider = SimulatedProvider(reply=lambda body: Reply("", [ToolCall("a", {"n": random.random()})]))
client = provider.anthropic()
log = [{"role": "user", "content": "Where are my parcels?"}]
for turn in range(6):
    sent, tools, system = prepare(log, turn)
    reply = client.messages.create(
        model="claude-sonnet-5-5", max_tokens=9, system=system, tools=tools, messages=sent
    )
    print(len(log[-2:]), reply.id[:60])
    call = reply.content[-1]
    log.append({"role": "assistant", "content": [call.model_dump(exclude_none=True)]})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": look_up(turn).strip()}
    log.append({"role": "user", "content": [result]})
"""
OLD = 'for message in chat[2:-2:2]:\n    block = message["content"][0]\n    '
EDITS = {
    "cut": OLD + 'block["content"] = block["content"][:60]  # GUILTY',
    "cut to a constant": OLD + 'block["content"] = block["content"][:LIMIT] + NOTICE  # GUILTY',
    "cut by a helper": 'def clip(text, size):\n    return text[:size] + "..."  # GUILTY\n'
    + OLD
    + 'block["content"] = clip(block["content"], 80)',
    "cut, keeping the end": OLD + 'block["content"] = block["content"][-50:]  # GUILTY',
    "cut in a copy": "def short(block):\n"
    '    return {**block, "content": f"{block[\'content\'][:99]}…"}  # GUILTY\n'
    "chat = [m if i % 2 or not 0 < i < len(chat) - 1 else "
    '{**m, "content": [short(m["content"][0])]} for i, m in enumerate(chat)]',
    "shortened": OLD + 'block["content"] = textwrap.shorten(block["content"], 70)  # GUILTY',
    "cleared": OLD + 'block["content"] = "[cleared]"  # GUILTY',
    "window": "chat = chat[:1] + chat[1:][-KEEP:]  # GUILTY",
    "del": "if len(chat) > 5:\n    del chat[1:3]  # GUILTY",
    "pop": "while len(chat) > 5:\n    chat.pop(1)  # GUILTY\n    chat.pop(1)",
    "slice assignment": "chat[1:-4] = []  # GUILTY",
    "deque": "history = collections.deque(chat[1:], maxlen=4)  # GUILTY\n"
    "chat = [chat[0], *history]",
    "sorted keys": OLD + 'data = json.loads(block["content"])\n'
    '    block["content"] = json.dumps(data, sort_keys=True, indent=1)  # GUILTY',
    "spacing": OLD + 'block["content"] = json.dumps(json.loads(block["content"]))  # GUILTY',
    "shuffled tools": "tools = list(tools)\nrandom.shuffle(tools)  # GUILTY",
    "sampled tools": "tools = random.sample(TOOLS, 7)  # GUILTY",
    "ranked tools": 'tools = sorted(TOOLS, key=lambda t: ord(t["name"]) * turn % 7)  # GUILTY',
    "filtered tools": 'tools = [t for t in TOOLS if t["name"] != "abcdef"[turn]]  # GUILTY',
    "shuffled examples": 'skills = ["maps", "rates", "returns", "claims", "customs"]\n'
    'random.shuffle(skills)  # GUILTY\nsystem = f"You track parcels. Your skills: {skills}"',
}


def sources(folder, body):
    """The role and code of each line that the failure names."""
    program = folder / "agent.py"
    program.write_text(AGENT.replace("BODY", textwrap.indent(body, "    ")), encoding="utf-8")
    with PrefixGuard() as guard:
        runpy.run_path(str(program))
    with pytest.raises(AssertionError) as failure:
        guard.assert_stable()
    lines = program.read_text(encoding="utf-8").splitlines()
    named = re.findall(r"source +agent\.py:(\d+) (.*)", str(failure.value))
    return {(role, lines[int(number) - 1].strip()) for number, role in named}


@pytest.fixture(autouse=True)
def in_the_programs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", EDITS)
def test_the_line_that_changed_what_was_sent_is_named(tmp_path, name):
    ((role, code),) = sources(tmp_path, EDITS[name])
    assert (role, "GUILTY" in code) == ("changes what was already sent", True), code


@pytest.mark.parametrize(
    "body",
    [
        OLD + """exec('block["content"] = block["content"][:60]')""",
        'exec("del chat[1:-4]")',
        'tools = eval("random.sample(TOOLS, 7)")',
        "def one(history):\n    del history[1:-4]\ndef two(history):\n    del history[1:-6]\n"
        "one(chat)\ntwo(chat)",
    ],
    ids=["cut", "trim", "shuffle", "two suspects"],
)
def test_an_edit_that_cannot_be_found_is_not_put_on_an_innocent_line(tmp_path, body):
    assert sources(tmp_path, body) == {("makes the call", "reply = client.messages.create(")}


def test_every_break_of_a_turn_has_its_own_line(tmp_path):
    clock = 'system = f"You track parcels. The time is 09:0{turn}."  # GUILTY'
    body = "\n".join([EDITS["sampled tools"], clock, EDITS["cut"]])
    guilty = {line.strip() for line in body.splitlines() if "GUILTY" in line}
    assert {code for _, code in sources(tmp_path, body)} == guilty


CLASSY = {
    "agent.py": """\
from memory import Memory
from otel_prefixcache.testing import Reply, SimulatedProvider, ToolCall

class Agent:
    def __init__(self):
        provider = SimulatedProvider(reply=lambda body: Reply("", [ToolCall("read", {})]))
        self.client, self.memory = provider.openai(), Memory()

    def step(self, n):
        reply = self.client.chat.completions.create(model="gpt-5.5", messages=self.memory.render())
        said = reply.choices[0].message
        self.memory.add(said.model_dump(exclude_none=True))
        page = " ".join(f"Page {n}, line {line}." for line in range(90))
        self.memory.add(dict(role="tool", tool_call_id=said.tool_calls[0].id, content=page[:900]))

agent = Agent()
for n in range(6):
    agent.step(n)
""",
    "memory.py": """\
class Memory:
    def __init__(self, limit=40):
        self.entries, self.limit = [], limit

    def add(self, entry):
        self.entries.append(entry)

    def render(self):
        head = [{"role": "system", "content": "You read."}, {"role": "user", "content": "Go."}]
BODY
""",
}
METHODS = {
    "window": "return head + self.entries[-4:]  # GUILTY",
    "kept window": "self.entries = self.entries[-4:]  # GUILTY\nreturn [*head, *self.entries]",
    "cut": """\
out = list(head)
for age, entry in enumerate(self.entries):
    entry = dict(entry)
    if entry["role"] == "tool" and age < len(self.entries) - 1:
        entry["content"] = entry["content"][: self.limit]  # GUILTY
    out.append(entry)
return out""",
    "cut through a variable": """\
for entry in self.entries[:-1]:
    if text := entry.get("content"):
        short = text[: self.limit]  # GUILTY
        entry.update(content=short)
return head + self.entries""",
    "window by a loop": """\
kept = []
for entry in reversed(self.entries):
    if len(kept) == 4:
        break  # GUILTY
    kept.insert(0, entry)
return head + kept""",
}


@pytest.mark.parametrize("name", METHODS)
def test_a_history_is_followed_through_objects_and_modules(tmp_path, monkeypatch, name):
    for file, code in CLASSY.items():
        (tmp_path / file).write_text(code.replace("BODY", textwrap.indent(METHODS[name], " " * 8)))
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with PrefixGuard() as guard:
            runpy.run_path("agent.py")
    finally:
        del sys.modules["memory"]
    with pytest.raises(AssertionError, match=r"memory.py:\d+ changes what was .*\n.*GUILTY"):
        guard.assert_stable()
