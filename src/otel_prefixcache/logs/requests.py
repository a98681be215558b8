"""Rendered requests as prompts, for `diff` and the test guard."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from otel_prefixcache import wire
from otel_prefixcache.logs import files
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.exchange import Api
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.wire.checkpoints import CheckpointReader

Request = dict[str, Any]
_READER_MEMORY = 16 << 20
_LONE_SURROGATE = "holds half of a surrogate pair, as when a text is cut inside an emoji"


def load(path: Path) -> Request:
    with files.open_text(path) as file:
        text = files.read_whole(path, file)
    if not text.strip():
        raise BadInput(f"{path}: the file is empty")
    request = files.parse_document(path, text)
    if not isinstance(request, dict):
        raise BadInput(f"{path}: expected one request body, which is a JSON object")
    try:
        return as_sent(request)  # programs often save the keyword arguments
    except (TypeError, *files.DECODE_ERRORS) as error:
        raise BadInput(f"{path}: not a model request ({files.explain(error)})") from None


def as_sent(arguments: Mapping[str, Any] | str | bytes) -> Request:
    """The body that an SDK would send for these keyword arguments, or a body's own JSON."""
    given = json.loads(arguments) if isinstance(arguments, str | bytes) else arguments
    if not isinstance(given, Mapping):
        raise TypeError(f"a request is a dict or its JSON, not a {type(given).__name__}")
    plain: Request = msgspec.to_builtins(wire.body_of(given), enc_hook=_plain)
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        if hasattr(value, "model_json_schema"):  # the output format that `parse` takes
            return {"type": "json_schema", "schema": value.model_json_schema()}
    elif hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    elif isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a request holds a {type(value).__name__}, which is not JSON")


def read_prompts(named: Iterable[tuple[str, Request]], api: Api | None = None) -> list[Prompt]:
    """Read all under one API: a first turn often has nothing that tells which it is for."""
    requests = list(named)
    if api is None:
        for name, request in requests:
            with _blaming(name):
                wire.guess_api(request)
        try:
            api = wire.guess_api(*(request for _, request in requests))
        except wire.Unreadable:
            raise BadInput(f"{requests[0][0]} and what follows it are for different APIs") from None
    reader, prompts = CheckpointReader(_READER_MEMORY), []
    for name, request in requests:
        with _blaming(name):
            prompts.append(wire.read_prompt(api, msgspec.json.encode(request), reader=reader))
    return prompts


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise BadInput(f"{name}: {_LONE_SURROGATE}") from None
    except files.DECODE_ERRORS as error:
        raise BadInput(f"{name}: {files.explain(error)}") from None
