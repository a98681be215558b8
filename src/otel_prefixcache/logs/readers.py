"""Tells what each file holds, and joins them all into one recording."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TextIO

import msgspec
from msgspec import Meta, Struct

from otel_prefixcache import wire
from otel_prefixcache.logs import documents, files, otlp
from otel_prefixcache.logs.captures import formats
from otel_prefixcache.logs.captures.timeline import Timeline
from otel_prefixcache.logs.captures.transcripts import Transcripts
from otel_prefixcache.logs.files import BadInput, Damage, NotJson
from otel_prefixcache.logs.http_calls import HttpCall
from otel_prefixcache.logs.recording import Point, Recording
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Task, Turn
from otel_prefixcache.settings import Settings
from otel_prefixcache.wire import batches

FORMATS = (
    "OTLP JSON, Anthropic or OpenAI batch results, or a log with the keys "
    "session, turn, input_total, cached and ttft_s; or a capture: HAR, a VCR cassette, "
    "claude-trace, claude-tap or a Claude Code transcript"
)
_OPENS_CASSETTE = re.compile(r"^\ufeff?(?:http_)?interactions:", re.MULTILINE)
_NOT_SEARCHED = (".git", "node_modules", "site-packages", "__pycache__")
_MOST_NAMED = 3  # of the files passed over
_TRANSCRIPT_KEYS = {"sessionId", "session_id", "uuid", "leafUuid", "message"}
# Python writes NaN for what was not measured, and JavaScript half of an emoji that it has cut.
_NOT_STRICT = re.compile(r"NaN|Infinity|\\u[dD][89a-fA-F]")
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


Watch = Callable[[BinaryIO], object]


def read(
    paths: Iterable[Path], watch: Watch | None = None, settings: Settings | None = None
) -> Recording:
    """Join files and folders into one recording. `watch` is given each file as it is opened."""
    reader, given = _Reader(watch), list(paths)
    found = {file.resolve(): (file, True) for path in given for file in _files_under(path)}
    named = {path.resolve(): (path, False) for path in given if not path.is_dir()}
    every = (found | named).values()
    passed_over = [file for file, in_folder in every if not reader.read(file, in_folder)]
    if len(passed_over) == len(every):
        hint = "" if named else f". Expected {FORMATS}"
        others = f", nor do the other {len(given) - 1:,}" if len(given) > 1 else ""
        raise BadInput(f"{given[0]}: holds no model calls{others}{hint}")
    if passed_over:
        names = ", ".join(path.name for path in passed_over[:_MOST_NAMED])
        more = " and more" if len(passed_over) > _MOST_NAMED else ""
        reader.recording.warnings.append(
            f"passed over {len(passed_over):,} of {len(every):,} files, in which no model "
            f"call could be read: {names}{more}"
        )
    return reader.finish(settings or Settings.load())


def _files_under(path: Path) -> Iterator[Path]:
    """Hidden folders too, since that is where Claude Code and claude-trace write."""

    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename}: {error.strerror}")

    for folder, folders, names in os.walk(path, onerror=refuse) if path.is_dir() else ():
        folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED)
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _is_request(text: str) -> bool:
    try:
        wire.guess_api(msgspec.json.decode(text, type=dict))
    except ValueError:
        return False
    return True


class _Reader:
    def __init__(self, watch: Watch | None) -> None:
        self.recording = Recording()
        self._watch = watch
        self._timeline, self._transcripts = Timeline(), Transcripts()
        self._seen: set[object] = set()  # exporters resend, and programs reread batch results
        self._found = 0
        self._overfull = 0
        self._is_capture = False  # and so may well hold only other traffic

    def read(self, path: Path, in_folder: bool) -> bool:
        """False if the file is passed over."""
        self._found, self._overfull, self._is_capture = 0, 0, False
        damage = Damage()
        try:
            with files.open_text(path, self._watch, damage) as file:
                self._read(path, file, damage)
        except BadInput as error:
            if in_folder and not (self._found or self._is_capture):
                return False
            if in_folder:
                self.recording.torn_lines += 1
                self.recording.warnings.append(f"{error}. The rest of that file is skipped")
            elif damage.cut_gzip:
                raise BadInput(f"{path}: {files.DAMAGED_GZIP}") from None
            elif isinstance(error, NotJson) and not (self._found or self._is_capture):
                raise BadInput(f"{error}. Expected {FORMATS}") from None
            else:
                raise
        self._timeline.end_file(path)
        if not (self._found or in_folder):
            if damage.torn_lines or damage.cut_gzip:
                raise BadInput(f"{path}: cut short before the end of its first model call")
            if not self._is_capture:
                raise BadInput(f"{path}: holds no model calls that otel-prefixcache recorded")
        self._warn(path, damage)
        return bool(self._found)

    def finish(self, settings: Settings) -> Recording:
        self._timeline.judge(settings, self.recording)
        self._transcripts.judge(settings, self.recording)
        return self.recording

    def _read(self, path: Path, file: TextIO, damage: Damage) -> None:
        head = files.read_head(path, file)
        if not head.lstrip(files.PADDING).startswith(("{", "[")) and _OPENS_CASSETTE.search(head):
            from otel_prefixcache.logs.captures import yaml_entries  # slow to import

            self._is_capture = True
            yaml_entries.each_entry(path, head, file, self._take_entry, damage)
        elif documents.holds_entries(path, head):
            self._is_capture = True
            documents.each_entry(path, head, file, self._take_entry, damage)
        else:
            documents.each_value(path, head, file, self._take, damage)

    def _warn(self, path: Path, damage: Damage) -> None:
        warn = self.recording.warnings.append
        if torn := damage.torn_lines:
            self.recording.torn_lines += torn
            more = f", as are {torn - 1:,} more" if torn > 1 else ""
            warn(f"{path}, line {damage.first_torn_line}: skipped, because it is cut short{more}")
        if damage.cut_gzip:
            self.recording.torn_lines += 1
            warn(f"{path}: the gzip data is cut short, so some of its lines may be missing")
        if self._overfull:
            warn(
                f"{path}: `cached` exceeds `input_total` in {self._overfull:,} of its turns. "
                "`input_total` must count the whole prompt, cached tokens included"
            )

    def _take(self, text: str) -> None:
        try:
            self._take_strict_json(text)
        except msgspec.DecodeError:
            if not _NOT_STRICT.search(text):
                raise
            mended = json.dumps(_decode_without_nan(text), ensure_ascii=False)
            self._take_strict_json(mended.encode(errors="replace").decode())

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
        elif formats.BUNDLE_KEY in keys:
            formats.each_in_bundle(text, self._take_call)
        elif "request" in keys and formats.HAR_KEY in keys:
            self._take_entry(json.loads(text))  # taken out of its HAR, as by jq
        elif "request" in keys and ("response" in keys or "logged_at" in keys):
            self._take_call(formats.from_trace(text))
        elif "type" in keys and keys & _TRANSCRIPT_KEYS:
            self._is_capture = True
            self._found += self._transcripts.add(text)
        elif "type" in keys:
            return  # Claude Code keeps adding kinds of row
        elif not keys & {"resourceMetrics", "resourceLogs"}:
            hint = ". To compare requests, use `diff`" if _is_request(text) else ""
            raise ValueError(f"unknown format. Expected {FORMATS}{hint}")

    def _take_entry(self, entry: Any) -> None:
        self._take_call(formats.from_entry(entry))

    def _take_call(self, call: HttpCall | None) -> None:
        self._is_capture = True
        self._found += bool(call and self._timeline.add(call))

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
