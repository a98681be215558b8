"""How a reply is cut, spelled or compressed changes nothing."""

import json
import random
import zlib

import httpx2
import pytest

from tests.calls import styles
from tests.calls.apis import MAIN_APIS, TOKENS
from tests.calls.harness import instrumented, tokens_of
from tests.calls.server import Answer, events
from tests.support.providers import LOOPBACK, mock_http

pytestmark = pytest.mark.parametrize("api", MAIN_APIS, ids=lambda api: api.name)


def respell(stream, change):
    """The stream with each event's JSON written by `change`."""
    return b"\n".join(
        b"data: " + change(json.loads(line[6:])).encode() if line.startswith(b"data: {") else line
        for line in stream.split(b"\n")
    )


SPELLINGS = {
    "plain": lambda stream: stream,
    "crlf": lambda stream: stream.replace(b"\n", b"\r\n"),
    "cr": lambda stream: stream.replace(b"\n", b"\r"),
    "no_space": lambda stream: (b"\n" + stream).replace(b"\ndata: ", b"\ndata:")[1:],
    "comments": lambda stream: b': "usage"\n\n' + stream.replace(b"\n\n", b"\n\n: alive\n\n"),
    "ids": lambda stream: stream.replace(b"\n\n", b"\nid: 7\n\n"),
    "spaced_json": lambda s: respell(s, lambda data: json.dumps(data, separators=(" , ", " : "))),
    "compact_json": lambda s: respell(s, lambda data: json.dumps(data, separators=(",", ":"))),
    "sorted_json": lambda s: respell(s, lambda data: json.dumps(data, sort_keys=True)),
    "many_data_lines": lambda s: respell(
        s, lambda data: json.dumps(data, indent=1).replace("\n", "\ndata: ")
    ),
}


def assert_complete(span):
    assert tokens_of(span) == TOKENS
    assert span.attributes["gen_ai.response.id"] == "reply-1"
    assert span.attributes["prefixcache.ttft"] > 0
    assert "error.type" not in span.attributes


def cut(data, places):
    return [data[a:b] for a, b in zip([0, *places], [*places, len(data)], strict=True)]


def read_in_chunks(api, ways):
    """One span for each list of chunks. No socket lies between, which could join them."""
    ways = list(ways)
    pending = iter(ways)
    headers = {"content-type": "text/event-stream"}
    http = mock_http(lambda _: httpx2.Response(200, headers=headers, content=iter(next(pending))))
    client = api.client(LOOPBACK, http_client=http)
    with instrumented() as recording:
        for _ in ways:
            with api.resource(client).with_streaming_response.create(
                **api.streamed_request
            ) as response:
                response.read()
    assert len(recording.spans) == len(ways)
    return recording.spans


@pytest.mark.parametrize("spelling", ["plain", "crlf"])
def test_a_stream_cut_at_every_byte(api, spelling):
    data = SPELLINGS[spelling](b"".join([api.opening[0], api.tokens[1], *api.closing[-2:]]))
    for span in read_in_chunks(api, (cut(data, [place]) for place in range(1, len(data)))):
        assert_complete(span)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_stream_cut_in_many_places(api, spelling):
    data = SPELLINGS[spelling](b"".join(api.stream))
    chance, places = random.Random(0), range(1, len(data))
    ways = [[], places, *(sorted(chance.sample(places, count)) for count in range(2, 60, 3))]
    for span in read_in_chunks(api, (cut(data, way) for way in ways)):
        assert_complete(span)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_through_the_sdks_parser(caller, api, spelling):
    answer = events(*map(SPELLINGS[spelling], api.stream))
    recording = caller.compare(styles.stream, answer)
    assert len(recording.outcome[-1]) > len(api.tokens)
    assert_complete(recording.span)


def test_a_last_event_with_no_blank_line(api):
    stream = [step for step in api.stream if b"[DONE]" not in step and b"message_stop" not in step]
    [span] = read_in_chunks(api, [[b"".join(stream).rstrip()]])
    assert_complete(span)


def gzipped(chunks):
    packer = zlib.compressobj(wbits=31)
    return [*(packer.compress(c) + packer.flush(zlib.Z_SYNC_FLUSH) for c in chunks), packer.flush()]


@pytest.mark.parametrize("style", [styles.stream, styles.stream_helper, styles.stream_lines])
def test_a_gzipped_stream(caller, api, style):
    answer = events(*gzipped(api.stream), **{"content-encoding": "gzip"})
    assert_complete(caller.compare(style, answer).span)


@pytest.mark.parametrize("style", [styles.create, styles.lazy_parse, styles.lazy_lines])
def test_a_gzipped_whole_reply(caller, api, style):
    chunks = gzipped(cut(json.dumps(api.reply, indent=2).encode(), [40, 41, 200]))
    answer = Answer(chunks, headers={"content-encoding": "gzip"})
    assert tokens_of(caller.compare(style, answer).span) == TOKENS


@pytest.mark.parametrize("content_type", [None, "text/plain", "application/json"])
def test_a_stream_under_the_wrong_content_type(caller, api, content_type):
    assert_complete(caller.compare(styles.stream, Answer(api.stream, 200, content_type)).span)


def test_a_whole_reply_to_a_request_for_a_stream(caller, api):
    span = caller.compare(styles.stream_read, Answer([json.dumps(api.reply).encode()])).span
    assert tokens_of(span) == TOKENS
    assert "prefixcache.ttft" not in span.attributes


def test_a_very_long_event(api):
    long = api.tokens[1].replace(b"rich", b"rich" * 1_000_000)
    data = b"".join([*api.opening, long, long, *api.closing])
    [span] = read_in_chunks(api, [cut(data, range(4096, len(data), 4096))])
    assert_complete(span)
