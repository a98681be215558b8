"""Each threshold in naming a change, from both sides."""

import pytest

from otel_prefixcache.engine.diff.blocks import slight_edit
from otel_prefixcache.engine.diff.changes import compare_text
from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.engine.diff.conversations import _realign
from otel_prefixcache.engine.diff.heads import differ_by_accident
from otel_prefixcache.engine.diff.stretches import shared_stretch, shared_text, sketch
from tests.engine.calls import OPENING, assistant, limit, prompts, rounds, system, user
from tests.support.callers import words


def causes(earlier, later):
    return [each.cause for each in every_break(*prompts(earlier, later))]


def is_slight(old, new):
    earlier, later = prompts([system(old)], [system(new)])
    return slight_edit(earlier, 0, later, 0) is not None


@limit(40, 12)
def test_short_lines_in_common_are_chance(size, within):
    lines = "\n".join(f"{number:0{size}}" for number in range(100))
    assert (shared_text(f"a\n{lines}\nb", f"c\n{lines}\nd")[1] > 0) == within


@limit(4000, 8000)
def test_only_the_ends_of_a_long_text_are_searched(size, within):
    old, new = (words(n, size) + words("fixed", 1500) + words(n + 2, size) for n in range(2))
    assert (shared_text(old, new)[1] > 3000) == within


def test_a_sketch_has_few_keys_yet_finds_a_third_in_common():
    for number in range(5):
        old, new = (
            words((n, number), 2000 + n * 900) + words(number, 2000) + words((number, n), 1000)
            for n in range(2)
        )
        assert set(sketch(old)) & set(sketch(new))
        assert len(sketch(old)) <= 10


@limit(80, 30)
def test_texts_with_no_cuts_are_known_by_a_long_enough_edge(size, within):
    old, new = ("x" * size + letter * 900 for letter in "ab")
    assert bool(set(sketch(old)) & set(sketch(new))) == within


@pytest.mark.parametrize(("blocks", "counted"), [(3, 3), (6, 3)])
def test_only_a_few_differing_blocks_are_compared(blocks, counted):
    earlier, later = prompts(
        *([system(name + words(n, 500)) for n in range(blocks)] for name in "AB")
    )
    assert round(shared_stretch(earlier, later).behind / 2000) == counted


def test_an_excerpt_has_eighty_characters_on_each_side():
    text = words("text", 200)
    excerpt = compare_text("path", f"{text}A{text}", f"{text}B{text}").excerpt
    assert (excerpt.at, len(excerpt.after)) == (80, 160)


@limit(30, 100)
def test_an_id_is_sought_only_near_the_difference(size, within):
    old, new = (f"session id: {'x' * size}{letter} and on" for letter in "pq")
    assert (compare_text("path", old, new).change == "identifier") == within


@limit(1000, 4000)
def test_only_a_short_text_is_parsed_as_json(size, within):
    old, new = (f'{{"a": "{"x" * size}", "b": "{slash}"}}' for slash in ("/", "\\/"))
    assert (compare_text("path", old, new).change == "whitespace") == within


def test_a_long_list_is_sampled_before_it_is_called_reordered():
    items = [f"item{number:04}x" for number in range(400)]
    assert compare_text("", " ".join(items), " ".join(items[::-1])).change == "reordered"
    respelled = [*items[:20], "meti0020x", *items[21:]]  # the same bytes
    assert compare_text("", " ".join(items), " ".join(respelled[::-1])).change != "reordered"


@limit(50, 200)
def test_a_slight_edit_touches_a_tenth(size, within):
    text = words("text", 1000)
    assert is_slight(f"{text} {words('a', size)}", f"{text} {words('b', size)}") == within


@limit(20, 60)
def test_a_short_text_may_be_mostly_stamps(size, within):
    assert is_slight(f"At 07:00 {words('a', size)}", f"At 08:00 {words('b', size)}") == within


@pytest.mark.parametrize("tokens", [700, 3000])
@limit(0.15, 0.45)
def test_a_long_text_under_a_stamp_must_keep_most_phrases(tokens, size, within):
    text, changed = words("text", int(tokens * (1 - size))), int(tokens * size)
    old, new = (f"At 0{n}:00 {text} {words(n, changed)}" for n in (7, 8))
    assert is_slight(old, new) == within


@limit(300, 1000)
def test_a_short_text_is_compared_word_by_word(size, within):
    text = words("text", size)
    assert is_slight(f"At 07:00 {text}", f"At 08:00 {' '.join(text.split()[::-1])}") == within


@limit(40, 150)
def test_a_summary_says_so_near_its_top(size, within):
    old, new = ([OPENING[0], user(f"{words(n, size)} Summary."), *rounds(2)] for n in range(2))
    assert causes(old, new) == ["compaction" if within else "context_changed"]


@limit(120, 30)
def test_a_short_text_in_place_of_messages_is_a_notice(size, within):
    history = rounds(12, tokens=100)
    later = [*OPENING, user(words("instead", size)), *history[6:]]
    assert causes([*OPENING, *history], later) == ["compaction" if within else "history_trimmed"]


@limit(0.3, 0.8)
def test_an_edited_block_is_told_from_a_summary(size, within):
    history = rounds(12, tokens=200)
    edited = assistant(
        history[0]["content"][: int(800 * (1 - size))] + words("new", int(200 * size))
    )
    found = causes([*OPENING, *history], [*OPENING, edited, *history[5:]])
    assert (found[0] == "history_rewritten") == within


@limit(3, 8)
def test_a_few_splices_are_followed(size, within):
    history = rounds(20)
    later = [
        user(m["content"] + " ") if n % 2 and n < 2 * size else m for n, m in enumerate(history)
    ]
    del later[30:34]
    assert ("history_trimmed" in causes([*OPENING, *history], [*OPENING, *later])) == within


@limit(6, 12)
def test_heads_that_are_alike_differ_in_few_blocks(size, within):
    heads = ([system(f"Part {n} at 0{hour}:00.") for n in range(size)] for hour in (7, 8))
    assert differ_by_accident(*prompts(*heads)) == within


def test_a_few_edits_are_described_in_one_layer():
    heads = (
        [*(system(f"Part {n} at 0{hour}:00.") for n in range(9)), user("Go")] for hour in (7, 8)
    )
    assert causes(*heads) == ["system_changed"] * 4


@limit(100, 300)
def test_a_phrase_is_sought_past_a_run_of_figures(size, within):
    old, new = (
        f"07:0{n} " + "".join(("1" * size + words((n, k), 150))[:400] for k in range(12))[6:-1]
        for n in (1, 2)
    )
    assert is_slight(old, new) != within


@limit(300, 900)
def test_only_so_many_repeated_blocks_are_tried_as_a_meeting_place(size, within):
    old, new = [*[1, 2] * size, 1, 3], [9, 1, 3, *[7] * 2 * size]
    assert (_realign(old, new) == (2 * size, 1)) == within
