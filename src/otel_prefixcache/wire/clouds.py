"""The URLs at which clouds serve several makers' models, each in its own API."""

import re
from collections.abc import Callable
from typing import Final

from otel_prefixcache.wire.dialect import RawFields, Url

BEDROCK: Final = "aws.bedrock"
BEDROCK_MODEL: Final = r"/model/(?P<model>.+)"  # an ARN holds slashes


def invoke_model(accepts: Callable[[RawFields], bool]) -> Url:
    """Bedrock's InvokeModel."""
    pattern = re.compile(BEDROCK_MODEL + r"/invoke(?P<stream>-with-response-stream)?$")
    return Url(("/invoke", "/invoke-with-response-stream"), pattern, accepts, BEDROCK)


def raw_predict(publisher: str, accepts: Callable[[RawFields], bool]) -> Url:
    """Vertex's route to other makers' models. `publisher` is a regular expression."""
    pattern = re.compile(
        rf"/publishers/{publisher}/models/(?!count-tokens:)(?P<model>[^/]+)"
        r":(?:r|(?P<stream>streamR))awPredict$"
    )
    return Url(("awPredict",), pattern, accepts)


def azure_deployment(ending: str) -> Url:
    pattern = re.compile(rf"/openai/deployments/(?P<scope>(?P<model>[^/]+)){ending}$")
    return Url((ending,), pattern, provider="azure.ai.openai")
