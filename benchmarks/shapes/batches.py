"""Batch files, of 5,000 lines and ten times that. Each gives a function of the call's number."""

import io
import json
from collections import deque
from contextlib import contextmanager
from functools import partial

import anthropic
import httpx2
import openai

from benchmarks.shapes.prompts import prose
from otel_prefixcache.testing.simulator.exchange import JSON, Answer
from otel_prefixcache.testing.simulator.transports import loopback

TRANSFERS = {}


def transfer(name):
    return lambda function: TRANSFERS.setdefault(name, contextmanager(function))


def _file(line, scale):
    lines = (json.dumps({"custom_id": f"job-{n}"} | line(n)) + "\n" for n in range(5000 * scale))
    return "".join(lines).encode()


@contextmanager
def _client(kind, content):
    """Over a socket, since reading one is all the work that the SDK has with a file."""

    def answer(request):
        described = json.dumps({"results_url": f"{url}{request.path}/results"}).encode()
        is_file = request.path.endswith(("/content", "/results"))
        return Answer(200, {"content-type": JSON}, [(0, content if is_file else described)])

    with loopback(answer, 0) as url, httpx2.Client(trust_env=False) as http:
        yield kind(api_key="unused", base_url=url, http_client=http)


def _request(n):
    body = {"model": "gpt-4.1", "messages": [{"role": "user", "content": prose(n % 50, 300)}]}
    return {"method": "POST", "url": "/v1/chat/completions", "body": body}


def _completion(n):
    usage = {"prompt_tokens": 2000 + n, "completion_tokens": 30, "total_tokens": 2030 + n}
    usage["prompt_tokens_details"] = {"cached_tokens": 1024 * (n % 2), "audio_tokens": 0}
    usage["completion_tokens_details"] = {"reasoning_tokens": 0, "audio_tokens": 0}
    message = {"role": "assistant", "content": prose(n % 50, 120), "refusal": None}
    body = {"id": f"chatcmpl-{n:029}", "object": "chat.completion", "model": "gpt-4.1"}
    body |= {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
    response = {"status_code": 200, "request_id": f"{n:032}", "body": body}
    return {"id": f"batch_req_{n:032}", "response": response, "error": None}


def _gateways_completion(n):
    line = _completion(n)
    line["response"]["body"]["usage"] |= {"prompt_cache_hit_tokens": 1024, "queue_time": 0.02}
    return line


def _failure(n):
    error = {"code": "batch_expired", "message": "The completion window ended first."}
    return {"id": f"batch_req_{n:032}", "response": None, "error": error}


def _embedding(n):
    data = [{"object": "embedding", "index": 0, "embedding": [-0.012345678] * 256}]
    body = {"object": "list", "data": data, "usage": {"prompt_tokens": 9, "total_tokens": 9}}
    return _failure(n) | {"response": {"status_code": 200, "body": body}, "error": None}


def _message(n):
    usage = {"input_tokens": n, "cache_read_input_tokens": 2000, "output_tokens": 30}
    message = {"id": f"msg_{n:024}", "type": "message", "role": "assistant", "usage": usage}
    message |= {"model": "claude-sonnet-5-5", "content": [{"type": "text", "text": prose(0, 120)}]}
    return {"result": {"type": "succeeded", "message": message}}


@transfer("openai/batch_uploaded")
def _upload(scale):
    content = _file(_request, scale)
    with _client(openai.OpenAI, b"") as client:
        yield lambda _: client.files.create(file=io.BytesIO(content), purpose="batch")


def _download(line, scale):
    with _client(openai.OpenAI, _file(line, scale)) as client:
        yield lambda number: client.files.content(f"file-{number}")


for name, line in {
    "input": _request,
    "output": _completion,
    "with_failures": lambda n: (_completion if n % 50 else _failure)(n),
    "of_failures": _failure,
    "from_a_gateway": _gateways_completion,
    "of_embeddings": _embedding,
}.items():
    transfer(f"openai/batch_{name}_downloaded")(partial(_download, line))


@transfer("anthropic/batch_results_read")
def _read_results(scale):
    with _client(anthropic.Anthropic, _file(_message, scale)) as client:
        yield lambda number: deque(client.messages.batches.results(f"batch_{number}"), 0)
