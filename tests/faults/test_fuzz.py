"""A short, seeded run of benchmarks/fuzz."""

from collections import Counter

import pytest

from benchmarks.fuzz import captures, libraries, sdks


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_damaged_traffic_changes_nothing(first):
    outcomes = sum(map(sdks.check, range(first, first + 10)), Counter())
    assert outcomes.total() == 300
    assert {"miss", "unreported", "no verdict"} <= outcomes.keys()


@pytest.mark.parametrize("seed", [5529, 5531, 5839])
def test_a_block_nested_almost_too_deep_to_read_can_still_be_compared(seed):
    assert sdks.check(seed).total() == 30


def test_damaged_traffic_through_the_http_libraries_changes_nothing():
    outcomes = sum(map(libraries.check, range(8)), Counter())
    assert {"miss", "unreported", "no verdict"} <= outcomes.keys()


def test_a_damaged_capture_is_reported_on_or_refused():
    assert sum(map(captures.check, range(6)), Counter()).keys() == {"read", "refused"}
