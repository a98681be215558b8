"""Each curve is produced by a real prefix cache, and must be given its name."""

from itertools import pairwise

import pytest

from tests.llama.auditor import CALLS, RULES, report
from tests.support.example import APIS
from tests.support.llama import LlamaServer
from tests.support.verdicts import column

TURNS = 8


def converse(api, server, minute=lambda turn: 0):
    """Run a tool loop whose system prompt opens with the time."""
    for turn in range(TURNS):
        system = f"Current time: 2027-03-14 09:{minute(turn):02}:00\n{RULES}"
        results = [(step, report(step)) for step in range(1, turn + 1)]
        CALLS[api](server.url, system, results)
    return server.counts()


@pytest.mark.parametrize("api", APIS)
def test_healthy(llama, telemetry, api):
    counts = converse(api, llama)

    assert all(now.cache_read >= 0.99 * before.input for before, now in pairwise(counts))
    assert column(telemetry.turns, "outcome") == ["cold"] + ["hit"] * (TURNS - 1)
    assert column(telemetry.turns, "pattern")[-1] == "healthy"
    assert set(column(telemetry.turns, "pattern")) == {"undetermined", "healthy"}


@pytest.mark.parametrize("api", APIS)
def test_flat_zero_and_the_tokens_that_a_timestamp_costs(llama, telemetry, api, tmp_path):
    ticking = converse(api, llama, minute=lambda turn: turn)

    assert all(call.cache_read < 0.1 * call.input for call in ticking)
    assert column(telemetry.turns, "pattern")[-1] == "flat_zero"
    assert column(telemetry.turns, "miss.cause") == [None] + ["system_changed"] * (TURNS - 1)
    assert column(telemetry.turns, "miss.change") == [None] + ["timestamp"] * (TURNS - 1)

    missed = column(telemetry.turns, "tokens.missed")[1:]
    with LlamaServer(tmp_path) as fresh:
        still = converse(api, fresh)
    extra = [held.cache_read - moved.cache_read for held, moved in zip(still, ticking, strict=True)]
    assert missed == pytest.approx(extra[1:], rel=0.1)


@pytest.mark.parametrize("api", APIS)
def test_sawtooth(llama, telemetry, api):
    counts = converse(api, llama, minute=lambda turn: turn // 2)

    assert [call.cache_read > call.input / 2 for call in counts] == [False, True] * 4
    assert column(telemetry.turns, "outcome") == ["cold", "hit"] + ["miss", "hit"] * 3
    assert column(telemetry.turns, "pattern")[-1] == "sawtooth"


@pytest.mark.parametrize("api", APIS)
def test_steady_decline(llama, telemetry, api):
    """A progress note that is rewritten in the first result pins the reads to the head."""
    for turn in range(1, TURNS + 1):
        results = [(step, report(step)) for step in range(turn + 3)]
        results[0] = (0, f"{turn} bays done so far. {report(0)}")
        CALLS[api](llama.url, RULES, results)
    counts = llama.counts()

    assert len({call.cache_read for call in counts[1:]}) == 1
    assert all(before.input < now.input for before, now in pairwise(counts))
    assert column(telemetry.turns, "pattern")[-1] == "steady_decline"
    assert column(telemetry.turns, "miss.cause") == [None] + ["history_rewritten"] * (TURNS - 1)


@pytest.mark.parametrize("api", APIS)
def test_a_sliding_window_is_a_steady_decline(llama, telemetry, api):
    for turn in range(TURNS):
        CALLS[api](llama.url, RULES, [(step, report(step)) for step in range(turn, turn + 4)])

    assert column(telemetry.turns, "pattern")[-1] == "steady_decline"
    assert column(telemetry.turns, "miss.cause") == [None] + ["history_trimmed"] * (TURNS - 1)
