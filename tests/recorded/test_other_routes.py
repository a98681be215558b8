"""Recorded Bedrock and Gemini traffic gives the tokens that it reports, and no false alarm.

The expectations come from the standard library's JSON parser and botocore's event-stream parser,
and share nothing with our readers.
"""

import base64
import json
import re
from collections import Counter
from itertools import pairwise

import pytest
from botocore.eventstream import EventStreamBuffer

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.engine.pricing.prices import PriceBook
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.wire import reply_reader, urls

# input, read, written, output
READ_OFF = {"rig-989a2942cb": (27, 27, 0, 48)}


def body_of(recorded):
    if "response_base64" in recorded:
        return base64.b64decode(recorded["response_base64"])
    return recorded["response"].encode()


def documents(recorded):
    if "response_base64" in recorded:
        frames = EventStreamBuffer()
        frames.add_data(body_of(recorded))
        payloads = [json.loads(frame.payload) for frame in frames]
        return [json.loads(base64.b64decode(p["bytes"])) if "bytes" in p else p for p in payloads]
    text = recorded["response"].strip()
    if text[0] in "[{":
        return json.loads(text) if text[0] == "[" else [json.loads(text)]
    return [json.loads(data) for data in re.findall(r"^data: (\{.*)", text, re.MULTILINE)]


def expected_tokens(recorded):
    usage = {}
    for document in documents(recorded):
        for holder in (document, *map(document.get, ("message", "metadata", "interaction"))):
            if isinstance(holder, dict):
                usage |= holder.get("usage") or holder.get("usageMetadata") or {}

    def total(*names):
        return sum(usage.get(name) or 0 for name in names)

    def first(*names):
        return next(filter(None, map(usage.get, names)), 0)

    if "googleapis" in recorded["url"]:
        if not first("promptTokenCount", "total_input_tokens"):
            return 0, 0, 0, 0  # counts of output alone are not a usage
        return (
            total("promptTokenCount", "toolUsePromptTokenCount")
            + total("total_input_tokens", "total_tool_use_tokens"),
            first("cachedContentTokenCount", "total_cached_tokens"),
            0,
            total("candidatesTokenCount", "thoughtsTokenCount")
            + total("total_output_tokens", "total_thought_tokens"),
        )
    read = first("cacheReadInputTokens", "cacheReadInputTokenCount", "cache_read_input_tokens")
    written = first(
        "cacheWriteInputTokens", "cacheWriteInputTokenCount", "cache_creation_input_tokens"
    )
    fresh = first("inputTokens", "input_tokens", "prompt_tokens")
    output = first("outputTokens", "output_tokens", "completion_tokens")
    return fresh + read + written, read, written, output


def tokens_of(turn):
    usage = turn.reply.usage
    counts = usage and (usage.input, usage.cache_read, usage.cache_creation, usage.output)
    return tuple(count or 0 for count in counts or [0] * 4)


def exchange_of(recorded, piece=None):
    """None unless it is a model call. With `piece`, a stream comes that much at a time."""
    request, body = recorded["request"].encode(), body_of(recorded)
    target = urls.recognise(recorded["url"]) if "method" not in recorded else None
    target = target and target.for_body(request)
    if not target:
        return None
    reader = reply_reader(target.api, b"", bool(piece) and target.streamed, float)
    if recorded["status"] == 200:
        for start in range(0, len(body), piece or len(body)):
            reader.feed(body[start : start + (piece or len(body))])
    reply = reader.finish()
    assert not reader.unreadable, recorded["url"]
    return Exchange(
        api=target.api,
        server=target.server,
        route=target.route,
        request=request,
        reply=reply,
        error=None if recorded["status"] == 200 else str(recorded["status"]),
    )


@pytest.fixture(scope="module")
def recordings(recorded):
    return {each["id"]: each["exchanges"] for each in recorded("other-exchanges.jsonl.gz")}


@pytest.fixture(scope="module")
def calls(recordings):
    """By recording, each model call as it was recorded, as an exchange, and as a turn."""
    found, prices = {}, PriceBook()
    for name, exchanges in recordings.items():
        engine = Engine(prices=prices)
        pairs = [(each, exchange_of(each)) for each in exchanges]
        found[name] = [(each, it, engine.turn(it)) for each, it in pairs if it]
    return found


@pytest.mark.parametrize("name", READ_OFF)
def test_the_expectations_agree_with_counts_read_off_the_recordings(recordings, name):
    assert READ_OFF[name] in map(expected_tokens, recordings[name])


def test_only_cache_upkeep_and_text_completions_are_left_out(recordings):
    kinds = Counter()
    for each in (each for exchanges in recordings.values() for each in exchanges):
        if exchange := exchange_of(each):
            kinds[exchange.api] += 1
        else:
            assert "cachedContents" in each["url"] or "messages" not in json.loads(each["request"])
    assert kinds == {
        "converse": 216,
        "messages": 46,
        "chat": 2,
        "generate_content": 285,
        "interactions": 14,
    }


def test_every_call_is_read_and_has_its_tokens(calls):
    answered = [(n, *call) for n, each in calls.items() for call in each if not call[1].error]
    assert len(answered) > 500
    for name, recorded, exchange, turn in answered:
        assert turn.verdict, name
        assert tokens_of(turn) == expected_tokens(recorded), name
        assert exchange_of(recorded, piece=37).reply.usage == exchange.reply.usage, name


def test_every_block_can_be_found_again(calls):
    for name, each in calls.items():
        for _, exchange, _ in each:
            prompt, body = Engine().read(exchange), json.loads(exchange.request)
            for index in range(prompt.end if prompt else 0):
                value = body
                for key, number in re.findall(r"(\w+)|\[(\d+)\]", prompt.path(index)):
                    value = value[key or int(number)]
                assert value is not None, name


def test_no_account_or_project_is_kept(calls):
    for each in calls.values():
        for _, exchange, turn in each:
            assert "REDACTED" not in repr((exchange.route, turn.server, turn.model))


def test_no_full_read_is_a_miss(calls):
    outcomes, alone = Counter(), Counter()
    for each in calls.values():
        for (*_, earlier), (_, exchange, later) in pairwise(each):
            (before, *_), (_, read, *_) = tokens_of(earlier), tokens_of(later)
            if read >= 0.9 * before > 0:
                outcomes[later.verdict.outcome] += 1
                alone[Engine().turn(exchange).verdict.outcome] += 1
    assert outcomes.keys() == alone.keys() == {"hit"}
    assert outcomes.total() > 20


def test_no_gemini_call_is_a_miss_when_judged_alone(calls):
    for name, each in calls.items():
        for recorded, exchange, turn in each:
            if "googleapis" in recorded["url"] and turn.verdict:
                assert Engine().turn(exchange).verdict.outcome != "miss", name
