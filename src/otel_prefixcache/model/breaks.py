"""Why and where a prefix was not reused."""

from typing import Literal

from msgspec import Struct

Layer = Literal["tools", "system", "context", "history", "tail", "settings"]
Change = Literal[
    "timestamp",
    "identifier",
    "reordered",
    "key_order",
    "whitespace",
    "number_format",
    "added",
    "removed",
    "truncated",
    "edited",
]


class Excerpt(Struct, frozen=True, gc=False):
    """Prompt text around a difference. `before` and `after` share their first `at` characters."""

    before: str
    after: str
    at: int


class Break(Struct, frozen=True, gc=False):
    cause: str  # a key of engine.verdict.causes.CAUSES
    layer: Layer | None = None
    change: Change | None = None
    path: str | None = None
    offset: int | None = None
    excerpt: Excerpt | None = None  # prompt text: exported only under CAPTURE_EXCERPT
    at: int = 0  # the first block of the earlier prompt that it loses
