"""The keyword arguments of google-genai's `generate_content`, as the body that it sends."""

import inspect
from collections.abc import Mapping
from typing import Any

from otel_prefixcache.wire.blocks import Json
from otel_prefixcache.wire.spelling import camel_case

_TOP_LEVEL = ("systemInstruction", "tools", "toolConfig", "cachedContent", "serviceTier")
_GENERATION = ("thinkingConfig", "responseSchema", "responseJsonSchema", "mediaResolution")


def place_arguments(body: Json) -> None:
    if "contents" not in body:
        return
    body["contents"] = _contents(body["contents"])
    given = body.pop("config", None) or {}
    fields = given if isinstance(given, Mapping) else vars(given)
    config = {camel_case(name): value for name, value in fields.items() if value is not None}
    body |= {name: config[name] for name in _TOP_LEVEL if name in config}
    if generation := {name: config[name] for name in _GENERATION if name in config}:
        body["generationConfig"] = generation
    if "systemInstruction" in config:
        body["systemInstruction"] = next(iter(_contents(config["systemInstruction"])), None)
    if "tools" in config:
        body["tools"] = [_declared(t) if inspect.isroutine(t) else t for t in config["tools"]]


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, by_alias=True)
    return value


def _part(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else _plain(value)


def _contents(given: Any) -> list[Any]:
    """A run of bare texts and parts is one message: the model's if they are calls."""
    contents: list[Any] = []
    run: Json | None = None
    for item in map(_part, given if isinstance(given, list | tuple) else [given]):
        if isinstance(item, list):
            item = {"role": "user", "parts": [*map(_part, item)]}
        if not isinstance(item, Mapping) or "parts" in item or "role" in item:
            contents.append(item)
            run = None
            continue
        role = "model" if "functionCall" in map(camel_case, item) else "user"
        if run is None or run["role"] != role:
            contents.append(run := {"role": role, "parts": []})
        run["parts"].append(item)
    return contents


def _declared(function: Any) -> Json:
    """The SDK declares a Python function by its name, docstring and signature."""
    parameters = inspect.signature(function).parameters
    declaration = {
        "name": function.__name__,
        "description": inspect.getdoc(function),
        "parameters": {name: str(each.annotation) for name, each in parameters.items()},
    }
    return {"functionDeclarations": [declaration]}
