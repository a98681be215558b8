"""Junk must not use up the metric labels that real values need."""

import httpx2
import openai
import pytest

from otel_prefixcache.telemetry import names
from otel_prefixcache.telemetry.metrics import MAX_ERROR_TYPES, MAX_FAILING_MODELS, MAX_MODELS
from tests.support.providers import answering
from tests.surfaces.replies import response


def call(model, status=200, reply=None):
    answer = httpx2.Response(status, json=reply or response())
    client = answering(openai.OpenAI, answer, max_retries=0)
    client.responses.create(model=model, input="Hello")


def labels(telemetry, name):
    return {point.attributes.get(name) for point in telemetry.points(names.TURNS.name)}


def test_mistyped_models_leave_room_for_real_ones(telemetry):
    for number in range(MAX_MODELS + 1):
        with pytest.raises(openai.NotFoundError):
            call(f"gtp-{number}", 404)
    call("gpt-4o")
    with pytest.raises(openai.RateLimitError):
        call("gpt-4o", 429)
    assert telemetry.total(names.TURNS.name, {names.REQUEST_MODEL: "gpt-4o"}) == 2
    mistyped = {f"gtp-{number}" for number in range(MAX_FAILING_MODELS)}
    assert labels(telemetry, names.REQUEST_MODEL) == mistyped | {"other", "gpt-4o"}


def test_a_servers_error_codes_leave_room_for_exceptions(telemetry):
    for number in range(MAX_ERROR_TYPES + 1):
        call("gpt-4o", reply=response(status="failed", error={"code": f"e{number}", "message": ""}))
    with pytest.raises(openai.RateLimitError):
        call("gpt-4o", 429)
    assert labels(telemetry, names.ERROR_TYPE) >= {"e0", "other", "RateLimitError"}
