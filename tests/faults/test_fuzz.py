"""A short, seeded run of benchmarks/fuzz.py."""

from collections import Counter

import pytest

from benchmarks import fuzz


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_damaged_traffic_changes_nothing(first):
    outcomes = sum(map(fuzz.check, range(first, first + 10)), Counter())
    assert outcomes.total() == 300
    assert {"miss", "unreported", "no verdict"} <= outcomes.keys()
