"""Assertions that each turn's prompt extends the one before, up to the volatile tail."""

import io
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from rich.console import Console

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.engine.tracker import Tracker
from otel_prefixcache.engine.verdict.causes import CAUSES, first_break
from otel_prefixcache.logs import requests as rendered
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.turn import Task
from otel_prefixcache.report import text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.terminal import show_break
from otel_prefixcache.telemetry.observers import Observation, Stack

_MAX_SHOWN = 3


class _Break(NamedTuple):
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
        lists.append(given.get("messages", given.get("input")))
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
        _Break(f"requests[{i}] does not extend requests[{i - 1}]", miss, ())
        for i, pair in enumerate(pairwise(prompts), 1)
        if (miss := first_break(*pair))
    ]
    _fail_on(breaks, allow)


class PrefixGuard:
    """Watches the model calls made inside a `with` block. It is the `prefixcache` fixture."""

    def __init__(self) -> None:
        self._seen: list[Observation] = []

    def __enter__(self) -> Self:
        self._stop = watch(self._observe)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _observe(self, seen: Observation | Task) -> None:
        if isinstance(seen, Observation):
            self._seen.append(seen)

    def assert_stable(self, *, allow: Collection[str] = ()) -> None:
        """Fail if a call changed the prefix that an earlier one sent, or if none could have.

        `allow` names causes that are intended, such as "compaction".
        """
        __tracebackhide__ = True
        calls = [(seen, seen.prompt) for seen in self._seen if seen.prompt]
        if len(calls) < 2:
            raise AssertionError(
                f"Nothing to compare: saw {text.count(len(calls), 'model call')}. Calls must go "
                "through the real anthropic or openai client, so mock its transport rather than "
                "its methods, and read each stream to its end."
            )
        # A tracker of its own, given no usage: a mock's token counts prove nothing.
        tracker, breaks, continued = Tracker(), [], False
        for number, (seen, prompt) in enumerate(calls, 1):
            reply = replace(seen.turn.reply, usage=None, first_pass=None)
            verdict = tracker.judge(prompt, reply, name=seen.turn.conversation_id)
            continued |= verdict.turn > 1
            if miss := verdict.miss:
                breaks.append(_Break(f"Call {number} breaks the prefix", miss, seen.stack))
        if not (continued or breaks):
            # No two calls look like one session, which must not pass for a stable one.
            breaks = [
                _Break(f"Call {number} does not extend call {number - 1}", miss, seen.stack)
                for number, ((_, earlier), (seen, later)) in enumerate(pairwise(calls), 2)
                if (miss := first_break(earlier, later))
            ]
        _fail_on(breaks, allow)


def _fail_on(breaks: list[_Break], allow: Collection[str]) -> None:
    __tracebackhide__ = True
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if unknown := allowed - CAUSES.keys():
        raise ValueError(f"unknown cause {min(unknown)!r}. The causes are {', '.join(CAUSES)}")
    breaks = [each for each in breaks if each.miss.cause not in allowed]
    if not breaks:
        return
    first_of_each: dict[str, _Break] = {}
    for each in breaks:
        first_of_each.setdefault(each.miss.cause, each)
    output, blamer = io.StringIO(), Blamer()
    console = Console(file=output, width=100, color_system=None, force_jupyter=False)
    for title, miss, stack in list(first_of_each.values())[:_MAX_SHOWN]:
        output.write(f"\n{title}:\n")
        show_break(console, miss.cause, Place.of(miss, blamer.blame(miss, Origin.here(stack))))
    raise AssertionError(
        f"The prompt's prefix changed in {text.count(len(breaks), 'turn')} "
        f"({text.joined(first_of_each)}), which defeats the prompt cache.\n{output.getvalue()}"
    )
