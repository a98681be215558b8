"""Chat calls with given counts, straight to an engine. Quick enough to probe each limit."""

import json

import pytest

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.model.exchange import Exchange, Server
from otel_prefixcache.model.reply import Reply, Usage
from tests.support.callers import words


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_round(*ids, text="Found."):
    calls = [
        {"id": id, "type": "function", "function": {"name": f"f{n}"}} for n, id in enumerate(ids)
    ]
    answers = [{"role": "tool", "tool_call_id": id, "content": text} for id in ids]
    return [{"role": "assistant", "tool_calls": calls}, *answers]


def marked(text):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


def rounds(count, topic="", tokens=30, start=0):
    """So many replies, each followed by a question."""
    return [
        role(words((topic, number, role.__name__), tokens))
        for number in range(start, start + count)
        for role in (assistant, user)
    ]


RULES = system(words("rules", 1500))
OPENING = [RULES, user(words("task", 30))]


def exchange(messages, usage=None, says="", call_id=None, at=0.0, name=None, api="chat", **fields):
    """`usage` is the input, read and written tokens, or as many of them as are known."""
    return Exchange(
        api=api,
        server=Server("test"),
        request=json.dumps({"model": "gpt-4.1", "messages": messages} | fields).encode(),
        reply=Reply(usage=usage and Usage(*usage), lead=says, call_id=call_id),
        started=at,
        session_name=name,
    )


class Calls(list):
    """The verdicts so far."""

    def __init__(self, **fields):
        self.engine, self.fields = Engine(), fields

    def send(self, messages, usage=None, unfinished=(), **fields):
        call = exchange(messages, usage, **self.fields | fields)
        self.turn = self.engine.turn(call, None, unfinished)
        self.append(self.turn.verdict)
        return self[-1]

    @property
    def joined(self):
        """Whether the last call is in the first one's session."""
        return self[-1].session_id == self[0].session_id

    @property
    def causes(self):
        last = self[-1]
        return [each.cause for each in (last.miss, *last.also) if each]


def prompts(*requests, **fields):
    return [Engine().read(exchange(messages, **fields)) for messages in requests]


def variants(build, count=3, **fields):
    """First calls that read nothing, each with its own variable part."""
    calls = Calls(**fields)
    for number in range(count):
        messages = build(words(("variable", number), 4))
        calls.send(messages, (sum(len(each["content"]) for each in messages) // 4, 0))
    return calls


def limit(within, past):
    return pytest.mark.parametrize(("size", "within"), [(within, True), (past, False)])
