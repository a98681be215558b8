"""Ends each call exactly once, from wherever it turns out to end."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Final
from weakref import WeakValueDictionary, ref

from msgspec.structs import replace
from opentelemetry import context

from otel_prefixcache.capture.finalizers import run_from_finalizer
from otel_prefixcache.capture.likeness import repeats_ending
from otel_prefixcache.capture.live_call import LiveCall
from otel_prefixcache.capture.peers import is_suppressed, unsuppressed
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.streams import BodyReader, StreamReader, UsageChunkFilter

_MOST_COMPARED: Final = 64
_open: Final[dict["Listener", None]] = {}
# Collected, and waiting for the thread that ends them. Their next turn may come first.
_dropped: Final["WeakValueDictionary[int, Listener]"] = WeakValueDictionary()


class Listener:
    """Takes a reply's bytes, and finishes once. `feed`, `flush` and `end` raise only in tests."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.reader: StreamReader | BodyReader | None = None
        self.hidden_usage: UsageChunkFilter | None = None
        self._unread: list[bytes] = []
        self._room = 0
        self._last_event = b""
        self._source: ref[object] | None = None
        self.last_read = recorder.events  # the number of the newest call when bytes last came
        _open[self] = None

    @property
    def ended(self) -> bool:
        return self not in _open

    def end_with(self, source: object) -> None:
        """End if `source` is collected first. Once ended, nothing of ours runs when it is."""
        self._source = ref(source, self.dropped)

    def dropped(self, _source: object = None) -> None:
        self.end(dropped=True)

    def feed(self, chunk: bytes) -> bytes:
        """Returns the bytes to pass on. Most chunks cost one byte search here, and no more."""
        self.last_read = self.recorder.events
        self._room -= len(chunk)
        if self._room > 0 and not chunk.partition(self._last_event)[1]:  # faster than find
            self._unread.append(chunk)
            return chunk
        try:
            reader = self.reader
            if reader is not None:
                self._unread.append(chunk)
                self._catch_up(reader)
                if reader.complete:
                    self.end()
                elif self.hidden_usage is None:
                    self._room, self._last_event = reader.patience, reader.last_event
            if self.hidden_usage is not None:
                return self.hidden_usage.filter(chunk)
        except Exception as error:
            self.reader = None
            self.recorder.errors.internal("reply", error)
        return chunk

    def read_reply(self) -> Reply:
        if self.reader is None:
            return Reply()
        if self._unread:
            self._catch_up(self.reader)
        return self.reader.finish()

    def _catch_up(self, reader: StreamReader | BodyReader) -> None:
        unread, self._unread, self._room = self._unread, [], 0
        reader.feed(b"".join(unread))

    def flush(self) -> bytes:
        """Returns the bytes that `feed` held back."""
        try:
            return self.hidden_usage.flush() if self.hidden_usage else b""
        except Exception as error:
            self.recorder.errors.internal("reply", error)
            return b""

    def end(self, error: BaseException | None = None, *, dropped: bool = False) -> None:
        if _open.pop(self, True):
            return
        self._source = None
        try:
            # A generator or coroutine that is dropped is closed with GeneratorExit.
            if dropped or isinstance(sys.exception(), GeneratorExit):
                _dropped[id(self)] = self
                run_from_finalizer(partial(self._finish_safely, error))
            elif is_suppressed(context.get_current()):  # Logfire would drop the span
                with unsuppressed():
                    self._finish_safely(error)
            else:
                self._finish_safely(error)
        except Exception as fault:
            self.recorder.errors.internal("export", fault)

    def finish(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _finish_safely(self, error: BaseException | None) -> None:
        try:
            self.finish(error)
        except Exception as fault:  # the application's own span processors run in there too
            self.recorder.errors.internal("export", fault)
        finally:
            self.reader = None


class OpenCall(Listener):
    """A call whose reply has not ended."""

    no_usage = (
        "A chat stream carried no usage, so its cache reads are unknown. Pass "
        'stream_options={"include_usage": True}, or set OTEL_PREFIXCACHE_REQUEST_USAGE=true.'
    )

    def __init__(self, recorder: Recorder, call: LiveCall) -> None:
        super().__init__(recorder)
        self.call = call
        self.tapped = False

    def finish(self, error: BaseException | None) -> None:
        recorder, call, reader = self.recorder, self.call, self.reader
        if error is not None:
            call.error = type(error).__qualname__
        try:
            if reader:
                call.reply, call.first_token = self.read_reply(), reader.first_token
                if reader.unreadable and not call.error:
                    recorder.errors.unreadable("reply")
                if DIALECTS[call.api].usage_request and reader.complete and not call.reply.usage:
                    recorder.errors.say_once("usage", self.no_usage)
        except Exception as fault:
            recorder.errors.internal("reply", fault)
        finally:
            recorder.finish(call, _StreamsLeftOpen(call))

    def may_precede(self, later: LiveCall) -> bool:
        """Whether this is a stream that its reader may have left, to go on with `later`."""
        return (
            self.last_read < later.number
            and self.call.session_name == later.session_name
            and getattr(self.reader, "first_token", None) is not None
        )

    def so_far(self) -> Exchange | None:
        """It changes nothing, since the stream's own thread may still be reading."""
        reader, exchange = self.reader, self.call.exchange(ended=None)
        if not isinstance(reader, StreamReader) or reader.first_token is None:
            return None
        first_token = self.call.epoch + reader.first_token
        return replace(
            exchange, reply=reader.so_far(b"".join(self._unread)), first_token=first_token
        )


class _StreamsLeftOpen:
    """The open streams that a call may follow, likeliest first. Found only if asked for."""

    def __init__(self, call: LiveCall) -> None:
        self._call, self._body = call, call.body

    def __iter__(self) -> Iterator[Exchange]:
        call = self._call
        unjudged = [*_open.copy(), *(each() for each in _dropped.valuerefs())]
        found = [o for o in unjudged if isinstance(o, OpenCall) and o.may_precede(call)]
        found.sort(key=lambda o: (o.call.caller == call.caller, o.call.number), reverse=True)
        # One thread or task may serve many sessions in turn.
        found, body = found[:_MOST_COMPARED], self._body or b""
        found.sort(key=lambda o: not repeats_ending(body, o.call.body or b""))
        return filter(None, map(OpenCall.so_far, found))


def end_all() -> None:
    for listener in _open.copy():
        listener.end()


def forget_parent_calls() -> None:
    """In a forked child: the parent will end its own calls."""
    _open.clear()
    _dropped.clear()
