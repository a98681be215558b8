"""Keeps large grids of cases quick. PREFIXCACHE_TEST_EVERY_COMBINATION=1 runs them whole."""

import os
from itertools import product

import pytest

EVERY_COMBINATION = bool(os.environ.get("PREFIXCACHE_TEST_EVERY_COMBINATION"))


def spread(**axes):
    """Parametrises over all the axes but the last, whose values the cases take in turn."""
    *full, last = (list(values) for values in axes.values())
    cases = [
        (*(value for _, value in picks), value)
        for picks in product(*map(enumerate, full))
        for number, value in enumerate(last)
        if EVERY_COMBINATION or number == sum(index for index, _ in picks) % len(last)
    ]
    return pytest.mark.parametrize(
        list(axes), cases, ids=lambda value: str(value) if isinstance(value, tuple) else None
    )
