"""google-genai's `generate_content` and `generate_content_stream`."""

import logging
from types import SimpleNamespace

import httpx
from google import genai
from google.genai import _common, models, types

from benchmarks.overhead.libraries import URL

logging.getLogger("google_genai").setLevel(logging.ERROR)
# Two of the steps call themselves. Given a copy of their module, only the outer calls are timed.
models._common = SimpleNamespace(**vars(_common))
STEPS = {
    "converting": [
        (types._GenerateContentParameters, "__init__"),
        (models, "_GenerateContentParameters_to_mldev"),
        (models._common, "convert_to_dict"),
        (models._common, "encode_unserializable_types"),
        (models, "_GenerateContentResponse_from_mldev"),
        (types.GenerateContentResponse, "_from_response"),
    ]
}


def connect(cell, provider, own_tracing):
    http = httpx.Client(transport=provider.transport(httpx), trust_env=False)
    client = genai.Client(api_key="unused", http_options={"base_url": URL, "httpx_client": http})
    if cell.streamed:
        return lambda arguments: client.models.generate_content_stream(**arguments)
    return lambda arguments: client.models.generate_content(**arguments)
