"""Rendered requests as prompts, for `diff` and the test guard."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from otel_prefixcache import wire
from otel_prefixcache.engine.core import Engine
from otel_prefixcache.logs import files
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.exchange import Api, Exchange, Server
from otel_prefixcache.model.prompt import Prompt

Request = dict[str, Any]
_NOT_SENT = {"extra_body", "extra_headers", "extra_query", "timeout"}
_ABSENT = {"NotGiven", "Omit"}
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
    body = {
        key: value
        for key, value in given.items()
        if key not in _NOT_SENT and type(value).__name__ not in _ABSENT
    }
    # The SDKs move these two, and both are part of the prefix.
    if betas := body.pop("betas", None):
        body["anthropic_beta"] = sorted(betas)
    if text_format := body.pop("text_format", None):
        body["text"] = {**(body.get("text") or {}), "format": text_format}
    body.update(given.get("extra_body") or {})
    plain: Request = msgspec.to_builtins(body, enc_hook=_plain)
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
        engine, prompts = Engine(), []
        for name, request in named:  # noqa: B007
            body = msgspec.json.encode(request)
            prompt = engine.read(Exchange(api=api, server=Server("unknown"), request=body))
            # The engine does not say why a request is unreadable. The plain reader raises it.
            prompts.append(prompt or wire.read_prompt(api, body))
    except UnicodeEncodeError:
        raise BadInput(f"{name}: {_LONE_SURROGATE}") from None
    except files.DECODE_ERRORS as error:
        raise BadInput(f"{name}: {files.explain(error)}") from None
    return prompts
