"""Where each recorder keeps the parts of an HTTP call. Other traffic gives None."""

import re
from binascii import a2b_base64
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct, field

from otel_prefixcache.logs.http_calls import HttpCall, wanted_headers
from otel_prefixcache.wire import urls

_GO_DURATION: Final = re.compile(r"([\d.]+)(ns|[uµ]s|ms|s|m|h)")
_GO_UNITS: Final = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_BEFORE_REPLY: Final = ("blocked", "dns", "connect", "send", "wait")  # HAR's phases
_LONGEST_CALL: Final = 24 * 3600  # seconds
_LATEST_TIME: Final = 1e10  # seconds; a larger number is in milliseconds
_WEBSOCKET: Final = 101  # the status that opens one
_BLOB: Final = "__claude_tap_blob_ref__"
BUNDLE_KEY: Final = "__claude_tap_compact_trace__"
HAR_KEY: Final = "startedDateTime"
_NULL: Final = Raw(b"null")


class _HarBody(Struct):
    text: str | None = None
    encoding: str | None = None

    def data(self) -> bytes:
        return _base64(self.text or "") if self.encoding == "base64" else _bytes(self.text)


class _Message(Struct):
    """A request or a response of a HAR or a cassette."""

    method: str | None = None
    url: str | None = None
    uri: str | None = None
    headers: Any = None
    post_data: _HarBody | None = field(default=None, name="postData")
    body: Any = None
    parsed_body: Any = None
    content: Any = None
    status: Any = None
    code: Any = None
    status_code: Any = None
    duration: Any = None


class _Addressed(Struct):
    request: dict[str, Any]


class _Entry(Struct):
    request: _Message
    response: _Message | None
    started: Any = field(default=None, name=HAR_KEY)
    time: Any = None
    timings: dict[str, Any] | None = None
    recorded_at: Any = None


class _TracedMessage(Struct):
    method: str | None = None
    url: str | None = None
    path: str = ""
    headers: Any = None
    body: Raw = _NULL
    body_raw: Raw = _NULL
    status: int | None = None
    status_code: int | None = None
    timestamp: Any = None


class _Traced(Struct):
    request: _TracedMessage
    response: _TracedMessage | None = None
    upstream_base_url: str | None = None
    timestamp: Any = None
    duration_ms: Any = None
    logged_at: Any = None


_decode_traced: Final = msgspec.json.Decoder(_Traced, strict=False).decode


def from_entry(value: Any) -> HttpCall | None:
    """An entry of a HAR, or an interaction of a cassette."""
    is_har = isinstance(value, dict) and HAR_KEY in value
    if is_har:
        # Browsers save other traffic in many shapes, and a pending request with no response.
        url = msgspec.convert(value, _Addressed).request.get("url")
        if not (isinstance(url, str) and urls.recognise(url)):
            return None
        value = {"response": None} | value
    entry = msgspec.convert(value, _Entry)
    request, response = entry.request, entry.response or _Message()
    target = urls.recognise(request.url or request.uri or "")
    # The calls on a WebSocket are not read, but must not go unmentioned.
    if target is None or (_method(request.method) != "POST" and _status(response) != _WEBSOCKET):
        return None
    call = HttpCall(
        target=target,
        request_headers=_headers(request.headers),
        response_headers=_headers(response.headers),
        status=_status(response),
    )
    if is_har or request.post_data:
        _fill_from_har(call, entry, response)
    else:
        _fill_from_cassette(call, entry, response)
    return call


def _fill_from_har(call: HttpCall, entry: _Entry, response: _Message) -> None:
    call.request = (entry.request.post_data or _HarBody()).data()
    call.response = msgspec.convert(response.content or {}, _HarBody).data()
    call.started, call.duration = time_of(entry.started), _seconds(entry.time)
    phases = entry.timings or {}
    if call.started and _seconds(phases.get("wait")):
        call.answered = call.started + sum(_seconds(phases.get(p)) or 0 for p in _BEFORE_REPLY)


def _fill_from_cassette(call: HttpCall, entry: _Entry, response: _Message) -> None:
    if entry.response and call.status is None:
        raise ValueError("a response has no status")
    call.request, call.parsed = _cassette_body(entry.request)
    call.response, _ = _cassette_body(response)
    # The server's clock says when the call was made, to the second, but not how long it took.
    date = call.response_headers.get(b"date", b"").decode("latin-1")
    call.started = time_of(date) or time_of(entry.recorded_at)
    if isinstance(response.duration, str):
        parts = _GO_DURATION.findall(response.duration)
        call.duration = sum(float(number) * _GO_UNITS[unit] for number, unit in parts) or None
    elif isinstance(response.duration, int):
        call.duration = _seconds(response.duration / 1e6)  # Go counts nanoseconds


