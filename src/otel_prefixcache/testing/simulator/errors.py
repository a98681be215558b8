"""A failure as each provider words it."""

from .api import at_once
from .exchange import Answer, Failure

# Keeps an SDK's retry from really sleeping through its back-off.
_RETRY_AT_ONCE = {"retry-after-ms": "1"}
_ANTHROPIC = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
_OPENAI = {400: "invalid_request_error", 429: "tokens", 500: "server_error"}
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_BEDROCK = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
_GOOGLE = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_INTERACTIONS = {
    400: "invalid_request",
    403: "permission_denied",
    404: "not_found",
    429: "too_many_requests",
    500: "api_error",
}


def _kind(kinds: dict[int, str], failure: Failure) -> str:
    return kinds.get(failure.status) or kinds[400 if failure.status < 500 else 500]


def anthropic(failure: Failure) -> Answer:
    error = {"type": _kind(_ANTHROPIC, failure), "message": failure.message}
    return at_once(failure.status, {"type": "error", "error": error}, _RETRY_AT_ONCE)


def openai(failure: Failure) -> Answer:
    code = _OPENAI_CODES.get(failure.status)
    error = {"message": failure.message, "type": _kind(_OPENAI, failure), "param": None}
    return at_once(failure.status, {"error": error | {"code": code}}, _RETRY_AT_ONCE)


def bedrock(failure: Failure) -> Answer:
    headers = _RETRY_AT_ONCE | {"x-amzn-errortype": _kind(_BEDROCK, failure)}
    return at_once(failure.status, {"message": failure.message}, headers)


def google(failure: Failure) -> Answer:
    error = {"code": failure.status, "message": failure.message, "status": _kind(_GOOGLE, failure)}
    return at_once(failure.status, {"error": error}, _RETRY_AT_ONCE)


def interactions(failure: Failure) -> Answer:
    error = {"code": _kind(_INTERACTIONS, failure), "message": failure.message}
    return at_once(failure.status, {"error": error}, _RETRY_AT_ONCE)
