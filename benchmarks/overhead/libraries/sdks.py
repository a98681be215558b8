"""The Anthropic and OpenAI SDKs."""

import anthropic
import httpx2
import openai
from openai.resources.chat.completions import completions
from openai.resources.responses import responses

from benchmarks.overhead.libraries import URL

STEPS = {
    "converting": [
        (anthropic._base_client, "prepare_request_data"),
        (anthropic._base_client, "async_prepare_request_data"),
        *((module, "maybe_transform") for module in (completions, responses)),
        *((module, "async_maybe_transform") for module in (completions, responses)),
    ],
    "encoding": [(sdk._base_client.BaseClient, "_build_request") for sdk in (anthropic, openai)],
}


def connect(cell, provider, own_tracing):
    http = httpx2.AsyncClient if cell.asynchronous else httpx2.Client
    options = {
        "api_key": "unused",
        "base_url": URL,
        "http_client": http(transport=provider.transport(httpx2), trust_env=False),
        "timeout": 60,
        "max_retries": 0,
    }
    if cell.api == "messages":
        kind = anthropic.AsyncAnthropic if cell.asynchronous else anthropic.Anthropic
        resource = kind(open_telemetry=own_tracing and {"propagation": False}, **options).messages
    else:
        client = (openai.AsyncOpenAI if cell.asynchronous else openai.OpenAI)(**options)
        resource = client.chat.completions if cell.api == "chat" else client.responses
    return lambda arguments: resource.create(**arguments)
