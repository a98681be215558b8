"""What is said in each call of a cell, in no API's format. Every worker gets the same calls."""

import base64
import random
from datetime import datetime, timedelta
from functools import cache
from itertools import count
from typing import NamedTuple
from zlib import crc32

from benchmarks.overhead.cells import Cell

_VOCABULARY = (
    "the cache of a worker is read before each request and written after it so that "
    'config.load("path") returns self.value if key in table else None \n \n\t error: line 42 '
    "while tests pass for module import def class — naïve {x: [1, 2]} src/app/main.py"
)
_CORPUS_SIZE = 500_000
_TOOL_SIZE = 1_000
_CHARS_PER_TOKEN = 4
# Added to every prompt's count, to lift even the smallest over the models' caching minimum.
_PREAMBLE_TOKENS = 1_024


class Exchange(NamedTuple):
    reply: str
    call_id: str | None  # if the reply calls a tool, the answer is that tool's result
    arguments: dict
    answer: str


class Usage(NamedTuple):
    input: int
    read: int
    output: int

    @property
    def written(self):
        return self.input - self.read


class Turn(NamedTuple):
    cell: Cell
    conversation: int
    number: int  # from 1
    timed: bool

    @property
    def id(self):
        return f"{self.conversation:012d}{self.number:012d}"

    @property
    def in_session(self):
        """Its number, counting the turns that its conversation had when it was first seen."""
        return len(self._replace(number=1)._sent) + self.number

    @property
    def system(self):
        text = _text(0, self.cell.shape.system)
        if self.cell.fault != "timestamp":
            return text
        now = datetime(2026, 3, 1) + timedelta(seconds=self.conversation % 9973 * 997 + self.number)
        return f"{text[:200]}\nThe time is {now.isoformat()}.\n{text[200:]}"

    @property
    def tools(self):
        tools = [_tool(index) for index in range(self.cell.shape.tools)]
        if self.cell.fault == "shuffle":
            random.Random(self.id).shuffle(tools)
        return tools

    @property
    def opener(self):
        # Not from the corpus, where it could repeat another conversation's opener or reply.
        return f"Task {self.conversation}: {_prose(self.conversation, self.cell.shape.opener)}"

    @property
    def image(self):
        return _image(self.cell.shape.image)

    @property
    def history(self):
        history = [self._exchange(index) for index in self._sent]
        if self.cell.fault == "edit":  # one more old answer is cut short on each turn
            for index, old in enumerate(history[: self.number]):
                history[index] = old._replace(answer=f"{old.answer[:200]}... [truncated]")
        return history

    @property
    def generated(self):
        """What the model says now, and the next turn sends back."""
        return self._exchange(self._sent.stop)

    @property
    def usage(self):
        shape = self.cell.shape
        head = _PREAMBLE_TOKENS + (shape.tools * _TOOL_SIZE + shape.system) // _CHARS_PER_TOKEN
        step = (shape.reply + shape.answer) // _CHARS_PER_TOKEN
        opener = shape.opener // _CHARS_PER_TOKEN + (1_600 if shape.image else 0)
        total = head + opener + step * len(self._sent)
        if self.cell.fault in ("timestamp", "shuffle"):
            read = 0
        elif self.cell.fault or self.number == 1:
            read = head
        else:
            read = total - step
        return Usage(total, read, shape.reply // _CHARS_PER_TOKEN)

    @property
    def _sent(self):
        shape, added = self.cell.shape, self.number - 1
        if self.cell.fault == "window":
            return range(added, added + shape.exchanges + (shape.turns + 1) // 2)
        return range(shape.exchanges + added)

    def _exchange(self, index):
        shape, seed = self.cell.shape, self.conversation * 10_007 + index
        return Exchange(
            f"{seed} {_text(2 * seed, shape.reply)}"[: shape.reply],
            f"call_{seed:024d}" if shape.calls_tools else None,
            {"path": f"src/app/module_{seed}.py", "limit": 200},
            f"{seed} {_text(2 * seed + 1, shape.answer)}"[: shape.answer],
        )


def turns_of(cell, calls):
    """Turns without end, taken by the live sessions in rotation.

    A real conversation reaches its size by growing, so the turn on which one is first seen, whole,
    is not timed, unless it is the only one. Of many sessions, those that will be timed run a turn
    ahead of the others: by then each has been followed once, and all the others have had a call
    since.
    """
    ahead = min(calls, cell.sessions) if cell.sessions > 1 else 0
    # Cells must not share ids: some instrumentors remember a reply by its id.
    for first in count(crc32(repr(cell).encode()), cell.sessions):
        for session in range(ahead):
            yield Turn(cell, first + session, 1, timed=False)
        for lap in range(cell.shape.turns + 1):
            for session in range(cell.sessions):
                timed = lap > 0 or not cell.shape.turns
                yield Turn(cell, first + session, lap + 1 + (session < ahead), timed)


def _prose(seed, size):
    return " ".join(random.Random(seed).choices(_VOCABULARY.split(" "), k=size // 3))[:size]


@cache
def _corpus():
    return _prose(0, _CORPUS_SIZE * 3 // 2)


def _text(seed, size):
    start = seed * 7_919 % _CORPUS_SIZE
    return _corpus()[start : start + size]


@cache
def _image(size):
    return base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()


@cache
def _tool(index):
    """Its name, description and schema."""
    kinds = {"path": "string", "limit": "integer", "pattern": "string", "recursive": "boolean"}
    properties = {
        name: {"type": kind, "description": _text(index * 5 + offset, 70)}
        for offset, (name, kind) in enumerate(kinds.items())
    }
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return f"tool_{index}", _text(index + 500, 380), schema
