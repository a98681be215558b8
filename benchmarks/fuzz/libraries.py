"""Damaged requests and replies in every dialect, through the HTTP libraries and boto3.

The server is a real one, on loopback. The checks are those of the SDKs, but a request that has
been damaged need not be taken for a model call.
"""

import asyncio
import random
import struct
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote
from zlib import crc32

import aiohttp
import boto3
import httpx
import requests
from botocore.config import Config

from benchmarks.fuzz import dialects
from benchmarks.fuzz.damage import FIELDS, NEWER_FIELDS, damage, mutate, mutate_bytes
from benchmarks.fuzz.sdks import compare
from tests.calls.apis import NO_TLS

_HEADERS = {"content-type": "application/json"}
_BEDROCK = {  # a path's end: the method, and the field of its result that holds a body
    "converse": ("converse", None),
    "converse-stream": ("converse_stream", "stream"),
    "invoke": ("invoke_model", "body"),
    "invoke-with-response-stream": ("invoke_model_with_response_stream", "body"),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        exchange = self.server.exchange
        self.server.seen.append(self.rfile.read(int(self.headers["content-length"])))
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {dialects.content_type(exchange)}\r\n"
        head += "connection: close\r\ntransfer-encoding: chunked\r\n\r\n"
        chunks = (b"%x\r\n%b\r\n" % (len(c), c) for c in (*filter(None, exchange.reply), b""))
        self.wfile.write(head.encode() + b"".join(chunks))
        self.close_connection = True


@cache
def _server():
    server = HTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def _httpx(url, exchange):
    with httpx.Client(trust_env=False, verify=NO_TLS) as client:
        options = {"content": exchange.request, "headers": _HEADERS}
        with client.stream("POST", url + exchange.path, **options) as response:
            yield b"".join(response.iter_bytes())


def _requests(url, exchange):
    with requests.Session() as session:
        session.trust_env = False
        options = {"headers": _HEADERS, "stream": exchange.streamed, "timeout": 30}
        with session.post(url + exchange.path, exchange.request, **options) as response:
            yield b"".join(response.iter_content(None))


def _aiohttp(url, exchange):
    async def post():
        options = {"data": exchange.request, "headers": _HEADERS}
        async with aiohttp.request("POST", url + exchange.path, **options) as response:
            return b"".join([chunk async for chunk in response.content.iter_any()])

    yield asyncio.run(post())


@cache
def _bedrock(url):
    """It sends the server's current request, whatever its arguments."""
    config = Config(defaults_mode="standard", retries={"total_max_attempts": 1}, proxies={})
    session = boto3.Session("unused", "unused", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=url, config=config)
    client.meta.events.register(
        "before-call", lambda params, **_: params.update(body=_server().exchange.request)
    )
    return client


def _boto3(url, exchange):
    _, _, model, end = exchange.path.split("/")
    method, field = _BEDROCK[end]
    result = getattr(_bedrock(url), method)(modelId=unquote(model))
    yield from map(repr, result[field] if field else [result])


def _play(calls):
    server = _server()
    server.seen = seen = []
    for send, server.exchange in calls:
        try:
            for item in send(f"http://127.0.0.1:{server.server_port}", server.exchange):
                seen.append(hash(item))
        except Exception as error:
            seen.append(type(error))
    return seen


def mutate_any(rng, data):
    """A frame of Bedrock's stream mostly gets new checksums, so that its payload is read."""
    if not data.startswith(b"\0"):
        return mutate(rng, data, FIELDS + NEWER_FIELDS * 2)
    if rng.random() < 0.3:
        return mutate_bytes(rng, data)
    [size] = struct.unpack_from(">I", data, 4)
    content = data[12 : 12 + size] + mutate_any(rng, data[12 + size : -4])
    frame = struct.pack(">II", len(content) + 16, size)
    frame += struct.pack(">I", crc32(frame)) + content
    return frame + struct.pack(">I", crc32(frame))


def check(seed):
    """Returns how many calls had each outcome."""
    rng, calls, whole = random.Random(seed), [], 0
    for turns in rng.choices(dialects.conversations(), k=4):
        on_bedrock = turns[0].path.startswith("/model/")
        send = rng.choice([_httpx, _requests, _aiohttp, *[_boto3] * 3 * on_bedrock])
        for turn in turns:
            damaged = damage(rng, turn, mutate_any)
            whole += damaged.request == turn.request
            calls.append((send, damaged))
    outcomes = compare(seed, _play, calls)
    assert whole <= outcomes.total() <= len(calls), f"seed {seed}: {outcomes.total()} spans"
    return outcomes
