"""Patterns from token counts alone, as a plain log gives them."""

import pytest

from otel_prefixcache.engine.verdict.patterns import pattern_of_counts


def pattern(head, growth, turns, read):
    """`read` is given the turn, from 2, and the previous turn's input."""
    counts = [(head + growth, 0)]
    for turn in range(2, turns + 1):
        previous = head + growth * (turn - 1)
        counts.append((previous + growth, read(turn, previous)))
    return pattern_of_counts(counts)


@pytest.mark.parametrize(("head", "growth"), [(1500, 600), (8000, 600), (60_000, 4000)])
@pytest.mark.parametrize(("drops", "expected"), [({4, 8, 12}, "sawtooth"), ({8}, "healthy")])
def test_drops_to_the_head(head, growth, drops, expected):
    assert pattern(head, growth, 14, lambda turn, last: head if turn in drops else last) == expected


@pytest.mark.parametrize(
    ("head", "growth", "jitter"), [(60_000, 600, 0), (60_000, 4000, 400), (1500, 4000, 20)]
)
def test_a_plateau(head, growth, jitter):
    assert pattern(head, growth, 12, lambda turn, _: head - turn % 2 * jitter) == "steady_decline"


@pytest.mark.parametrize("turns", range(5, 30))
def test_reads_that_are_rounded_down_or_leave_a_large_tail_are_healthy(turns):
    assert pattern(30_000, 100, turns, lambda _, last: last // 2048 * 2048) == "healthy"
    assert pattern(60_000, 100, turns, lambda _, last: last - 10_000) == "healthy"
