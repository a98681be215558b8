"""boto3's Converse and ConverseStream."""

import http.client
from io import BytesIO
from types import SimpleNamespace

import boto3
import urllib3
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.eventstream import EventStream

from benchmarks.overhead.libraries import URL

STEPS = {"converting": [(BaseClient, "_convert_to_request_dict"), (EventStream, "_parse_event")]}


def connect(cell, provider, own_tracing):
    def send(request):
        provider.receive(request.body)
        kind = "application/vnd.amazon.eventstream" if cell.streamed else "application/json"
        raw = _response(kind, provider.chunks)
        return AWSResponse(request.url, raw.status, raw.headers, raw)

    session = boto3.Session("unused", "unused", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=URL)
    client._endpoint.http_session.send = send
    if cell.streamed:
        return lambda arguments: client.converse_stream(**arguments)["stream"]
    return lambda arguments: client.converse(**arguments)


def _response(kind, chunks):
    """urllib3's own response, reading from memory what a socket would bring."""
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))
    socket = SimpleNamespace(makefile=lambda _: BytesIO(head.encode() + body))
    wire = http.client.HTTPResponse(socket, method="POST")
    wire.begin()
    return urllib3.HTTPResponse(
        wire, wire.getheaders(), wire.status, preload_content=False, original_response=wire
    )
