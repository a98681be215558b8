"""The overhead benchmark's cells are what they claim to be. No test here judges a time."""

import pytest

from benchmarks.overhead import driver
from benchmarks.overhead.cells import CELLS
from benchmarks.overhead.contenders import CONTENDERS, FLOOR, OURS
from benchmarks.overhead.results import fastest_peer

# Every kind of cell, and the quicker kinds on every API.
ON_EVERY_API = (
    *("2KB", "2KB-timestamp", "400KB-window", "400KB-edit", "400KB-shuffle"),
    *("400KB-stream", "400KB-stream-async", "image", "oneshot"),
)
QUICK = [cell for cell in CELLS.values() if cell.name.split("-", 1)[1] in ON_EVERY_API]
QUICK += [CELLS["messages-tiny"], CELLS["messages-4MB"], CELLS["messages-2KB-1000sessions"]]
NOMINAL_BYTES = {
    "2KB": 2e3,
    "400KB": 4e5,
    "4MB": 4e6,
    "image": 3e6,
    "tiny": 1.4e5,
    "oneshot": 1.2e5,
}


@pytest.fixture(scope="module")
def workers():
    with driver.started([OURS]) as workers:
        yield workers


@pytest.mark.parametrize("cell", QUICK, ids=lambda cell: cell.name)
def test_a_cell_has_its_size_and_gets_the_expected_verdict(workers, cell):
    measured = driver.measure_cell(workers, cell, calls=2)[OURS]
    assert not measured.problems
    assert sorted(sample["bare_first"] for sample in measured.samples) == [False, True]
    assert measured.typical("size") == pytest.approx(NOMINAL_BYTES[cell.size], rel=0.3)


def test_the_floor_records_tokens_and_is_no_peer():
    with driver.started([FLOOR]) as workers:
        row = driver.measure_cell(workers, CELLS["chat-2KB"], calls=2)
    assert not row[FLOOR].problems
    assert fastest_peer(row) is None


def test_a_span_without_tokens_fails_its_check(monkeypatch):
    silent = CONTENDERS[OURS]._replace(environment=(("OTEL_PREFIXCACHE_GENAI_USAGE", "never"),))
    monkeypatch.setitem(CONTENDERS, OURS, silent)
    with driver.started([OURS]) as workers:
        measured = driver.measure_cell(workers, CELLS["chat-2KB"], calls=2)[OURS]
    assert measured.problems == {"gen_ai.usage.output_tokens is None, not 50": 2}
