"""What the replay keeps of a call. It holds unkeyed hashes, so it stays in memory."""

from typing import NamedTuple

from msgspec import Struct

from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.prompt import Effect, Traits
from otel_prefixcache.model.reply import Usage

# Names a way in which an agent's prompts change, such as ("tools", "order"). A fix holds that
# still on every turn, also on those where the change cost too little to be called a miss.
Sign = tuple[str, object]
TOOL_ORDER: Sign = ("tools", "order")
TOOL_LIST: Sign = ("tools", "list")
TRIM: Sign = ("history", "trim")
MODEL = "model"

Frame = dict[str, tuple[Effect, object]]  # the model and the settings, by path


class Edit(NamedTuple):
    """`dropped` blocks give way to `rows`. `at` counts from the first block after the tools."""

    at: int
    dropped: int
    rows: bytes
    sign: Sign | None  # None for what no fix would hold, such as the newest messages


class Call(Struct, kw_only=True, eq=False):
    index: int  # among the run's calls
    parent: "Call | None"  # the session's earlier turn, or the agent's latest first turn
    continues: bool  # the parent is its earlier turn
    goes_on: bool = False  # a later turn follows it
    traits: Traits
    model: str | None
    rules: Rules
    usage: Usage | None  # of one pass over the prompt
    started: float | None
    answered: float | None

    frame: Frame
    tools: bytes
    edits: list[Edit]  # to the parent's other rows, last first
    size: int
    replies: int
    at_markers: bool  # cache entries end only at breakpoints
    implicit: bool  # the provider adds a breakpoint at the very end
    lifetime: float | None  # that the request asks for as a whole
    marks: list[tuple[int, int]]  # how many blocks each breakpoint covers, and its kind
    volatile: int = 0  # how many blocks at its end the next turn drops

    breaks: tuple[Break, ...] = ()  # those of the verdict, its miss first
    values: tuple[Break, ...] = ()  # further changes within the blocks that those name
    hidden: tuple[Break, ...] = ()  # further faults of markers and timing
    signs: tuple[tuple[Sign, Break, bool], ...] = ()  # True if the break names that very change
    edited: dict[int, list[Break]] = {}  # by a block's digest, the changes within it
    reusable: int | None = None  # the tokens that the verdict expected it to read

    @property
    def is_one_shot(self) -> bool:
        return not (self.continues or self.goes_on)

    @property
    def every_break(self) -> tuple[Break, ...]:
        """A session's first turn is not at fault for a marker that its second turn reads."""
        hidden = self.hidden if self.continues or not self.goes_on else ()
        return self.breaks + self.values + hidden
