"""A store that is slow, full, down or wrongly set never costs a call or a span."""

import sys
import threading
import time

import pytest

from otel_prefixcache import session
from otel_prefixcache.capture.sharing import courier
from tests.support.programs import free_port
from tests.support.valkey_server import ValkeyServer
from tests.workers.fleet import Player, worker

PATIENT = "?socket_timeout=60"
PASSWORD = "hunter2-Zq"


def errors(player):
    return player.telemetry.total("prefixcache.errors", {"prefixcache.stage": "store"})


def elsewhere(server, *calls):
    with Player(store=server.url) as player:
        return [player.turn(call) for call in calls]


def test_a_server_that_never_answers(relay, turns, logged):
    relay.open.clear()
    with Player(store=relay.url) as player:
        found = [player.turn(call) for call in turns]
        assert errors(player) == len(turns)
    assert [turn["turn"] for turn in found] == [call.turn for call in turns]
    assert found[-1]["miss.change"] == "timestamp"
    [line] = logged()
    assert "did not answer in time" in line


def test_calls_return_while_the_store_has_not_answered(server, relay, turns):
    elsewhere(server, turns[0])
    relay.open.clear()
    with Player(store=relay.url + PATIENT) as player:
        for call in turns[1:4]:
            player.call(call)
        returned = time.time_ns()
        assert player.telemetry.spans == []
        relay.open.set()
        player.telemetry.tracer_provider.force_flush()
        assert [(t["turn"], t["basis"]) for t in player.telemetry.turns] == [
            (number, "turn") for number in (2, 3, 4)
        ]
        assert max(span.end_time for span in player.telemetry.spans) <= returned


def test_a_span_ends_with_its_call_if_the_store_answers_before_the_provider(server, turns):
    elsewhere(server, turns[0])
    with Player(store=server.url) as player:
        player.while_answering = lambda: time.sleep(1)
        player.call(turns[1])
        assert player.telemetry.turns[0]["basis"] == "turn"


@pytest.mark.parametrize("ending", ["force_flush", "shutdown", "metrics", "uninstrument"])
def test_a_span_that_waits_for_the_store_is_never_lost(relay, turns, ending, monkeypatch):
    monkeypatch.setattr(courier, "LONGEST_WAIT_SECONDS", 0.1)
    relay.open.clear()
    with Player(store=relay.url + PATIENT) as player:
        telemetry = player.telemetry
        player.call(turns[3])
        {
            "force_flush": telemetry.tracer_provider.force_flush,
            "shutdown": telemetry.tracer_provider.shutdown,
            "metrics": telemetry.meter_provider.force_flush,
            "uninstrument": telemetry.uninstrument,
        }[ending]()
        [turn] = telemetry.turns
        assert (turn["basis"], turn["outcome"], errors(player)) == ("request", "miss", 1)


def test_uninstrument_takes_back_the_thread_and_the_hooks(server, turns):
    before = set(threading.enumerate())
    with Player(store=server.url) as player:
        player.turn(turns[0])
        [thread] = set(threading.enumerate()) - before
    thread.join(30)
    assert not thread.is_alive()
    assert not {"force_flush", "shutdown"} & vars(player.telemetry.tracer_provider).keys()


def test_a_forked_child_leaves_the_parents_waiting_span_alone(relay, turns):
    relay.open.clear()
    with Player(store=relay.url + PATIENT) as player:
        player.call(turns[0])
        with worker(player) as ask:
            relay.open.set()
            player.telemetry.tracer_provider.force_flush()
            assert ask(turns[1])["basis"] == "turn"  # and it is the child's only span
        assert len(player.telemetry.spans) == 1
        player.telemetry.exporter.clear()
        assert player.turn(turns[2])["basis"] == "turn"


def test_the_queue_is_bounded(relay, turns, monkeypatch):
    monkeypatch.setattr(courier, "MOST_QUEUED", 4)
    monkeypatch.setattr(courier, "LONGEST_WAIT_SECONDS", 60)
    relay.open.clear()
    with Player(store=relay.url + PATIENT) as player:
        for call in turns:
            player.call(call)
        assert len(player.telemetry.spans) == len(turns) - 4
        relay.open.set()
    assert len(player.telemetry.spans) == len(turns)


