"""Model names, with what gateways and clouds add to them removed."""

import re
from typing import NamedTuple

_CLOUD_PREFIX = re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|openai|amazon)\.|^databricks-")
_CLOUD_SUFFIX = re.compile(r"-v\d+(?::\d+)?$|@.*$|\[1m\]$")
_ARN = re.compile(r"arn:aws[\w-]*:\w+:[\w-]*:[^:/]*:(?P<kind>[\w-]+)(?:[/:](?P<id>.*))?")
_VERTEX_NAME = re.compile(r"projects/[^/]+/locations/(?:[^/]+/)+(?P<kind>\w+)/(?P<id>[^/]+)$")
_NAMED_AFTER_MODEL = ("foundation-model", "inference-profile", "models")
_BEDROCK_ID = re.compile(r"(?:(?P<profile>[a-z-]+)\.)?(?P<model>[a-z]+\d*\.[a-z][\w.:-]*)")


class BedrockId(NamedTuple):
    profile: str | None  # where calls may be routed, such as `global` or `eu`
    model: str  # with its maker's name


def bedrock_id(model: str) -> BedrockId | None:
    """Only Bedrock joins a maker's name to its model's with a dot."""
    found = _BEDROCK_ID.fullmatch(model.lower().rpartition("/")[2])
    return BedrockId(found["profile"], found["model"]) if found else None


def public_name(model: str) -> str:
    """A name that is safe to export: a resource's gives way to its model, or else to its kind."""
    found = _ARN.search(model) if "arn:" in model else None
    found = found or (_VERTEX_NAME.search(model) if "projects/" in model else None)
    if found is None:
        return model
    return (found["kind"] in _NAMED_AFTER_MODEL and found["id"]) or found["kind"]


def plain_name(model: str) -> str:
    """`us.anthropic.claude-opus-4-5-v1:0` and `anthropic/claude-opus-4.5` are one model."""
    name = _CLOUD_PREFIX.sub("", model.lower().rpartition("/")[2])
    if name.startswith("claude"):
        return _CLOUD_SUFFIX.sub("", name).replace(".", "-")
    return name