def _cassette_body(message: _Message) -> tuple[bytes, bool]:
    """Also says whether the recorder had parsed it."""
    body = message.parsed_body or message.body or message.content
    if isinstance(body, dict):
        if "base64_string" in body:
            return _base64(body["base64_string"] or ""), False
        if "string" in body:
            body = body["string"]
        elif body.keys() == {"type", "content"}:
            body = body["content"]
        elif "state" in body and len(body) == 1 and isinstance(body["state"], list):
            body = next(iter(body["state"]), None)  # vcrpy's form of a BytesIO
    return _bytes(body), isinstance(body, dict)


def from_trace(text: str | bytes) -> HttpCall | None:
    """A line of claude-trace or claude-tap."""
    line = _decode_traced(text)
    request, response = line.request, line.response or _TracedMessage()
    if request.url is None and not request.path:
        raise ValueError("a request has no `url` or `path`")
    target = urls.recognise(
        request.url or (line.upstream_base_url or "").rstrip("/") + request.path
    )
    method = _method(request.method)
    if target is None or method not in ("POST", "WEBSOCKET"):
        return None
    call = HttpCall(
        target=target,
        request_headers=_headers(request.headers),
        response_headers=_headers(response.headers),
        status=response.status_code or response.status,
        response=_raw_body(response.body_raw) or _raw_body(response.body),
    )
    if method == "POST":  # claude-tap merges a WebSocket's messages into one that was never sent
        call.request = _raw_body(request.body) or _raw_body(request.body_raw)
        call.parsed = bytes(memoryview(request.body)[:1]) == b"{"
    if started := time_of(request.timestamp):
        call.started, call.answered = started, time_of(response.timestamp)
        # The response's time is that of its headers. The line is logged when its body has ended.
        ends = filter(None, (call.answered, time_of(line.logged_at)))
        lengths = [_seconds((end - started) * 1000) for end in ends]
        call.duration = max(filter(None, lengths), default=None)
    else:
        call.duration, ended = _seconds(line.duration_ms), time_of(line.timestamp)
        call.started = ended and ended - (call.duration or 0)
    return call


class _Bundle(Struct):
    records: list[Raw]
    blobs: dict[str, dict[str, Any]]


def each_in_bundle(text: str, take: Callable[[HttpCall | None], None]) -> None:
    """claude-tap's compact export keeps each repeated message once, and refers to it."""
    bundle = msgspec.json.decode(text, type=_Bundle)
    for raw in bundle.records:
        record = msgspec.json.decode(raw, type=dict[str, Any])
        whole = _with_blobs(bundle.blobs, record.get("record", record))
        take(from_trace(msgspec.json.encode(whole)))


def _with_blobs(blobs: Mapping[str, Mapping[str, Any]], value: Any) -> Any:
    if isinstance(value, list):
        return list(map(partial(_with_blobs, blobs), value))
    if not isinstance(value, dict):
        return value
    if isinstance(reference := value.get(_BLOB), dict):
        if (blob := blobs.get(str(reference.get("hash")))) is None:
            raise ValueError("a record refers to a blob that the file lacks")
        return blob.get("payload")
    return {key: _with_blobs(blobs, item) for key, item in value.items()}


def time_of(value: Any) -> float | None:
    """Seconds since the epoch, from a number, an ISO time or an HTTP date. UTC unless it says."""
    if (number := _number(value)) is not None:
        seconds = number / 1000 if number > _LATEST_TIME else number
        return seconds if 0 < seconds <= _LATEST_TIME else None
    for parse in (datetime.fromisoformat, parsedate_to_datetime) if isinstance(value, str) else ():
        try:
            when = parse(value)
            return time_of((when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp())
        except (ValueError, OverflowError):
            continue
    return None


def _seconds(milliseconds: Any) -> float | None:
    """Recorders write 0 or -1 for what they did not measure."""
    seconds = (_number(milliseconds) or 0) / 1000
    return seconds if 0 < seconds < _LONGEST_CALL else None


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _method(given: str | None) -> str:
    return (given or "POST").strip().upper()


def _status(response: _Message) -> int | None:
    status = response.status.get("code") if isinstance(response.status, dict) else response.status
    for given in (response.code, response.status_code, status):
        if digits := re.match(r"\d{1,3}", str(given)):  # as in "200 OK"
            return int(digits[0])
    return None


def _headers(given: Any) -> dict[bytes, bytes]:
    if isinstance(given, list):
        pairs = [(each.get("name"), each.get("value")) for each in given if isinstance(each, dict)]
    else:
        pairs = list(given.items()) if isinstance(given, dict) else []
    return wanted_headers(
        (_bytes(name), _bytes(value))
        for name, values in pairs
        for value in (values if isinstance(values, list) else [values])
    )


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    if value is None or isinstance(value, bytes):
        return value or b""
    return msgspec.json.encode(value)


def _base64(text: Any) -> bytes:
    try:
        return a2b_base64(_bytes(text))
    except ValueError:
        return b""  # the call is then reported as not judged


def _raw_body(raw: Raw) -> bytes:
    """A parsed body keeps the bytes that the file has for it, and so its key order."""
    data = bytes(raw)
    if data.startswith(b'"'):
        return _bytes(msgspec.json.decode(data))
    return b"" if raw == _NULL else data
