"""An application that calls Bedrock, Gemini and plain HTTP beside other instrumentors.

Usage: cloud_program.py URL PEER. Prints three lines of JSON, with the spans of each call: without
us, with us first, and with us last. Each runs in a forked process, since few turn off cleanly.
"""

import asyncio
import json
import os
import sys
from importlib import import_module

import aiobotocore.session
import aiohttp
import boto3
import httpx
import openai
import requests
from google import genai
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_prefixcache import PrefixCacheInstrumentor

OTEL, OPENINFERENCE = "opentelemetry.instrumentation.", "openinference.instrumentation."
INSTRUMENTORS = {
    "botocore": [f"{OTEL}botocore:BotocoreInstrumentor", f"{OTEL}botocore:AiobotocoreInstrumentor"],
    "official": [
        f"{OTEL}genai.bedrock:BedrockInstrumentor",
        f"{OTEL}google_genai:GoogleGenAiSdkInstrumentor",
    ],
    "openllmetry": [
        f"{OTEL}bedrock:BedrockInstrumentor",
        f"{OTEL}google_generativeai:GoogleGenerativeAiInstrumentor",
    ],
    "openinference": [
        f"{OPENINFERENCE}bedrock:BedrockInstrumentor",
        f"{OPENINFERENCE}google_genai:GoogleGenAIInstrumentor",
    ],
    "http": [
        f"{OTEL}httpx:HTTPXClientInstrumentor",
        f"{OTEL}requests:RequestsInstrumentor",
        f"{OTEL}urllib3:URLLib3Instrumentor",
        f"{OTEL}aiohttp_client:AioHttpClientInstrumentor",
    ],
}
CLAUDE = {"modelId": "us.anthropic.claude-sonnet-4-6"}
QUESTION = [{"role": "user", "content": "Which city?"}]
CONVERSE = CLAUDE | {"messages": [{"role": "user", "content": [{"text": "Which city?"}]}]}
BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": QUESTION}
INVOKE = CLAUDE | {"body": json.dumps(BODY)}
GEMINI = {"model": "gemini-2.5-flash", "contents": "Which city?"}
CHAT = {"model": "gpt-5.6", "messages": QUESTION}


async def call_every_way(url, note):
    bedrock = boto3.client("bedrock-runtime")
    note("converse", bedrock.converse(**CONVERSE))
    note("converse_stream", list(bedrock.converse_stream(**CONVERSE)["stream"]))
    note("invoke", bedrock.invoke_model(**INVOKE)["body"].read())
    note("invoke_stream", list(bedrock.invoke_model_with_response_stream(**INVOKE)["body"]))
    async with aiobotocore.session.get_session().create_client("bedrock-runtime") as bedrock:
        note("async converse", await bedrock.converse(**CONVERSE))
        stream = (await bedrock.converse_stream(**CONVERSE))["stream"]
        note("async converse_stream", [event async for event in stream])

    gemini = genai.Client()
    note("generate", gemini.models.generate_content(**GEMINI))
    note("generate_stream", list(gemini.models.generate_content_stream(**GEMINI)))
    note("interaction", gemini.interactions.create(model=GEMINI["model"], input="Which city?"))
    async with gemini.aio as client:
        note("async generate", await client.models.generate_content(**GEMINI))
        stream = await client.models.generate_content_stream(**GEMINI)
        note("async generate_stream", [chunk async for chunk in stream])

    url += "/v1/chat/completions"
    note("sdk", openai.OpenAI().chat.completions.create(**CHAT))
    note("httpx", httpx.post(url, json=CHAT))
    note("requests", requests.post(url, json=CHAT))
    async with aiohttp.ClientSession() as session, session.post(url, json=CHAT) as response:
        reply = await response.read()
    note("aiohttp", reply)


def spans_of_each_call(url, instrumentors):
    exporter, provider, found = InMemorySpanExporter(), TracerProvider(), {}
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider())
    for instrumentor in instrumentors:
        instrumentor().instrument(skip_dep_check=True)

    def note(name, _result):
        found[name] = [
            {"scope": s.instrumentation_scope.name, "name": s.name, "kind": s.kind.name}
            | dict(s.attributes)
            for s in exporter.get_finished_spans()
        ]
        exporter.clear()

    asyncio.run(call_every_way(url, note))
    return found


if __name__ == "__main__":
    url, peer = sys.argv[1:]
    paths = (path.split(":") for path in INSTRUMENTORS[peer])
    theirs = [getattr(import_module(module), name) for module, name in paths]
    for order in (theirs, [PrefixCacheInstrumentor, *theirs], [*theirs, PrefixCacheInstrumentor]):
        if (child := os.fork()) == 0:
            print(json.dumps(spans_of_each_call(url, order)))
            break
        assert os.waitpid(child, 0)[1] == 0
