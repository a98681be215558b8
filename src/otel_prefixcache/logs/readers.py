"""Reads saved turns: OTLP JSON, a plain per-turn log, or either provider's batch results."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
from msgspec import Meta, Struct

from otel_prefixcache import wire
from otel_prefixcache.logs import otlp
from otel_prefixcache.logs.files import BadInput, NotJson, each_value, open_text
from otel_prefixcache.logs.recording import Point, Recording
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.wire import batches

FORMATS = (
    "OTLP JSON, Anthropic or OpenAI batch results, or a log with the keys "
    "session, turn, input_total, cached and ttft_s"
)
_NO_SERVER = Server("unknown")  # batch results do not say who served them


class _LogLine(Struct, gc=False):
    session: str | int | float
    turn: otlp.Count
    input_total: otlp.Count | None
    cached: otlp.Count | None
    ttft_s: Annotated[float, Meta(ge=0, le=1e9)] | None = None


_decode_log_line = msgspec.json.Decoder(_LogLine, strict=False).decode
_decode_without_nan = json.JSONDecoder(parse_constant=lambda _: None).decode
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def read(paths: Iterable[Path], watch: Callable[[BinaryIO], object] | None = None) -> Recording:
    """Join several files into one recording. `watch` is given each file as it is opened."""
    reader = _Reader()
    for path in {path.resolve(): path for path in paths}.values():
        reader.read(path, watch)
    return reader.recording


def _is_request(text: str) -> bool:
    try:
        wire.guess_api(msgspec.json.decode(text, type=dict))
    except ValueError:
        return False
    return True


class _Reader:
    def __init__(self) -> None:
        self.recording = Recording()
        self._seen: set[object] = set()  # exporters resend, and programs reread batch results
        self._found = 0
        self._overfull = 0

    def read(self, path: Path, watch: Callable[[BinaryIO], object] | None) -> None:
        self._found = self._overfull = 0
        warn = self.recording.warnings.append
        try:
            with open_text(path, watch) as file:
                damage = each_value(path, file, self._take)
        except NotJson as error:
            raise error if self._found else BadInput(f"{error}. Expected {FORMATS}") from None
        if not self._found:
            raise BadInput(f"{path}: holds no model calls that otel-prefixcache recorded")
        if torn := damage.torn_lines:
            self.recording.torn_lines += torn
            more = f", as are {torn - 1:,} more" if torn > 1 else ""
            warn(f"{path}, line {damage.first_torn_line}: skipped, because it is cut short{more}")
        if damage.ends_early:
            self.recording.torn_lines += 1
            warn(f"{path}: the gzip data is cut short, so its last lines are missing")
        if self._overfull:
            warn(
                f"{path}: `cached` exceeds `input_total` in {self._overfull:,} of its turns. "
                "`input_total` must count the whole prompt, cached tokens included"
            )

    def _take(self, text: str) -> None:
        try:
            self._take_strict_json(text)
        except msgspec.DecodeError:
            if "NaN" not in text and "Infinity" not in text:
                raise
            # Python's json.dumps writes these for a number that was not measured.
            self._take_strict_json(json.dumps(_decode_without_nan(text)))

    def _take_strict_json(self, text: str) -> None:
        # Logs are the largest input, so they are tried before any look at the keys.
        try:
            line = _decode_log_line(text)
        except msgspec.ValidationError as error:
            self._take_other(text, error)
            return
        total, cached = line.input_total, line.cached
        if total is not None and cached is not None and cached > total:
            self._overfull += 1
            cached = total
        self._found += 1
        # The usual logger writes 0 when no token was streamed.
        point = Point(line.turn, total, cached, line.ttft_s or None)
        logged, name = self.recording.logged, str(line.session)
        if points := logged.get(name):
            points.append(point)
        else:
            logged[name] = [point]

    def _take_other(self, text: str, as_log: Exception) -> None:
        keys = _decode_keys(text).keys() if text.startswith("{") else set[str]()
        if "resourceSpans" in keys:
            for identity, record in otlp.read(text):
                self._add(identity, record)
        elif "custom_id" in keys:
            self._take_batch_result(text)
        elif keys & {"input_total", "cached", "ttft_s"}:
            raise as_log
        elif not keys & {"resourceMetrics", "resourceLogs"}:
            hint = ". To compare requests, use `diff`" if _is_request(text) else ""
            raise ValueError(f"unknown format. Expected {FORMATS}{hint}")

    def _take_batch_result(self, text: str) -> None:
        if result := batches.read_result(text.encode()):
            _, reply = result
        else:
            reply = Reply(error="no_reply")
        turn = Turn(
            server=_NO_SERVER, model=reply.model, batch=True, reply=reply, error=reply.error
        )
        self._add(None, turn)

    def _add(self, identity: object, record: Turn | Task | otlp.Gaps) -> None:
        self._found += 1
        if isinstance(record, Turn) and record.batch and record.calls == 1:
            identity = record.reply.id or identity
        if identity in self._seen:
            return
        if identity:
            self._seen.add(identity)
        if isinstance(record, Turn):
            self.recording.calls.append(record)
        elif isinstance(record, Task):
            self.recording.tasks.append(record)
        else:
            self.recording.lost_calls += record.lost_calls
            self.recording.unseen += record.unseen
