"""Percentiles, and the split of TTFT into queueing and prefill."""

import math
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import accumulate, combinations
from random import Random
from statistics import median

from msgspec import Struct

from otel_prefixcache.logs.recording import Point

_MIN_TURNS = 10
_MAX_SAMPLE, _LARGEST = 300, 10
_MIN_SPREAD = 500  # uncached tokens between the third smallest turn and the third largest
_MIN_AGREEMENT = 0.85


class Fit(Struct, frozen=True):
    """TTFT as `queueing_s + prefill_s_per_token * uncached tokens`."""

    queueing_s: float  # everything that does not grow with the prompt, the network included
    prefill_s_per_token: float
    turns: int


def percentiles(values: Iterable[float | None], *shares: float) -> list[float | None]:
    """By nearest rank, so that each figure is one that was observed."""
    known = sorted([value for value in values if value is not None])
    return [known[math.ceil(share * len(known)) - 1] if known else None for share in shares]


def fit_ttft(points: Sequence[Point]) -> Fit | None:
    """A line through TTFT against uncached tokens, or None if the data does not show one.

    The slope is the median over pairs of turns, weighted by how far apart they are. Least
    squares would follow the few calls that waited long in a queue.
    """
    timed = [p for p in points if p.ttft is not None and p.input and p.cache_read is not None]
    if len(timed) < _MIN_TURNS:
        return None
    chosen = timed
    if len(timed) > _MAX_SAMPLE:
        # Misses can be rare, and they are what fixes the slope: always keep the largest turns.
        chosen = Random(0).sample(timed, _MAX_SAMPLE) + nlargest(_LARGEST, timed, key=_uncached)
    sample = sorted((_uncached(point), point.ttft or 0.0) for point in chosen)
    if sample[-3][0] - sample[2][0] < _MIN_SPREAD:
        return None

    slopes = sorted(
        ((y2 - y1) / (x2 - x1), x2 - x1)
        for (x1, y1), (x2, y2) in combinations(sample, 2)
        if x2 > x1
    )
    weights = list(accumulate(weight for _, weight in slopes))
    if sum(weight for slope, weight in slopes if slope > 0) < _MIN_AGREEMENT * weights[-1]:
        return None
    slope = next(
        s for (s, _), below in zip(slopes, weights, strict=True) if below * 2 >= weights[-1]
    )
    return Fit(max(0.0, median(y - slope * x for x, y in sample)), slope, len(timed))


def _uncached(point: Point) -> int:
    return max(0, (point.input or 0) - (point.cache_read or 0))
