"""Assertions that each turn's prompt extends the one before, up to the volatile tail."""

import io
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from rich.console import Console

from otel_prefixcache import wire
from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.logs import requests as rendered
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Api, Exchange
from otel_prefixcache.model.turn import Task
from otel_prefixcache.report import text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.terminal import show_break
from otel_prefixcache.telemetry.observers import Observation, Stack


class _Seen(NamedTuple):
    exchange: Exchange
    unfinished: tuple[Exchange, ...]
    stack: Stack


class _Found(NamedTuple):
    """A break, and the turn that has it."""

    title: str
    miss: Break
    stack: Stack


def assert_prefix_stable(
    requests: Iterable[Mapping[str, Any] | str | bytes],
    *,
    api: Api | None = None,
    allow: Collection[str] = (),
) -> None:
    """Check one session's requests, in order: bodies, or the keyword arguments of `create`.

    `api` is "messages", "chat" or "responses", and is told from the requests if left out.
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
    breaks = [
        _Found(f"requests[{i}] does not extend requests[{i - 1}]", miss, ())
        for i, pair in enumerate(pairwise(prompts), 1)
        for miss in every_break(*pair)
    ]
    _fail_on(breaks, allow)


class PrefixGuard:
    """Watches the model calls made inside a `with` block. It is the `prefixcache` fixture."""

    def __init__(self) -> None:
        self._calls: list[_Seen] = []

    def __enter__(self) -> Self:
        self._stop = watch(self._observe)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _observe(self, seen: Observation | Task) -> None:
        if isinstance(seen, Observation):
            unfinished = tuple(map(_request_only, seen.unfinished))
            self._calls.append(_Seen(_request_only(seen.exchange), unfinished, seen.stack))

    def assert_stable(self, *, allow: Collection[str] = ()) -> None:
        """Fail if a call changed the prefix that an earlier one sent, or if none could have.

        `allow` names causes that are intended, such as "compaction".
        """
        __tracebackhide__ = True
        engine = Engine()
        calls = [
            (number, seen, prompt)
            for number, seen in enumerate(self._calls, 1)
            if (prompt := engine.read(seen.exchange))
        ]
        if len(calls) < 2:
            unread = len(self._calls) - len(calls)
            raise AssertionError(
                f"Nothing to compare: saw {text.count(len(calls), 'model call')}"
                + (f", and {unread:,} whose request could not be read" if unread else "")
                + ". Calls must go through the real anthropic or openai client, so mock its "
                "transport rather than its methods, and read each stream to its end."
            )
        breaks: list[_Found] = []
        sessions = set()
        for number, seen, prompt in calls:
            verdict = engine.turn(seen.exchange, prompt, seen.unfinished).verdict
            assert verdict  # the request was read, and the call has no error
            sessions.add(verdict.session_id)
            if verdict.miss:
                title = f"Call {number} breaks the prefix"
                breaks += [
                    _Found(title, miss, seen.stack) for miss in (verdict.miss, *verdict.also)
                ]
        if len(sessions) == len(calls) and not breaks:
            # No two calls look like one session, which must not pass for a stable one.
            breaks = [
                _Found(f"Call {number} does not extend call {before}", miss, seen.stack)
                for (before, _, earlier), (number, seen, later) in pairwise(calls)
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
    for each in breaks:
        distinct.setdefault((each.miss.cause, re.sub(r"\d+", "", each.miss.path or "")), each)
    output, blamer = io.StringIO(), Blamer()
    console = Console(file=output, width=100, color_system=None, force_jupyter=False)
    for title, miss, stack in distinct.values():
        output.write(f"\n{title}:\n")
        show_break(console, miss.cause, Place.of(miss, blamer.blame(miss, Origin.here(stack))))
    turns = text.count(len({each.title for each in breaks}), "turn")
    causes = text.joined(dict.fromkeys(each.miss.cause for each in breaks))
    raise AssertionError(
        f"The prompt's prefix changed in {turns} ({causes}), which defeats the prompt cache.\n"
        + output.getvalue()
    )
