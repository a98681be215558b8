"""Rendered requests as prompts, for `diff` and the test guard."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from otel_prefixcache import wire
from otel_prefixcache.prompt import Prompt
from otel_prefixcache.records import Api
from otel_prefixcache.report import files
from otel_prefixcache.report.files import BadInput

Request = dict[str, Any]
_NOT_SENT = {"extra_body", "extra_headers", "extra_query", "timeout"}
_ABSENT = {"NotGiven", "Omit"}


def load(path: Path) -> Request:
    with files.open_text(path) as file:
        text = files.read_whole(path, file)
    if not text.strip():
        raise BadInput(f"{path}: the file is empty")
    request = files.parse_document(path, text)
    if not isinstance(request, dict):
        raise BadInput(f"{path}: expected one request body, which is a JSON object")
    return request


def as_sent(arguments: Mapping[str, Any]) -> Request:
    """The body that an SDK would send for these keyword arguments."""
    body = {
        key: value
        for key, value in arguments.items()
        if key not in _NOT_SENT and type(value).__name__ not in _ABSENT
    }
    body.update(arguments.get("extra_body") or {})
    plain: Request = msgspec.to_builtins(body, enc_hook=_dump_model)
    return plain


def _dump_model(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "model_dump") or isinstance(value, type):
        raise TypeError(f"a request holds a {type(value).__name__}, which is not JSON")
    return value.model_dump(mode="json", exclude_unset=True, by_alias=True)


def read_prompts(named: Iterable[tuple[str, Request]], api: Api | None = None) -> list[Prompt]:
    """Read all under one API: a first turn often has nothing that tells Messages from Chat."""
    named = list(named)
    name = ""
    try:
        if api is None:
            guessed: dict[Api, str] = {}
            for name, request in named:
                guessed.setdefault(wire.guess_api(request), name)
            if "responses" in guessed and len(guessed) > 1:
                raise BadInput(f"{' and '.join(guessed.values())} are for different APIs")
            api = "messages" if "messages" in guessed else next(iter(guessed))
        prompts = []
        for name, request in named:  # noqa: B007
            prompts.append(wire.read_prompt(api, msgspec.json.encode(request)))
    except files.DECODE_ERRORS as error:
        raise BadInput(f"{name}: {files.explain(error)}") from None
    return prompts
