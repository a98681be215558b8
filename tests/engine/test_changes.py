"""The kind of a change does not depend on the shortcuts that rule kinds out."""

import json

import pytest

from otel_prefixcache.engine.diff.changes import compare_text

RECORD = {"名前": "東京", "città": "Zürich", "size": 1000}
CHANGES = [
    ("at 09:59:58 today", "at 10:00:03 today", "timestamp"),
    ("at 09:12 today", "at 09:21 today", "timestamp"),
    ("ports 80 443 8080", "ports 8080 80 443", "reordered"),
    ("share 0.5 of it", "share 0.50 of it", "number_format"),
    ("limit 1000, rate 0.00001", "limit 1e3, rate 1E-05", "number_format"),
    ("limit 1000, rate 2", "limit 1e3, rate 3", "edited"),
    ("one two\nthree", "one  two three", "whitespace"),
    ("苹果, 香蕉, 橙子", "橙子, 苹果, 香蕉", "reordered"),
    ("苹果, 香蕉, 橙子", "葡萄, 苹果, 香蕉", "edited"),
    (json.dumps(RECORD), json.dumps(dict(reversed(RECORD.items()))), "key_order"),
    (json.dumps(RECORD, ensure_ascii=False), json.dumps(dict(sorted(RECORD.items()))), "key_order"),
    ('{"名": "東", "前": 1}', json.dumps({"前": 1, "名": "東"}), "key_order"),
]


@pytest.mark.parametrize(("old", "new", "change"), CHANGES)
def test_either_way_round(old, new, change):
    assert compare_text("system", old, new).change == change
    assert compare_text("system", new, old).change == change


@pytest.mark.parametrize("rest", [1000, 300_000])
@pytest.mark.parametrize("ahead", [1000, 95_000, 105_000])
def test_an_edit_among_new_spaces_is_seen_within_reach_of_either_end(ahead, rest):
    def text(word, space):
        words = [*["some"] * (ahead // 5), word, *["more"] * (rest // 5)]
        return f"Start{space}{' '.join(words)}{space}end"

    expected = "whitespace" if min(ahead, rest) > 100_000 else "edited"
    old, new = text("cat", " "), text("dog", "\n\n")
    assert compare_text("", old, new).change == expected
    assert compare_text("", old[::-1], new[::-1]).change == expected


def test_a_number_format_is_checked_through_deep_indentation():
    def text(last):
        return "".join(f"{' ' * 50}price {each}\n" for each in [*last[:1] * 150, *last[1:], "9"])

    assert (
        compare_text("", text(["1", "2", "3"]), text(["1.0", "2", "3.0"])).change == "number_format"
    )
    assert compare_text("", text(["1", "2", "3"]), text(["1.0", "5", "3.0"])).change == "edited"
