"""Assertions that each turn's prompt extends the one before, up to the volatile tail."""

import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from rich.console import Console

from otel_prefixcache import wire
from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.engine.verdict.replay.values import with_further_values
from otel_prefixcache.logs import requests as rendered
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Api, Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.report import terminal, text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings

_WIDTH = 100
_HOW_TO_BE_SEEN = (
    "Calls must go through a real client, so mock its transport rather than its methods, and read "
    "each stream to its end."
)


class _Found(NamedTuple):
    """A break, and the turn that has it."""

    title: str
    miss: Break
    origin: Origin
    model: str | None = None


def assert_prefix_stable(
    requests: Iterable[Mapping[str, Any] | str | bytes],
    *,
    api: Api | None = None,
    allow: Collection[str] = (),
) -> None:
    """Check one session's requests, in order: bodies, or the keyword arguments of `create`.

    `api` is told from the requests if left out. It is "messages", "chat", "responses", "converse",
    "generate_content" or "interactions".
    `allow` names causes that are intended, such as "compaction".
    """
    __tracebackhide__ = True
    if isinstance(requests, Mapping | str | bytes):
        raise TypeError("pass a list of requests, one for each turn")
    named, lists = [], []
    for i, request in enumerate(requests):  # a generator may change a request after yielding it
        named.append((f"requests[{i}]", rendered.as_sent(request)))
        given = request if isinstance(request, Mapping) else {}
        lists.append(wire.messages_of(given))
    if len(named) < 2:
        raise AssertionError(f"Nothing to compare: got {text.count(len(named), 'request')}.")
    one_list = isinstance(lists[0], list) and all(each is lists[0] for each in lists)
    if one_list and all(request == named[0][1] for _, request in named):
        raise AssertionError(
            "Nothing to compare: every request holds the same list of messages, so all show the "
            "last turn. Store copy.deepcopy(request) when each one is made."
        )
    try:
        prompts = rendered.read_prompts(named, api)
    except BadInput as error:
        raise ValueError(str(error)) from None
    origin = Origin.here(())  # no call was made, so no line made it
    breaks = [
        _Found(f"requests[{i}] does not extend requests[{i - 1}]", miss, origin)
        for i, pair in enumerate(pairwise(prompts), 1)
        for miss in with_further_values(every_break(*pair), *pair)
    ]
    _fail_on(breaks, allow)


