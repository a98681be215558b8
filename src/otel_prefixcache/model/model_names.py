"""Model names, with what gateways and clouds add to them removed."""

import re

_CLOUD_PREFIX = re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|openai|amazon)\.|^databricks-")
_CLOUD_SUFFIX = re.compile(r"-v\d+(?::\d+)?$|@.*$|\[1m\]$")
_ARN = re.compile(r"arn:aws[\w-]*:\w+:[\w-]*:[^:/]*:(?P<kind>[\w-]+)(?:[/:](?P<id>.*))?")
_NAMED_AFTER_MODEL = ("foundation-model", "inference-profile")


def public_name(model: str) -> str:
    """A name that is safe to export: an ARN gives way to its model, or else to its kind."""
    arn = _ARN.search(model) if "arn:" in model else None
    if arn is None:
        return model
    return (arn["kind"] in _NAMED_AFTER_MODEL and arn["id"]) or arn["kind"]


def plain_name(model: str) -> str:
    """`us.anthropic.claude-opus-4-5-v1:0` and `anthropic/claude-opus-4.5` are one model."""
    name = _CLOUD_PREFIX.sub("", model.lower().rpartition("/")[2])
    if name.startswith("claude"):
        return _CLOUD_SUFFIX.sub("", name).replace(".", "-")
    return name
