"""Model names, with what gateways and clouds add to them removed."""

import re

_CLOUD_PREFIX = re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|openai)\.|^databricks-")
_CLOUD_SUFFIX = re.compile(r"-v\d+(?::\d+)?$|@.*$|\[1m\]$")


def plain_name(model: str) -> str:
    """`us.anthropic.claude-opus-4-5-v1:0` and `anthropic/claude-opus-4.5` are one model."""
    name = _CLOUD_PREFIX.sub("", model.lower().rpartition("/")[2])
    if name.startswith("claude"):
        return _CLOUD_SUFFIX.sub("", name).replace(".", "-")
    return name
