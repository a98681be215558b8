import gzip
import threading
import time

import brotli
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from otel_prefixcache.cli.proxy.server import Proxy
from otel_prefixcache.cli.proxy.upstreams import Upstream
from tests.calls.apis import event

try:
    from compression import zstd
except ImportError:
    from backports import zstd

REQUEST = b'{"model": "m",  "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
USAGE = {"input_tokens": 5, "cache_read_input_tokens": 2000, "output_tokens": 1}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


OPENING = event("message_start", message={"id": "msg_1", "content": [], "usage": USAGE})
TOKEN = event("content_block_delta", delta={"type": "text_delta", "text": "Hello"})


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def until(connection, wanted):
    data = b""
    while wanted not in data:
        data += (more := connection.recv(65536))
        assert more, data
    return data


def rest(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def parts(message):
    head, _, body = message.partition(b"\r\n\r\n")
    line, *headers = head.split(b"\r\n")
    return line, sorted(headers), body


def open_stream(wire):
    client = wire.send(b"POST /v1/messages", body=REQUEST)
    until(upstream := wire.accept(), REQUEST)
    upstream.sendall(STREAM + chunk(OPENING))
    until(client, OPENING)
    return client, upstream


@pytest.mark.parametrize("status", [b"200 OK", b"307 Temporary Redirect", b"529 Site Overloaded"])
def test_both_messages_pass_untouched(wire, status):
    line = b"POST /a%2Fb/../v1/messages?key=a%20b&beta=true"
    sent = (
        b"X-Api-Key: secret\r\nAuthorization: Bearer t\r\nCookie: a=b\r\nX-Two: 1\r\nX-Two: 2\r\n"
    )
    client = wire.send(line, sent, REQUEST)
    own = [f"Host: {wire.host}".encode(), b"Content-Length: %d" % len(REQUEST)]
    upstream = wire.accept()
    assert parts(until(upstream, REQUEST)) == (
        line + b" HTTP/1.1",
        sorted([*sent.splitlines(), *own]),
        REQUEST,
    )
    headers = b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nLocation: /other\r\nContent-Length: 4"
    upstream.sendall(answer := b"HTTP/1.1 %b\r\n%b\r\n\r\nbody" % (status, headers))
    assert parts(until(client, b"body")) == parts(answer)
    assert wire.exchange().error == (None if status == b"200 OK" else status[:3].decode())


def test_each_chunk_passes_before_the_next_is_sent_and_the_first_token_is_timed(wire):
    client, upstream = open_stream(wire)
    before = time.time()
    upstream.sendall(chunk(TOKEN))
    until(client, TOKEN)
    after = time.time()
    upstream.sendall(chunk(event("message_stop")) + chunk(b""))
    until(client, b"0\r\n\r\n")
    exchange = wire.exchange()
    assert exchange.answered <= before <= exchange.first_token <= after <= exchange.ended
    assert (exchange.request, exchange.reply.usage.cache_read) == (REQUEST, 2000)
    assert (exchange.error, f"127.0.0.1:{exchange.server.port}") == (None, wire.host)


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [(b"gzip", gzip.compress), (b"br", brotli.compress), (b"zstd", zstd.compress)],
)
def test_compressed_bodies_pass_as_they_are_and_are_read(wire, encoding, pack):
    header = b"Content-Encoding: %b\r\n" % encoding
    request, reply = pack(REQUEST), pack(OPENING + TOKEN + event("message_stop"))
    if encoding != b"br":
        reply = pack(event("ping")) + reply
    client = wire.send(b"POST /v1/messages", header, request)
    until(upstream := wire.accept(), request)
    upstream.sendall(STREAM[:-2] + header + b"\r\n" + chunk(reply[:20]))
    assert header in until(client, reply[:20])
    upstream.sendall(chunk(reply[20:]) + chunk(b""))
    until(client, reply[20:])
    assert (wire.exchange().request, wire.exchange().reply.usage.input) == (REQUEST, 2005)


def test_a_reply_that_cannot_be_read_still_passes(wire):
    client = wire.send(b"POST /v1/messages", body=REQUEST)
    until(upstream := wire.accept(), REQUEST)
    upstream.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\njunk")
    until(client, b"junk")
    assert wire.exchange().reply.usage is None


