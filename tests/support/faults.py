"""Cache-busters for `Agent`. Each changes it to a new value and says what should be reported."""

import itertools
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from tests.support.agents import CLAUDE, FLAVOURS, IMAGE, OPENAI, Message, make_tool, new_id, prose


class Finding(NamedTuple):
    """None stands for anything, where the design leaves the answer open."""

    cause: str
    layer: str | None = None
    change: str | None = None
    place: object = None  # a key of Agent.places, or the path itself
    offset: int | None = None

    def as_attributes(self, agent):
        """Call this once the faulty turn has been sent."""
        found = self._asdict()
        place = found.pop("place")
        found["path"] = agent.places[place].path if place in agent.places else place
        return {f"miss.{name}": value for name, value in found.items() if value is not None}


class Fault(NamedTuple):
    name: str
    strike: Callable
    flavours: list
    repeats: bool  # It can strike on every turn without going back to a value that is cached.

    def __str__(self):
        return self.name


FAULTS = {}


def fault(flavours=FLAVOURS, repeats=True):
    def register(strike):
        FAULTS[strike.__name__] = Fault(strike.__name__, strike, flavours, repeats)
        return strike

    return register


def first_difference(before, after):
    return next(i for i, (a, b) in enumerate(itertools.zip_longest(before, after)) if a != b)


def rewrite(agent, message, change, text):
    offset = first_difference(message.text, text)
    message.text = text
    if message is agent.system or message is agent.context:
        layer = "system" if message is agent.system else "context"
        return Finding(f"{layer}_changed", layer, change, message, offset)
    return Finding("history_rewritten", "history", change, message, offset)


def old(agent, role, pick=0):
    """A message that has been sent before: the oldest, unless the test picks another."""
    sent = [m for m in agent.history[1:-2] if m.role == role and (m.call_id or role == "user")]
    return sent[pick % len(sent)]


def _retime(agent, text):
    stamp = f"T07:{agent.turns:02}:{agent.rng.randrange(60):02}Z"
    return re.sub(r"T\d\d:\d\d:\d\dZ", stamp, text, count=1)


def _reidentify(agent, text):
    return re.sub(r"[0-9a-f-]{36}", new_id(agent.rng), text, count=1)


def _reorder(agent, items):
    """An order that this agent has not sent before."""
    seen = vars(agent).setdefault("orders", [])
    seen.append(list(items))
    orders = (agent.rng.sample(list(items), len(items)) for _ in itertools.count())
    return next(order for order in orders if order not in seen)


def _set(agent, path, cause="settings_changed", **fields):
    agent.fields = agent.fields | fields
    return Finding(cause, "settings" if cause == "settings_changed" else None, place=path)


@fault()
def model(agent, pick=0):
    agent.model = f"{agent.flavour.model}-202701{agent.turns:02}"
    return Finding("model_changed", place="model")


@fault()
def tools_shuffled(agent, pick=0):
    before, agent.tools = agent.tools, _reorder(agent, agent.tools)
    first = next(i for i, tool in enumerate(agent.tools) if tool is not before[i])
    return Finding("tools_changed", "tools", "reordered", f"tools[{first}]")


@fault()
def tool_added(agent, pick=0):
    index = (2 + pick) % (len(agent.tools) + 1)
    agent.tools.insert(index, make_tool(agent.rng, f"plugin_{agent.turns}"))
    return Finding("tools_changed", "tools", "added", f"tools[{index}]")


@fault(repeats=False)
def tool_removed(agent, pick=0):
    index = (2 + pick) % len(agent.tools)
    del agent.tools[index]
    return Finding("tools_changed", "tools", "removed", f"tools[{index}]")


@fault()
def tool_edited(agent, pick=0):
    index = (1 + pick) % len(agent.tools)
    before, after = agent.tools[index]["description"], prose(agent.rng, 15)
    agent.tools[index]["description"] = after
    offset = first_difference(before, after)
    return Finding("tools_changed", "tools", "edited", ("description", index), offset)


@fault()
def schema_keys(agent, pick=0):
    index = (3 + pick) % len(agent.tools)
    schema = agent.tools[index]["schema"]
    schema["properties"] = dict(_reorder(agent, schema["properties"].items()))
    return Finding("tools_changed", "tools", "key_order", ("schema", index))


@fault()
def system_time(agent, pick=0):
    return rewrite(agent, agent.system, "timestamp", _retime(agent, agent.system.text))


@fault()
def system_date(agent, pick=0):
    text = re.sub(r"-01-\d\d", f"-01-{agent.turns + 2:02}", agent.system.text, count=1)
    return rewrite(agent, agent.system, "timestamp", text)


@fault()
def system_id(agent, pick=0):
    return rewrite(agent, agent.system, "identifier", _reidentify(agent, agent.system.text))


@fault()
def system_edited(agent, pick=0):
    words = agent.system.text.split(" ")
    words[20 + pick % 400] = f"Never{prose(agent.rng, 2).replace(' ', '')}"
    return rewrite(agent, agent.system, "edited", " ".join(words))