class PrefixGuard:
    """Watches the model calls made inside a `with` block. It is the `prefixcache` fixture."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._stop: Callable[[], None] | None = None

    def start(self) -> Self:
        """Begin to watch, where no `with` block will do, as across a notebook's cells."""
        self._stop = self._stop or watch(lambda seen: self._events.append(Event.of(seen)))
        return self

    def stop(self) -> None:
        if self._stop:
            self._stop()
        self._stop = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def show(self) -> None:
        """Print what `otel-prefixcache run` would about the calls so far, by their token counts."""
        if not any(event.exchange for event in self._events):
            print(f"No model calls were seen. {_HOW_TO_BE_SEEN}")
            return
        analysis = Analysis(Settings.load())
        for event in tuple(self._events):
            analysis.take(event)
        # A notebook shows a terminal's colours in its own theme, which rich's HTML would not.
        in_notebook = "ipykernel" in sys.modules
        console = Console(
            width=_WIDTH if in_notebook else None,
            force_terminal=in_notebook or None,
            force_jupyter=False,
            markup=False,
            highlight=False,
            emoji=False,
        )
        terminal.show(summarise(analysis.finish(), analysis.settings), console)

    def _ipython_display_(self) -> None:
        """As the last line of a cell, a guard that has seen calls shows its report."""
        if self._events:
            self.show()

    def assert_stable(self, *, allow: Collection[str] = ()) -> None:
        """Fail if a call changed the prefix that an earlier one sent, or if none could have.

        `allow` names causes that are intended, such as "compaction".
        """
        __tracebackhide__ = True
        engine = Engine()
        sent = [(each.exchange, each) for each in self._events if each.exchange]
        last_sent = {exchange.request: number for number, (exchange, _) in enumerate(sent, 1)}
        # A request that failed and was sent again is one turn, which would only match itself.
        turns = [
            (number, _request_only(exchange), event)
            for number, (exchange, event) in enumerate(sent, 1)
            if not (
                (exchange.error or exchange.reply.error) and last_sent[exchange.request] > number
            )
        ]
        calls = [
            (number, exchange, event, prompt)
            for number, exchange, event in turns
            if (prompt := engine.read(exchange))
        ]
        if len(calls) < 2:
            unread, resent = len(turns) - len(calls), len(sent) - len(turns)
            raise AssertionError(
                f"Nothing to compare: saw {text.count(len(calls), 'model call')}"
                + (f", and {unread:,} whose request could not be read" if unread else "")
                + (f", and {resent:,} that failed and then went again unchanged" if resent else "")
                + f". {_HOW_TO_BE_SEEN}"
            )
        breaks: list[_Found] = []
        latest: dict[str, Prompt] = {}  # by session
        for number, exchange, event, prompt in calls:
            unfinished = tuple(map(_request_only, event.unfinished))
            turn = engine.turn(exchange, prompt, unfinished)
            verdict = turn.verdict
            assert verdict  # the request was read, and the call has no error
            earlier, latest[verdict.session_id] = latest.get(verdict.session_id, prompt), prompt
            if verdict.miss:
                title = f"Call {number} breaks the prefix"
                breaks += [
                    _Found(title, miss, event.origin, turn.model)
                    for miss in with_further_values((verdict.miss, *verdict.also), earlier, prompt)
                ]
        if len(latest) == len(calls) and not breaks:
            # No two calls look like one session, which must not pass for a stable one.
            breaks = [
                _Found(f"Call {number} does not extend call {before}", miss, event.origin)
                for (before, *_, earlier), (number, _, event, later) in pairwise(calls)
                for miss in every_break(earlier, later)
            ]
        _fail_on(breaks, allow)


def _request_only(exchange: Exchange) -> Exchange:
    """A mock's token counts and errors prove nothing, so the engine judges by the prompts alone."""
    reply = replace(exchange.reply, usage=None, first_pass=None, error=None)
    return replace(exchange, reply=reply, error=None)


def _fail_on(breaks: list[_Found], allow: Collection[str]) -> None:
    __tracebackhide__ = True
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if unknown := allowed - CAUSES.keys():
        raise ValueError(f"unknown cause {min(unknown)!r}. The causes are {', '.join(CAUSES)}")
    breaks = [each for each in breaks if each.miss.cause not in allowed]
    if not breaks:
        return
    # One fault shows again on every turn, and in a history at a later index each time.
    distinct: dict[object, _Found] = {}
    in_block: Counter[object] = Counter()  # one block may hold several changing values
    for each in breaks:
        cause, path = each.miss.cause, each.miss.path or ""
        block = each.title, cause, path
        in_block[block] += 1
        distinct.setdefault((cause, re.sub(r"\d+", "", path), in_block[block]), each)
    output, blamer = io.StringIO(), Blamer()
    console = Console(file=output, width=_WIDTH, color_system=None, force_jupyter=False)
    for title, miss, origin, model in distinct.values():
        output.write(f"\n{title}:\n")
        place = Place.of(miss, blamer.blame(miss, origin), origin.framework, model)
        terminal.show_break(console, miss.cause, place)
    turns = text.count(len({each.title for each in breaks}), "turn")
    causes = text.joined(dict.fromkeys(each.miss.cause for each in breaks))
    raise AssertionError(
        f"The prompt's prefix changed in {turns} ({causes}), which defeats the prompt cache.\n"
        + output.getvalue()
    )