def test_a_client_that_leaves_a_stream_closes_it_upstream(wire):
    client, upstream = open_stream(wire)
    client.close()
    assert rest(upstream) == b""
    assert (wire.exchange().error, wire.exchange().reply.usage.cache_read) == (None, 2000)


def test_a_client_that_leaves_before_the_reply_closes_the_request_upstream(wire):
    client = wire.send(b"POST /v1/messages", body=REQUEST)
    until(upstream := wire.accept(), REQUEST)
    client.close()
    assert rest(upstream) == b""
    assert wire.exchange().error == "no_reply"


def test_a_stream_that_breaks_off_breaks_off_for_the_client(wire):
    client, upstream = open_stream(wire)
    upstream.close()
    assert not rest(client).strip()
    assert wire.exchange().error == "ClientPayloadError"


def test_an_upstream_that_does_not_answer_is_named_without_the_query(wire):
    client = wire.send(b"POST /v1/messages?key=secret", body=REQUEST)
    until(upstream := wire.accept(), REQUEST)
    upstream.close()
    assert until(client, b"}}").startswith(b"HTTP/1.1 502")
    assert wire.exchange().error
    (failure,) = wire.proxy.failures
    assert wire.host in failure
    assert "secret" not in failure


def test_other_requests_pass_and_are_not_kept(wire):
    for line, body in [(b"GET /v1/models", b""), (b"POST /v1/messages/count_tokens", REQUEST)]:
        client = wire.send(line, body=body)
        upstream = wire.accept()
        assert parts(until(upstream, b"\r\n\r\n" + body))[2] == body
        upstream.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}")
        until(client, b"{}")
    wire.proxy.close()
    assert wire.exchanges == []


@pytest.mark.parametrize("wire", ["/v1"], indirect=True)
@pytest.mark.parametrize("path", [b"/messages", b"/v1/messages"])
def test_a_default_serves_clients_that_add_the_version_and_those_that_do_not(wire, path):
    wire.send(b"POST " + path, body=REQUEST)
    assert until(wire.accept(), REQUEST).startswith(b"POST /v1/messages ")


def test_it_is_no_relay(wire):
    """Each of these names the test's own upstream, which must hear nothing."""
    host = wire.host.encode()
    for line, named in [
        (b"GET http://%b/" % host, None),
        (b"GET http://%b/" % host, wire.host),
        (b"CONNECT %b" % host, wire.host),
        (b"GET /", wire.host),
    ]:
        assert until(wire.send(line, host=named), b"\r\n").startswith(b"HTTP/1.1 4")
    wire.server.setblocking(False)
    with pytest.raises(BlockingIOError):
        wire.server.accept()


def test_a_path_cannot_name_another_host(wire):
    wire.send(b"GET //@127.0.0.1:%d/x" % wire.port)
    assert f"Host: {wire.host}".encode() in until(wire.accept(), b"\r\n\r\n")


def test_the_programs_own_http_proxy_is_used(wire, monkeypatch):
    monkeypatch.setenv("no_proxy", "other.test")
    monkeypatch.setenv("http_proxy", wire.host)
    wire.send(b"GET /v1/models")
    assert until(wire.accept(), b"\r\n").startswith(f"GET http://{wire.host}/v1/models".encode())


def test_a_websocket_is_relayed_both_ways(monkeypatch):
    def echo(connection):
        connection.send(connection.request.headers["Authorization"])
        connection.send(connection.recv())
        connection.close(4001, "done")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        proxy = Proxy([Upstream(f"http://127.0.0.1:{server.socket.getsockname()[1]}")], print)
        url = f"ws://127.0.0.1:{next(iter(proxy.ports.values()))}/v1/responses"
        with connect(url, additional_headers={"Authorization": "Bearer t"}) as client:
            client.send(b"\0\1")
            assert [client.recv(20), client.recv(20)] == ["Bearer t", b"\0\1"]
            with pytest.raises(ConnectionClosed, match=r"4001.*done"):
                client.recv(20)
        proxy.close()
    assert proxy.websockets == 1
