"""A short, seeded run of benchmarks/fuzz.py."""

from collections import Counter

import pytest

from benchmarks import fuzz


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_damaged_traffic_changes_nothing(first):
    outcomes = sum(map(fuzz.check, range(first, first + 10)), Counter())
    assert outcomes.total() == 300
    assert {"miss", "unreported", "no verdict"} <= outcomes.keys()


@pytest.mark.parametrize("seed", [5529, 5531, 5839])
def test_a_block_nested_almost_too_deep_to_read_can_still_be_compared(seed):
    assert fuzz.check(seed).total() == 30
