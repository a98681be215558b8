"""The rows of the table."""

from typing import NamedTuple

APIS = {  # by the library that speaks them
    "sdks": ("messages", "chat", "responses"),
    "litellm": ("litellm",),
    "boto3": ("converse",),
    "genai": ("gemini",),
}


class Shape(NamedTuple):
    """A conversation. Sizes are in characters, and an exchange is a reply and its answer."""

    tools: int
    system: int
    exchanges: int  # that a conversation has when it is first seen
    turns: int  # timed before another conversation takes its place; with none, its first is
    reply: int
    answer: int
    calls_tools: bool = True
    image: int = 0
    opener: int = 120


SHAPES = {
    "2KB": Shape(0, 700, 0, 4, reply=200, answer=60, calls_tools=False),
    "30KB": Shape(4, 14_000, 2, 5, reply=200, answer=2_000),
    "400KB": Shape(20, 12_000, 36, 7, reply=900, answer=7_400),
    "4MB": Shape(20, 12_000, 190, 20, reply=900, answer=17_900),
    "tiny": Shape(0, 2_000, 990, 20, reply=16, answer=16, calls_tools=False),
    "image": Shape(20, 12_000, 2, 10, reply=900, answer=2_000, image=3_000_000),
    "oneshot": Shape(0, 12_000, 0, 0, reply=200, answer=0, calls_tools=False, opener=100_000),
}
CAUSES = {
    "timestamp": "system_changed",
    "shuffle": "tools_changed",
    "edit": "history_rewritten",
    "window": "history_trimmed",
}


class Cell(NamedTuple):
    api: str
    size: str
    calls: int  # timed pairs; fewer where a call is slow
    streamed: bool = False
    asynchronous: bool = False
    fault: str | None = None  # what makes every turn miss
    sessions: int = 1

    @property
    def library(self):
        return next(library for library, apis in APIS.items() if self.api in apis)

    @property
    def shape(self):
        return SHAPES[self.size]

    @property
    def name(self):
        parts = (
            self.api,
            self.size,
            self.streamed and "stream",
            self.asynchronous and "async",
            self.fault,
            self.sessions > 1 and f"{self.sessions}sessions",
        )
        return "-".join(filter(None, parts))

    @property
    def is_headline(self):
        """Whether a target compares us with the fastest peer here."""
        return self.name in (f"{self.api}-400KB", f"{self.api}-400KB-stream")

    @property
    def plain_name(self):
        """The same cell with one healthy session."""
        return self._replace(fault=None, sessions=1).name


def _cells_of(library, api):
    if library != "sdks":
        return Cell(api, "400KB", 60), Cell(api, "400KB", 16, streamed=True)
    return (
        Cell(api, "2KB", 120, asynchronous=True),
        Cell(api, "2KB", 120, fault="timestamp"),
        Cell(api, "2KB", 120),
        Cell(api, "2KB", 120, sessions=1000),
        Cell(api, "2KB", 20, streamed=True),
        Cell(api, "400KB", 50, asynchronous=True),
        Cell(api, "400KB", 40, fault="edit"),
        Cell(api, "400KB", 40, fault="window"),
        Cell(api, "400KB", 40, fault="timestamp"),
        Cell(api, "400KB", 70),
        Cell(api, "400KB", 40, fault="shuffle"),
        Cell(api, "400KB", 50, sessions=1000),
        Cell(api, "400KB", 60, streamed=True),
        Cell(api, "400KB", 60, streamed=True, asynchronous=True),
        Cell(api, "4MB", 60),
        Cell(api, "4MB", 30, fault="timestamp"),
        Cell(api, "tiny", 20),
        Cell(api, "image", 30),
        Cell(api, "oneshot", 40),
    )


CELLS = {
    cell.name: cell
    for library, apis in APIS.items()
    for api in apis
    for cell in _cells_of(library, api)
}
