"""Transcripts of Claude Code and the Claude Agent SDK, which hold each reply but no request.

The engine judges them all the same. It knows conversations whose history it cannot see, because a
server holds it, and each call is given a stand-in request of that kind. All of the earlier call's
input then counts as reusable, and no change in the text is ever found.
"""

from collections import Counter
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.logs.captures.formats import time_of
from otel_prefixcache.logs.collector import engine_for
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Exchange, Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Turn, Verdict
from otel_prefixcache.settings import Settings
from otel_prefixcache.wire import reply_reader

_NOT_A_MODEL: Final = "<synthetic>"  # Claude Code's own notices
_SHOWN_WITHOUT_REQUESTS: Final = ("model_changed", "ttl_expired")
_LONGEST_WAIT: Final = 600  # seconds from the row that prompts a call to its reply's first row
# An image, because its bytes say nothing of how many tokens a call should have added.
_NEW_INPUT: Final = [{"role": "user", "content": [{"type": "input_image", "file_id": "unseen"}]}]
_PROVIDERS: Final = {"msg_bdrk_": "aws.bedrock", "msg_vrtx_": "gcp.vertex_ai"}


class _Row(Struct):
    type: str
    subtype: Any = None
    uuid: str | None = None
    parent: str | None = field(default=None, name="parentUuid")
    session: str | None = field(default=None, name="sessionId")
    session_id: str | None = None  # the SDK's spelling
    is_sidechain: bool | None = field(default=None, name="isSidechain")
    agent: str | None = field(default=None, name="agentId")
    parent_tool_use_id: str | None = None  # the SDK's name for a sub-agent
    is_summary: bool | None = field(default=None, name="isCompactSummary")
    request_id: str | None = field(default=None, name="requestId")
    timestamp: Any = None
    message: Raw = Raw()


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None


class _Call(Struct, eq=False):
    speaker: str  # the session, and the sub-agent if it is one's
    parent: str | None
    time: float | None
    reply: Reply
    compacted: bool


class _Link(Struct):
    """A row's place in the tree of a conversation."""

    parent: str | None
    time: float | None
    call: _Call | None
    opens: bool  # it is a sub-agent's first row


_decode_row: Final = msgspec.json.Decoder(_Row).decode
_decode_message: Final = msgspec.json.Decoder(_Message).decode


class Transcripts:
    """Keeps ids, times and counts, and no text."""

    def __init__(self) -> None:
        self._calls: dict[object, _Call] = {}
        self._links: dict[str, _Link] = {}
        self._compacted: set[str] = set()  # speakers whose next call follows a compaction

    def add(self, text: str) -> bool:
        """Whether the row is part of a model's reply."""
        row = _decode_row(text)
        speaker, time = _speaker(row), time_of(row.timestamp)
        if row.subtype in ("compact_boundary", "microcompact_boundary") or row.is_summary:
            self._compacted.add(speaker)
        call = self._call_of(row, speaker, time) if row.type == "assistant" else None
        if row.uuid:
            opens = bool(row.is_sidechain and row.type == "user" and not (row.parent or row.agent))
            self._links[row.uuid] = _Link(row.parent, time, call, opens)
        return call is not None

    def _call_of(self, row: _Row, speaker: str, time: float | None) -> _Call | None:
        message = _decode_message(row.message) if row.message else _Message()
        if not message.usage or message.model == _NOT_A_MODEL:
            return None
        reader = reply_reader("messages", b"application/json", False, float)
        reader.feed(msgspec.json.encode(message))
        # One reply spans several rows, and a resumed session repeats the rows of the old one.
        identity = (message.id, row.request_id) if message.id else object()
        new = _Call(speaker, row.parent, time, reader.finish(), speaker in self._compacted)
        self._compacted.discard(speaker)
        call = self._calls.setdefault(identity, new)
        if _output(new.reply) >= _output(call.reply):
            call.reply = new.reply
        return call

    def judge(self, settings: Settings, recording: Recording) -> None:
        namesakes: Counter[str] = Counter()
        for conversation in self._conversations():
            speaker = conversation[0].speaker
            namesakes[speaker] += 1
            name = speaker if namesakes[speaker] == 1 else f"{speaker}/{namesakes[speaker]}"
            engine, lifetime = engine_for(settings, recording), None
            for call in conversation:
                # A call that wrote nothing does not say which lifetime its session buys.
                lifetime = call.reply.lifetime or lifetime
                call.reply = replace(call.reply, lifetime=lifetime)
                recording.calls.append(_turn(engine, name, call, self._started(call)))

    def _conversations(self) -> list[list[_Call]]:
        """Runs of calls that each extend the one before. A rewind begins another."""
        calls = list(self._calls.values())
        if all(call.time for call in calls):
            calls.sort(key=lambda call: call.time or 0)
        runs: list[list[_Call]] = []
        ending_in: dict[_Call | None, list[_Call]] = {}
        latest: dict[str, _Call] = {}
        for call in calls:
            run = ending_in.pop(self._before(call, latest.get(call.speaker)), None)
            if run is None:
                runs.append(run := [])
            run.append(call)
            ending_in[call], latest[call.speaker] = run, call
        return runs

    def _before(self, call: _Call, latest: _Call | None) -> _Call | None:
        """The nearest call up the tree, or where the tree breaks off, its speaker's latest."""
        parent, passed = call.parent, set()
        while parent and parent not in passed and (link := self._links.get(parent)):
            if link.opens or (link.call and link.call is not call):
                return link.call
            passed.add(parent)
            parent = link.parent
        return latest

    def _started(self, call: _Call) -> float | None:
        """The row before a reply is written as its request leaves."""
        link = self._links.get(call.parent or "")
        asked = link.time if link and not link.call else None
        return (
            asked if asked and call.time and 0 <= call.time - asked < _LONGEST_WAIT else call.time
        )


def _speaker(row: _Row) -> str:
    session = row.session or row.session_id or "transcript"
    agent = row.parent_tool_use_id or (row.is_sidechain and (row.agent or "sidechain"))
    return f"{session}/{agent}" if agent else session


def _output(reply: Reply) -> int:
    return (reply.usage.output or 0) if reply.usage else -1


def _turn(engine: Engine, name: str, call: _Call, started: float | None) -> Turn:
    provider = _PROVIDERS.get((call.reply.id or "")[:9], "anthropic")
    stand_in = {"model": call.reply.model, "conversation": "unseen", "input": _NEW_INPUT}
    exchange = Exchange(
        api="responses",
        server=Server(provider),
        request=msgspec.json.encode(stand_in),
        reply=call.reply,
        started=started,
        session_name=name,
    )
    turn = engine.turn(exchange)
    return replace(turn, hashes={}, verdict=turn.verdict and _as_shown(turn.verdict, call))


def _as_shown(verdict: Verdict, call: _Call) -> Verdict:
    """Any other cause would be a claim about the request."""
    miss = verdict.miss
    if miss and call.compacted and miss.cause != "model_changed":
        miss = Break("compaction", "history", "removed")
    elif miss and miss.cause not in _SHOWN_WITHOUT_REQUESTS:
        miss = Break("unexplained")
    return replace(verdict, miss=miss, also=())
