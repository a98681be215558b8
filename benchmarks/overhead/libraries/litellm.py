"""LiteLLM's `completion`, calling Claude."""

import logging
from concurrent.futures import Future

import httpx
import litellm
from litellm.litellm_core_utils.thread_pool_executor import executor
from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from litellm.llms.anthropic.chat.transformation import AnthropicConfig
from litellm.llms.custom_httpx.http_handler import HTTPHandler
from opentelemetry import trace

from benchmarks.overhead.libraries import URL

STEPS = {
    "converting": [
        (AnthropicConfig, "transform_request"),
        (ModelResponseIterator, "chunk_parser"),
        (litellm.CustomStreamWrapper, "chunk_creator"),
        (litellm.CustomStreamWrapper, "_build_complete_streaming_response"),
    ]
}


def _run_now(function, *args, **kwargs):
    done = Future()
    done.set_result(function(*args, **kwargs))
    return done


# LiteLLM logs a call afterwards, on a thread, which would charge that work to the next call.
executor.submit = _run_now
# Or it logs each chunk too, for most of a second a call. The finished stream is still logged.
litellm.disable_streaming_logging = True
logging.getLogger("LiteLLM").setLevel(logging.ERROR)


def connect(cell, provider, own_tracing):
    http = httpx.Client(transport=provider.transport(httpx), trust_env=False)
    options = {"api_key": "unused", "api_base": URL, "client": HTTPHandler(client=http)}
    if own_tracing:
        options["success_callback"] = [_own_tracing()]
    return lambda arguments: litellm.completion(**arguments, **options)


def _own_tracing():
    from litellm.integrations.opentelemetry import OpenTelemetry, OpenTelemetryConfig

    config = OpenTelemetryConfig(capture_message_content="NO_CONTENT")
    return OpenTelemetry(config, tracer_provider=trace.get_tracer_provider())
