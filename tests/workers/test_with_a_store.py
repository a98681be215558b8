"""With a store, randomly routed turns get what one process would give them."""

import pytest

from tests.support.valkey_server import ValkeyServer
from tests.workers import fleet


@pytest.fixture
def server():
    with ValkeyServer() as server:
        yield server


def assert_matches(calls, expected, found):
    score = fleet.score(calls, expected, found)
    print(score)
    shares = score.lost_tokens, score.right_causes, score.patterns, score.whole_sessions
    assert min(*shares, score.changes) >= 0.95
    assert score.wrong_causes <= 0.01


def test_16_workers(server, calls, in_one_process):
    assert_matches(calls, in_one_process, fleet.on_workers(calls, 16, store=server.url))


@pytest.fixture
def responses(calls, in_one_process):
    """One API's calls, with what one process makes of them."""
    chosen = [n for n, call in enumerate(calls) if call.path.endswith("responses")]
    return [calls[n] for n in chosen], [in_one_process[n] for n in chosen]


def test_a_process_per_turn(server, responses):
    calls, expected = responses
    assert_matches(calls, expected, fleet.on_a_process_each(calls, store=server.url))


def test_turns_that_start_before_the_last_one_is_written(server, responses):
    back_to_back = sorted(zip(*responses, strict=True), key=lambda pair: pair[0].session)
    calls, expected = map(list, zip(*back_to_back, strict=True))
    found = fleet.on_hurried_workers(calls, 16, latency=0.03, store=server.url)
    assert_matches(calls, expected, found)


def test_killing_the_server_in_mid_run_loses_no_span(server, calls, in_one_process):
    def killing_halfway():
        yield from calls[: len(calls) // 2]
        server.kill()
        yield from calls[len(calls) // 2 :]

    with fleet.workers(16, store=server.url) as route:
        found = list(map(route, killing_halfway()))
    score = fleet.score(calls, in_one_process, found)
    assert score.lost_tokens >= 0.85
    assert score.wrong_causes <= 0.03
    assert "request" in {turn.get("basis") for turn in found[len(calls) // 2 :]}
