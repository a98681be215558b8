"""The kind of a change, from hashes of the earlier text."""

from random import Random

import pytest

from otel_prefixcache.engine.diff.prints import change_since, print_of_text
from tests.support.agents import prose

RUN = "3fa85f64-5717-4562-b3fc-2c963f66afa6"
BEFORE, AFTER = prose(Random(1), 700), prose(Random(2), 700)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("It is 2027-01-02T09:59:59Z.", "It is 2027-01-02T10:00:07Z.", "timestamp"),
        ("Il est 9:05, déjà.", "Il est 11:50, déjà.", "timestamp"),
        ("Run 3fa85f64-5717-4562-b3fc.", "Run 9c1e07ab-22d4-4f0e-8a61.", "identifier"),
        ("Today is Saturday, January 2, 2027.", "Today is Sunday, January 3, 2027.", "timestamp"),
        ("trace req_011CQx7hT2vB9", "trace req_011CRa4mW8kZ3", "identifier"),
        ("Since 2027-01-02, 12 steps are left.", "Since 2027-01-02, 11 steps are left.", None),
        ("Since 2027-01-02, be brief.", "Since 2027-01-02, be short.", None),
        ("Limit 5.0 at 10:30.", "Limit 5 at 10:30.", None),
        ("Limit 5 for req_011CQx7hT2vB9.", "Limit 5.0 for req_011CQx7hT2vB9.", None),
        ("At 10:30: 1 2 3 4 5 6 7 8 12 left.", "At 10:30: 1 2 3 4 5 6 7 8 11 left.", None),
        (
            f"At 07:00:00. Run {RUN}.",
            "At 07:00:00. Run 9c1e07ab-22d4-4f0e-8a61-5be0c7d1f2a9.",
            "identifier",
        ),
        (f"2027-01-02 07:00:00. Run {RUN}.", f"2027-01-02 07:01:09. Run {RUN}.", "timestamp"),
        ("a: 1", "a:\n  1", "whitespace"),
        ("alpha, beta, gamma", "gamma, alpha, beta", "reordered"),
        ("You have 12 coins.", "You have 21 coins.", None),
        ("Be brief.", "Be thorough.", None),
        ("Be brief.", "", None),
    ],
)
@pytest.mark.parametrize("around", [("", AFTER), (BEFORE, AFTER)], ids=["top", "middle"])
def test_a_change_inside_a_text(old, new, change, around):
    assert change_since(print_of_text(f" {old} ".join(around)), f" {new} ".join(around)) == change


@pytest.mark.parametrize(
    ("new", "change"),
    [
        (BEFORE + " And more.", "added"),
        (BEFORE[:300], "truncated"),
        (BEFORE[:1500] + "... [truncated]", "truncated"),
        (AFTER[:300], None),
        (BEFORE, None),
        ("", None),
    ],
    ids=range(6),
)
def test_a_change_of_length(new, change):
    assert change_since(print_of_text(BEFORE), new) == change


@pytest.mark.parametrize("other", [AFTER, AFTER[:-5]], ids=["as long", "shorter"])
def test_a_timestamp_does_not_make_two_texts_one(other):
    earlier = print_of_text(f"It is 10:01. {BEFORE[: len(AFTER)].upper()}")
    assert change_since(earlier, f"It is 10:02. {other}") is None
