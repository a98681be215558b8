"""Ends each call exactly once, from wherever it turns out to end."""

import atexit
from functools import partial
from typing import Final

from opentelemetry import context

from otel_prefixcache.capture import interruptions
from otel_prefixcache.capture.peers import is_suppressed, unsuppressed
from otel_prefixcache.capture.recorder import LiveCall, Recorder
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.wire.streams import BodyReader, StreamReader, UsageChunkFilter

_open: Final[dict["Listener", None]] = {}
_watching_exit = False


class Listener:
    """Takes a reply's bytes, and finishes once. Its methods never raise outside tests."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.reader: StreamReader | BodyReader | None = None
        self.hidden_usage: UsageChunkFilter | None = None
        self._unread: list[bytes] = []
        self._room = 0
        self._last_event = b""
        if not _watching_exit:
            _watch_exit(recorder)
        _open[self] = None

    @property
    def ended(self) -> bool:
        return self not in _open

    def feed(self, chunk: bytes) -> bytes:
        """Returns the bytes to pass on. Most chunks cost one byte search here, and no more."""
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
        return self.hidden_usage.flush() if self.hidden_usage else b""

    def end(self, error: BaseException | None = None) -> None:
        if _open.pop(self, True):
            return
        if interruptions.collecting:
            interruptions.run_during_collection(partial(self._finish_safely, error))
        elif is_suppressed(context.get_current()):  # Logfire would drop the span
            with unsuppressed():
                self._finish_safely(error)
        else:
            self._finish_safely(error)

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
                if call.api == "chat" and reader.complete and not call.reply.usage:
                    recorder.errors.say_once("usage", _NO_USAGE)
        except Exception as fault:
            recorder.errors.internal("reply", fault)
        finally:
            recorder.finish(call)


_NO_USAGE: Final = (
    "A chat stream carried no usage, so its cache reads are unknown. Pass "
    'stream_options={"include_usage": True}, or set OTEL_PREFIXCACHE_REQUEST_USAGE=true.'
)


def end_all(recorder: Recorder) -> None:
    for listener in list(_open):
        listener.end()
    recorder.errors.guarded("export", recorder.end_waiting_calls)


def _watch_exit(recorder: Recorder) -> None:
    """Done at the first call, by when the providers exist: exit handlers run last to first."""
    global _watching_exit
    _watching_exit = True
    recorder.errors.guarded("hooks", recorder.check_providers)
    atexit.unregister(end_all)
    atexit.register(end_all, recorder)
    interruptions.run_when_child_ends(partial(_flush, recorder))


def _flush(recorder: Recorder) -> None:
    end_all(recorder)
    for provider in recorder.providers():
        if hasattr(provider, "force_flush"):
            provider.force_flush(interruptions.FLUSH_SECONDS * 1000)


def start_watching() -> None:
    global _watching_exit
    _watching_exit = False
    interruptions.watch_collector()


def forget_parent_calls() -> None:
    """In a forked child: the parent will end its own calls."""
    _open.clear()
    start_watching()