@fault()
def files_shuffled(agent, pick=0):
    title, *lines = agent.context.text.split("\n")
    text = "\n".join([title, *_reorder(agent, lines[:-2]), *lines[-2:]])
    return rewrite(agent, agent.context, "reordered", text)


@fault()
def file_added(agent, pick=0):
    text = agent.context.text.replace("\n\n", f"\n- docs/{agent.rng.choice('abc')}.md\n\n")
    return rewrite(agent, agent.context, "added", text)


@fault()
def file_removed(agent, pick=0):
    text = re.sub(r"- src/.*\n", "", agent.context.text, count=1)
    return rewrite(agent, agent.context, "removed", text)


def _result_fault(name, change, edit, repeats=True):
    def strike(agent, pick=0):
        message = old(agent, "tool", pick)
        return rewrite(agent, message, change, edit(agent, message.text))

    FAULTS[name] = Fault(name, strike, FLAVOURS, repeats)


def _shuffle_keys(agent, text):
    return json.dumps(dict(_reorder(agent, json.loads(text).items())))


def _shuffle_list(agent, text):
    output = json.loads(text)
    return json.dumps(output | {"files": _reorder(agent, output["files"])})


def _indent(agent, text):
    return json.dumps(json.loads(text), indent=agent.turns)


_result_fault("result_time", "timestamp", _retime)
_result_fault("result_id", "identifier", _reidentify)
_result_fault("result_keys", "key_order", _shuffle_keys, repeats=False)
_result_fault("result_list", "reordered", _shuffle_list)
_result_fault("result_spacing", "whitespace", _indent)
_result_fault("result_floats", "number_format", lambda _, text: text.replace(": 1.5", ": 1.50"))
_result_fault("result_cut", "truncated", lambda _, text: text[:300], repeats=False)
_result_fault("result_elided", "truncated", lambda _, t: t[:300] + "... [truncated]", repeats=False)
_result_fault("result_summarised", "edited", lambda a, _: f"Summary: {prose(a.rng, 20)}")


@fault()
def argument_keys(agent, pick=0):
    message = old(agent, "assistant", pick)
    message.arguments = dict(_reorder(agent, message.arguments.items()))
    return Finding("history_rewritten", "history", "key_order", message)


@fault(repeats=False)
def reply_edited(agent, pick=0):
    replies = [m for m in agent.history[:-2] if m.role == "assistant" and not m.call_id]
    message = replies[pick % len(replies)] if replies else old(agent, "tool", pick)
    return rewrite(agent, message, "edited", f"Rather, {prose(agent.rng, 30)}")


@fault(repeats=False)
def opener_extended(agent, pick=0):
    opener = agent.history[0]
    finding = rewrite(agent, opener, "added", f"{opener.text} Also {prose(agent.rng, 5)}")
    return finding._replace(cause="context_changed", layer="context")


@fault()
def window_slides(agent, pick=0):
    del agent.history[1:3]
    return Finding("history_trimmed", "history", "removed")


@fault([CLAUDE], repeats=False)
def image_added(agent, pick=0):
    agent.history.append(Message("user", "Look at this.", before=[IMAGE]))
    return Finding("settings_changed", "settings", "added")


@fault([CLAUDE], repeats=False)
def tool_choice(agent, pick=0):
    return _set(agent, "tool_choice", tool_choice={"type": "any"})


@fault([CLAUDE])
def thinking_budget(agent, pick=0):
    thinking = {"type": "enabled", "budget_tokens": 1024 + agent.turns}
    return _set(agent, "thinking", thinking=thinking)


@fault(repeats=False)
def effort(agent, pick=0):
    if agent.flavour.api == "messages":
        return _set(agent, "output_config.effort", output_config={"effort": "low"})
    if agent.flavour.api == "chat":
        return _set(agent, "reasoning_effort", reasoning_effort="low")
    return _set(agent, "reasoning.effort", reasoning={"effort": "low"})


@fault(repeats=False)
def output_format(agent, pick=0):
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    if agent.flavour.api == "messages":
        return _set(agent, "output_config.format", output_config={"format": schema})
    if agent.flavour.api == "chat":
        return _set(agent, "response_format", response_format={"type": "json_object"})
    return _set(agent, "text.format", text={"format": schema | {"name": "answer"}})


@fault([CLAUDE], repeats=False)
def speed(agent, pick=0):
    return _set(agent, "speed", speed="fast")


@fault([CLAUDE])
def betas(agent, pick=0):
    agent.headers = {"anthropic-beta": f"feature-2027-01-{agent.turns:02}"}
    return _set(agent, None)


@fault(OPENAI, repeats=False)
def parallel_tool_calls(agent, pick=0):
    return _set(agent, "parallel_tool_calls", parallel_tool_calls=False)


@fault(OPENAI)
def cache_key(agent, pick=0):
    return _set(agent, "prompt_cache_key", "scope_changed", prompt_cache_key=new_id(agent.rng))


@fault()
def long_pause(agent, pick=0):
    agent.provider.clock.advance(310 if agent.flavour == CLAUDE else 1900)
    return Finding("ttl_expired")


@fault()
def eviction(agent, pick=0):
    agent.provider.evict()
    return Finding("provider_miss")
