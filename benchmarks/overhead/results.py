"""Paired timings, reduced to figures. All times are in seconds."""

from collections import Counter
from math import inf, sqrt
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.overhead.contenders import PEERS

# A median's standard error is this many median absolute deviations, over the root of the count.
_ERROR_PER_DEVIATION = 1.4826 * 1.2533


class Startup(NamedTuple):
    after_sdks: float
    before_sdks: float
    unwanted: list[str]  # SDKs that it imported though the program did not


class Measured:
    """One contender in one cell."""

    def __init__(self):
        self.samples = []
        self.problems = Counter()

    def add(self, samples, problems):
        self.samples += samples
        self.problems.update(problems)

    def typical(self, field="added"):
        """A pair's second call finds warmer caches, so each order gets its own median."""
        return fmean(map(median, self._by_order(field)))

    def error(self, field="added"):
        """The standard error of `typical`."""
        deviations = []
        for values in self._by_order(field):
            middle = median(values)
            deviations += (abs(value - middle) for value in values)
        return _ERROR_PER_DEVIATION * median(deviations) / sqrt(len(deviations))

    def _by_order(self, field):
        orders = {sample["bare_first"] for sample in self.samples}
        return [[s[field] for s in self.samples if s["bare_first"] == order] for order in orders]


def fastest_peer(row):
    """The least added time of any peer whose spans passed their checks, or None."""
    sound = [m.typical() for name, m in row.items() if name in PEERS and not m.problems]
    return min(sound, default=None)


def ratio(value, base):
    """A figure that noise has taken to zero or below can only count against us."""
    return value / base if min(value, base) > 0 else inf
