"""A reader that has seen earlier bodies returns what one that has seen none does."""

import json
import random

import pytest
from msgspec.structs import replace

from otel_prefixcache.wire import DIALECTS, read_prompt
from otel_prefixcache.wire.checkpoints import CheckpointReader

# Text that looks like the structure around it.
SNIPPETS = [
    '"messages":[',
    '"input":[',
    '"contents":[',
    "]",
    "},{",
    "é✓",
    '\\"',
    "settled",
    "word " * 40,
]
SNIPPETS += [',"cache_control":{"type":"ephemeral"}}]}']
MARKERS = [{"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}, {}, None]


def text(rng):
    return "".join(rng.choices(SNIPPETS, k=rng.choice([1, 3, 20, 80]))) + str(rng.random())


def blocks_of(turn):
    content = turn["content"]
    return content if isinstance(content, list) else [{"text": content}]


def as_converse(request, rng):
    """Each marker becomes a block of its own, some at the start of a message or field."""

    def point(marker):
        return [{"cachePoint": marker | {"type": "default"}}] if marker else []

    def message(turn):
        content = point(MARKERS[1] if len(str(turn)) % 7 == 0 else None)
        for block in blocks_of(turn):
            content += [{"text": block.get("text", "")}, *point(block.get("cache_control"))]
        return {"role": turn["role"], "content": content}

    tools = [{"toolSpec": tool} for tool in request["tools"]] + point(rng.choice(MARKERS))
    return request | {
        "toolConfig": {"tools": tools, "toolChoice": request.get("tool_choice")},
        "system": [*point(rng.choice(MARKERS)), {"text": request.get("system") or "S"}],
        "messages": [message(turn) for turn in request["messages"]],
    }


def as_gemini(request, rng):
    def content(turn):
        parts = [{"text": block.get("text", "")} for block in blocks_of(turn)]
        return {"role": "model" if turn["role"] == "assistant" else "user", "parts": parts}

    system = rng.choice(["systemInstruction", "system_instruction"])
    return request | {
        "tools": [{"functionDeclarations": request["tools"]}],
        system: {"parts": [{"text": request.get("system") or "S"}]},
        "contents": [content(turn) for turn in request["contents"]],
    }


def as_interaction(request, _):
    kinds = {"assistant": "model_output"}
    steps = [
        {"type": kinds.get(turn["role"], "user_input"), "content": turn["content"]}
        for turn in request["input"]
    ]
    return request | {"system_instruction": request.get("system"), "input": steps}


TRANSLATIONS = {
    "converse": as_converse,
    "generate_content": as_gemini,
    "interactions": as_interaction,
}


class Conversation:
    def __init__(self, rng, api):
        self.rng, self.api = rng, api
        self.field = DIALECTS[api].request.messages_field
        self.fields = {"model": "m", "tools": [self.tool() for _ in range(3)]}
        self.turns = [self.turn(number) for number in range(rng.choice([1, 40]))]
        self.order = [self.field]

    def tool(self):
        decoy = {self.field: self.rng.choice([[], [{"role": "user", "content": "decoy"}]])}
        name = f"tool_{self.rng.random()}"
        return {"name": name, "input_schema": decoy, "defer_loading": self.rng.random() < 0.2}

    def turn(self, number):
        blocks = [{"type": "text", "text": text(self.rng)} for _ in range(self.rng.randrange(3))]
        return {"role": ("user", "assistant")[number % 2], "content": blocks or text(self.rng)}

    def step(self):
        rng, turns, fields = self.rng, self.turns, self.fields
        turns += [self.turn(len(turns) + i) for i in range(rng.randrange(4))]
        at = rng.randrange(len(turns)) if turns else 0
        match rng.randrange(16):
            case 0:
                turns[at : at + 1] = [self.turn(at)]
            case 1:
                del turns[at:]
            case 2:
                del turns[:at]
            case 3:
                fields["system"] = fields["instructions"] = text(rng)
            case 4:
                rng.shuffle(fields["tools"])
            case 5:
                fields["tool_choice"] = rng.choice(["auto", "none", ["x"]])
            case 6:
                self.order = rng.sample([self.field, *fields], k=len(fields) + 1)
            case 7 | 8:
                del turns[rng.randrange(2) : 3]
            case 9:  # a list between the messages and all that followed them
                name = f"list_{len(fields)}"
                self.order = list(dict.fromkeys([*self.order, *fields]))
                self.order.insert(self.order.index(self.field) + 1, name)
                fields[name] = [self.turn(0), self.turn(1)]

    def body(self):
        turns = json.loads(json.dumps(self.turns))
        for turn in turns[-self.rng.randrange(1, 5) :][::2]:
            if isinstance(turn["content"], list):
                turn["content"][-1]["cache_control"] = self.rng.choice(MARKERS)
        if self.api != "messages" and "system" in self.fields:
            content = self.rng.choice([self.fields["system"], [{"type": "text"}, {"role": "x"}]])
            turns.insert(0, {"role": "system", "content": content})
        request = dict.fromkeys(self.order) | self.fields | {self.field: turns}
        if self.api in TRANSLATIONS:
            request = TRANSLATIONS[self.api](request, self.rng)
        separators = self.rng.choices([(",", ":"), (", ", ":"), (", ", ": ")], [12, 1, 7])[0]
        return json.dumps(request, separators=separators, ensure_ascii=False).encode()


def everything(prompt):
    return replace(prompt, source=None), [prompt.source.block(i) for i in range(prompt.end)]


@pytest.mark.parametrize("memory", [20_000, 10_000_000])
@pytest.mark.parametrize("api", DIALECTS)
@pytest.mark.parametrize("seed", range(4))
def test_an_incremental_read_equals_a_full_one(api, seed, memory):
    rng = random.Random(seed)
    reader = CheckpointReader(memory)
    conversations = [Conversation(rng, api) for _ in range(3)]
    conversations[1].turns = list(conversations[0].turns)
    for _ in range(120):
        conversation = rng.choice(conversations)
        conversation.step()
        body = conversation.body()
        prompt = read_prompt(api, body, reader=reader)
        assert everything(prompt) == everything(read_prompt(api, body))
        respelled = read_prompt(api, json.dumps(json.loads(body), indent=1).encode())
        assert everything(prompt)[1] == everything(respelled)[1]
        assert prompt.digests == respelled.digests
        assert prompt.envelope == respelled.envelope


@pytest.mark.parametrize("api", DIALECTS)
def test_an_abridged_body_keeps_all_but_the_messages_seen_before(api):
    conversation, reader = Conversation(random.Random(0), api), CheckpointReader(10_000_000)
    format, shortened = DIALECTS[api].request, 0
    for _ in range(120):
        conversation.step()
        body = conversation.body()
        short = reader.abridged(format, body)
        unlisted = {format.messages_field: None}
        assert json.loads(short) | unlisted == json.loads(body) | unlisted
        shortened += len(short) < len(body)
        read_prompt(api, body, reader=reader)
    assert shortened


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("inner", [None, {"type": "ephemeral", "ttl": "1h"}])
def test_a_marker_reads_the_same_wherever_it_stands_in_its_block(marker, inner):
    found = [{"type": "text", "text": "Found", "cache_control": inner}]
    result = {"type": "tool_result", "tool_use_id": "t1", "content": found}

    def prompt(block):
        messages = [{"role": "user", "content": [{"type": "text", "text": "First"}, block]}]
        body = json.dumps({"messages": messages}, separators=(",", ":")).encode()
        return everything(read_prompt("messages", body))

    assert prompt(result | {"cache_control": marker}) == prompt({"cache_control": marker} | result)


def compact(request):
    return json.dumps(request, separators=(",", ":")).encode()


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("other", ["nowhere", "inside", "earlier", "on the message", "in the text"])
def test_a_message_reads_the_same_once_its_last_marker_has_moved_on(marker, other):
    def at(place):
        return {"cache_control": MARKERS[1]} if other == place else {}

    def body(last):
        found = {"type": "text", "text": "Found " * 400 + str(at("in the text"))} | at("inside")
        result = {"type": "tool_result", "tool_use_id": "t1", "content": [found]} | last
        content = [{"type": "text", "text": "First"} | at("earlier"), result]
        return compact({"messages": [{"role": "user", **at("on the message"), "content": content}]})

    reader = CheckpointReader(10_000_000)
    for each in (body({"cache_control": marker}), body({})):
        remembering = read_prompt("messages", each, reader=reader)
        assert everything(remembering) == everything(read_prompt("messages", each))


def test_a_copy_of_the_history_in_another_field_is_not_taken_for_it():
    roles = ("user", "assistant")
    turns = [{"role": roles[n % 2], "content": f"{n} " + "word " * 300} for n in range(9)]
    reader = CheckpointReader(10_000_000)
    for copied in (3, 5, 7, 9):
        body = compact({"metadata": {"messages": turns[:copied]}, "messages": turns[:3]})
        assert read_prompt("chat", body, reader=reader).end == 3