def test_a_task_is_counted_after_its_waiting_call(relay, turns):
    relay.open.clear()
    with Player(store=relay.url + PATIENT) as player:
        with session("order") as task:
            player.call(turns[0])
            task.succeeded()
        relay.open.set()
        player.telemetry.meter_provider.force_flush()
        total = player.telemetry.total
        assert total("prefixcache.task.cost.usd") == total("prefixcache.cost.usd") > 0


def test_a_server_that_comes_back_is_used_again(server, turns, logged):
    with Player(store=server.url) as player:
        player.turn(turns[0])
        server.kill()
        assert player.turn(turns[1])["basis"] == "turn"
        server.start()
        time.sleep(courier.FIRST_PAUSE_SECONDS)
        player.turn(turns[2])
        assert errors(player) == 1
    assert elsewhere(server, turns[3])[0]["basis"] == "turn"
    [line] = logged()
    assert "the connection failed" in line


def test_an_idle_connection_that_was_closed_is_no_failure(server, turns, logged):
    with Player(store=server.url) as player:
        player.turn(turns[0])
        assert server.client.client_kill_filter(_type="normal", skipme=True) == 1
        player.turn(turns[1])
        assert (errors(player), logged()) == (0, [])


def test_a_full_server(server, turns, logged):
    server.client.config_set("maxmemory", 1)
    with Player(store=server.url) as player:
        assert [player.turn(call)["turn"] for call in turns[:3]] == [1, 2, 3]
        assert errors(player) == 3
        server.client.config_set("maxmemory", 0)
        time.sleep(2 * courier.FIRST_PAUSE_SECONDS)
        player.turn(turns[3])
    assert elsewhere(server, turns[4])[0]["basis"] == "turn"
    [line] = logged()
    assert "it is full" in line


def test_a_password(turns, logged):
    with ValkeyServer("--requirepass", "p@ss/word") as server:
        server.url = f"valkey://:p%40ss%2Fword@127.0.0.1:{server.port}/3"
        elsewhere(server, turns[0])
        assert (elsewhere(server, turns[1])[0]["basis"], logged()) == ("turn", [])
        server.url = f"valkey://:{PASSWORD}@127.0.0.1:{server.port}"
        assert elsewhere(server, turns[2])[0]["basis"] == "request"
    [line] = logged()
    assert "refused the user name or password" in line
    assert PASSWORD not in line


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:{port}",
        "http://:{password}@127.0.0.1:{port}",
        "redis://:{password}#x@127.0.0.1:{port}",
        "redis://:{password}/x@127.0.0.1:{port}",
        "redis://:{password}@127.0.0.1:port",
        "redis://:{password}@127.0.0.1:{port}?colour=red",
        "redis://:{password}@",
    ],
)
def test_a_bad_url_is_one_line_without_the_password(url, turns, logged):
    with Player(store=url.format(password=PASSWORD, port=free_port())) as player:
        assert [player.turn(call)["turn"] for call in turns[:2]] == [1, 2]
    [line] = logged()
    assert line.startswith("OTEL_PREFIXCACHE_STORE is ignored: it is not a URL like")
    assert PASSWORD not in line


def test_without_the_extra(server, turns, logged, monkeypatch):
    for name in ("capture.sharing.calls", "capture.sharing.courier", "store.server"):
        monkeypatch.delitem(sys.modules, f"otel_prefixcache.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "valkey", None)
    assert len(elsewhere(server, *turns[:2])) == 2
    [line] = logged()
    assert "Install otel-prefixcache[store]" in line


def test_with_no_secret_nothing_is_stored_until_there_is_a_hash_key(server, turns, logged):
    with Player(api_key="EMPTY", store=server.url) as player:
        assert [player.turn(call)["turn"] for call in turns[:2]] == [1, 2]
    [line] = logged()
    assert "Set OTEL_PREFIXCACHE_HASH_KEY" in line
    assert server.contents() == {}
    for call in turns[:2]:
        with Player(api_key="EMPTY", store=server.url, hash_key="shared") as player:
            found = player.turn(call)
    assert found["basis"] == "turn"
