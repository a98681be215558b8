"""The overhead benchmark's cells are what they claim to be. No test here judges a time."""

import pytest

from benchmarks.overhead import driver, targets
from benchmarks.overhead.cells import CELLS
from benchmarks.overhead.contenders import CONTENDERS, OURS
from benchmarks.overhead.results import Measured

# Every kind of cell, and the quicker kinds on every API.
ON_EVERY_API = (
    *("2KB", "2KB-timestamp", "400KB-window", "400KB-edit", "400KB-shuffle"),
    *("400KB-stream", "400KB-stream-async", "image", "oneshot"),
)
QUICK = [
    cell
    for cell in CELLS.values()
    if cell.library == "sdks" and cell.name.split("-", 1)[1] in ON_EVERY_API
]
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
    with driver.started("sdks", [OURS]) as workers:
        yield workers


@pytest.mark.parametrize("cell", QUICK, ids=lambda cell: cell.name)
def test_a_cell_has_its_size_and_gets_the_expected_verdict(workers, cell):
    measured = driver.measure_cell(workers, cell, calls=2)[OURS]
    assert not measured.problems
    assert sorted(sample["bare_first"] for sample in measured.samples) == [False, True]
    assert measured.typical("size") == pytest.approx(NOMINAL_BYTES[cell.size], rel=0.3)


@pytest.mark.parametrize("library", ["litellm", "boto3", "genai"])
def test_every_contender_on_another_library_passes_its_checks(library):
    cells = [cell for cell in CELLS.values() if cell.library == library]
    assert [cell.streamed for cell in cells] == [False, True]
    with driver.started(library, CONTENDERS[library]) as workers:
        for cell in cells:
            row = driver.measure_cell(workers, cell, calls=2)
            assert {name: m.problems for name, m in row.items()} == {name: {} for name in workers}
            assert row[OURS].typical("size") == pytest.approx(4e5, rel=0.1)


def costing(seconds):
    measured = Measured()
    measured.add([{"bare_first": True, "added": seconds, "before_send": 1e-6}], {})
    return measured


@pytest.mark.parametrize(
    ("costs", "verdict"),
    [
        ([1.0, 0.25] * 3, "**met** (geometric mean 0.50x over 6 cells"),
        ([1.0, 0.49] * 3, "**not met** (geometric mean 0.70x over 6 cells"),
        ([0.1] * 5 + [-0.1], "**not met**"),
    ],
)
def test_the_sdks_are_judged_by_the_geometric_mean(costs, verdict):
    names = [name for name, cell in CELLS.items() if cell.library == "sdks" and cell.is_headline]
    peers = {"official": costing(1), "openllmetry": costing(2)}
    rows = {name: {OURS: costing(cost)} | peers for name, cost in zip(names, costs, strict=True)}
    assert verdict in next(targets.verdicts(rows, {}))


def test_a_span_without_tokens_fails_its_check(monkeypatch):
    silent = CONTENDERS["sdks"][OURS]._replace(
        environment=(("OTEL_PREFIXCACHE_GENAI_USAGE", "never"),)
    )
    monkeypatch.setitem(CONTENDERS["sdks"], OURS, silent)
    with driver.started("sdks", [OURS]) as workers:
        measured = driver.measure_cell(workers, CELLS["chat-2KB"], calls=2)[OURS]
    assert measured.problems == {"gen_ai.usage.output_tokens is None, not 50": 2}
