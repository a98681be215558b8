"""What the server holds, and what happens when that is not as it was left."""

import json
import re
import zlib

import pytest

from otel_prefixcache.store import sealing, shared
from otel_prefixcache.wire import read_prompt
from tests.support.agents import CLAUDE
from tests.workers.fleet import API_KEY, Player, workers
from tests.workers.traffic import record_one


def on_a_new_worker(server, call, **settings):
    with Player(store=server.url, **settings) as player:
        return player.turn(call)


def test_no_text_name_or_plain_hash_is_stored_and_every_key_expires(server):
    calls = record_one("timestamp", CLAUDE)
    with workers(3, store=server.url, capture_excerpt=True) as route:
        assert list(map(route, calls))[-1]["basis"] == "turn"
    contents = server.contents()
    assert len(contents) > 10
    values = [value for fields in contents.values() for value in fields.values()]
    everything = b" ".join([*contents, *(f for each in contents.values() for f in each), *values])
    last = calls[-1]
    prompt = read_prompt("messages", last.body)
    secrets = {*re.findall(rb"[a-z]{6,}", last.body), last.session.encode(), API_KEY.encode()}
    secrets |= {prompt.digests_of(n, n + 1) for n in range(prompt.end)}
    assert not [secret for secret in secrets if secret in everything]
    assert all(len(zlib.compress(value)) > len(value) for value in values)  # as for random bytes
    assert all(key.startswith(b"prefixcache:") for key in contents)
    assert all(0 < server.client.ttl(key) <= shared.LEAST_KEPT_SECONDS for key in contents)


def test_a_state_outlives_a_long_cache_entry(server, turns):
    body = turns[0].body.replace(b'"ephemeral"', b'"ephemeral","ttl":"24h"')
    on_a_new_worker(server, turns[0]._replace(body=body))
    assert min(map(server.client.ttl, server.contents())) > 24 * 3600


def test_another_secret_shares_no_key(server, turns):
    on_a_new_worker(server, turns[1], hash_key="one")
    first = server.contents()
    assert on_a_new_worker(server, turns[2], hash_key="two")["basis"] == "request"
    assert first.items() < server.contents().items()


def test_another_versions_state_is_ignored(server, turns, monkeypatch):
    on_a_new_worker(server, turns[1])
    monkeypatch.setattr(sealing, "STATE_VERSION", sealing.STATE_VERSION + 1)
    sealing.seal_for.cache_clear()
    try:
        assert on_a_new_worker(server, turns[2])["basis"] == "request"
    finally:
        sealing.seal_for.cache_clear()


@pytest.mark.parametrize("damage", ["cut", "empty", "swapped type"])
@pytest.mark.parametrize("part", ["pointers", "states"])
def test_damaged_values_are_ignored_and_replaced(server, turns, logged, part, damage):
    on_a_new_worker(server, turns[1])
    for key, fields in server.contents().items():
        is_pointer = b"" in fields
        for field, value in fields.items() if is_pointer == (part == "pointers") else ():
            value = b"" if damage == "empty" else value[:-1]
            server.client.delete(key)
            if is_pointer == (damage == "swapped type"):
                server.client.hset(key, field, value)
            else:
                server.client.set(key, value)
    bases = [on_a_new_worker(server, call)["basis"] for call in turns[2:4]]
    assert (bases, logged()) == (["request", "turn"], [])


def long_session(template, turn, turns_read=None):
    """A call with `turn` turns behind it that reads all but the last."""
    messages = [{"role": "user", "content": "Begin. " * 1000}]
    for n in range(turn):
        messages.append({"role": "assistant", "content": f"Step {n}."})
        messages.append({"role": "user", "content": f"At 10:{n % 60:02}, result {n}. " * 10})
    body = {"model": CLAUDE.model, "cache_control": {"type": "ephemeral"}, "messages": messages}
    reply = json.loads(template.reply) | {"content": [{"type": "text", "text": f"Step {turn}."}]}
    turns_read = turns_read or turn
    reply["usage"] = {
        "input_tokens": 0,
        "cache_read_input_tokens": 2000 + 60 * turns_read,
        "cache_creation_input_tokens": 60 * (1 + turn - turns_read),
    }
    return template._replace(body=json.dumps(body).encode(), reply=json.dumps(reply).encode())


def test_a_long_session_moves_and_keeps_little_more_than_what_is_new(server, turns):
    def traffic():
        return server.stat("total_net_input_bytes") + server.stat("total_net_output_bytes")

    for turn in (1000, 1001):
        on_a_new_worker(server, long_session(turns[0], turn))
    keys, reading_the_stats = len(server.contents()), -traffic() + traffic()
    before = traffic()
    found = [on_a_new_worker(server, long_session(turns[0], turn)) for turn in range(1002, 1022)]
    assert [(t["turn"], t["basis"]) for t in found] == [(n + 1, "turn") for n in range(1002, 1022)]
    assert (traffic() - before - reading_the_stats) / 20 < 12_000  # its rows are 80,000 bytes
    assert len(server.contents()) == keys


def test_an_edit_far_back_in_a_long_session_is_placed(server, turns):
    on_a_new_worker(server, long_session(turns[0], 50))
    call = long_session(turns[0], 51, turns_read=7)
    body = call.body.replace(b"10:07, result 7", b"12:31, result 7")
    found = on_a_new_worker(server, call._replace(body=body))
    assert (found["miss.cause"], found["miss.change"]) == ("history_rewritten", "timestamp")
    assert found["miss.path"] == "messages[16].content"


def test_a_state_that_is_evicted_during_a_call_is_written_whole(server, turns):
    def evict():
        player.telemetry.tracer_provider.force_flush()  # the look-up is over
        server.client.flushall()

    with Player(store=server.url) as player:
        player.turn(long_session(turns[0], 100))
        player.while_answering = evict
        player.turn(long_session(turns[0], 101))
    call = long_session(turns[0], 102)
    edited = call._replace(body=call.body.replace(b"result 7.", b"outcome 7."))
    assert on_a_new_worker(server, edited)["basis"] == "turn"
