"""What is left undone for a long text, and that the verdicts do without it."""

import random

import pytest

from otel_prefixcache.engine.diff.changes import compare_text
from otel_prefixcache.engine.diff.stretches import shared_text
from otel_prefixcache.engine.sessions.lookalikes import find_lookalikes
from otel_prefixcache.wire import read_prompt
from tests.engine.calls import RULES, Calls, assistant, exchange, limit, user
from tests.support.callers import words

PREAMBLE = words("preamble", 12_000)


@limit(6000, 10_000)
def test_only_one_of_several_long_texts_is_compared(size, within):
    calls, text = Calls(), words("fixed", size)
    for number in range(3):
        calls.send([RULES, user(f"{words(number, 50)} {text}")])
    prompt = calls.engine.read(exchange([RULES, user(f"Another. {text}")]))
    assert len(find_lookalikes(calls.engine.memory, prompt, None).similar) == (3 if within else 1)


@pytest.mark.parametrize("task", range(3))
@pytest.mark.parametrize(
    "layout",
    [
        lambda task, step: f"{PREAMBLE} Task {task}. {words('entry', 30 * step)} What next?",
        lambda task, step: f"At 07:0{step} {PREAMBLE} Task {task}. {words(task, 30) * step}",
        lambda task, step: (
            f"At 07:0{step} {words((task, 'log'), 12_000)} {words('new', 30 * step)}"
        ),
    ],
    ids=["by its start", "by its reply", "by its sketch"],
)
def test_long_transcripts_that_take_turns_are_told_apart(layout, task):
    calls = Calls()
    for each in range(3):
        calls.send([RULES, user(layout(each, 0))], says=words(each, 30))
    assert len({verdict.session_id for verdict in calls}) == 3
    assert calls.send([RULES, user(layout(task, 1))]).session_id == calls[task].session_id


def test_a_variable_part_is_seen_whichever_long_text_is_compared():
    calls = Calls()
    for start in ("Apples", "Pears", "Apricots"):  # the last begins as the first does
        calls.send([RULES, user(f"{start} {words(start, 20)} {PREAMBLE}")], (13_500, 1408))
    assert [verdict.outcome for verdict in calls] == ["hit", "hit", "miss"]


def test_shared_text_is_counted_in_bytes_in_any_script():
    text = "".join(random.Random(0).choices("荷物を確認して配る ab", k=60_000))
    assert shared_text(f"{text}1", f"{text}2")[0] == pytest.approx(len(text.encode()), rel=0.02)


@limit(700, 1300)
def test_only_so_many_short_lines_are_passed_over(size, within):
    old, new = (f"{n}\n" * size + words("fixed", 1500) + f"{n}\n" * size for n in range(2))
    assert (shared_text(old, new)[1] > 3000) == within


def test_long_items_with_nothing_between_them_can_be_reordered():
    items = [f"<{number:09}/>" for number in random.Random(0).sample(range(10**9), 400)]
    old, new = ("Items:" + "".join(each) for each in (items, items[::-1]))
    assert compare_text("", old, new).change == "reordered"


@limit(30, 90)
def test_a_notice_of_a_cut_is_short(size, within):
    text = words("text", 600)
    cut = f"{text[:500]}[truncated] {words('notice', size)}{text[-500:]}"
    assert (compare_text("", text, cut).change == "truncated") == within


@limit(30, 8)
def test_a_text_that_was_cut_keeps_its_start_and_not_its_end(size, within):
    text = words("text", 600)
    assert (compare_text("", text, text[:size] + "#").change == "truncated") == within
    cut = f"{text[:500]}#{text[-size:]}"
    assert (compare_text("", text, cut).change == "edited") == within


@pytest.mark.parametrize(("gone", "come"), [(150, 1), (1000, 200), (80, 1), (1000, 300)])
def test_a_cut_takes_far_more_than_it_leaves_in_its_place(gone, come):
    start = words("text", 20)
    change = compare_text("", start + "?" * gone, start + "#" * come).change
    assert change == ("truncated" if (gone, come) in ((150, 1), (1000, 200)) else "edited")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("荷物" * 5000, True),
        ("荷物" * 3000, False),
        ("\n" * 10_000, False),
        ("é" + "e" * 10_000, False),
    ],
    ids=["escaped", "short", "ascii", "few escapes"],
)
def test_a_stored_request_keeps_a_text_that_is_slow_to_decode_and_counts_it(text, kept):
    call = exchange([user(text), user(words("more", 50))])
    early, late = (read_prompt("chat", call.request).source for _ in range(2))
    first = early.block(0)
    assert (early.size >= len(call.request) + 2 * len(text)) == kept
    assert (early.block(0) is first) == kept
    assert (early.block(0).text(), early.block(1).text()) == (text, words("more", 50))
    assert late.size == len(call.request)
    assert late.block(0) is not late.block(0)


@limit(3, 6)
def test_only_a_few_openers_above_one_script_are_compared(size, within):
    calls, script = Calls(says="Done."), [assistant("Done."), user("Go on.")] * 3
    for number in range(size):
        for resent in (script[:-2], script):
            calls.send([RULES, user(f"At 07:00 {words(number, 500)}"), *resent])
    calls.send([RULES, user(f"At 07:05 {words(0, 500)}"), *script])
    assert calls.joined == within


@pytest.mark.parametrize("letters", ["abcdefgh ", "荷物を確認して配る。"])
@pytest.mark.parametrize(("kept", "joins"), [(9, True), (5, False)])
def test_as_much_of_a_transcript_must_be_kept_in_any_script(letters, kept, joins):
    lines = ["".join(random.Random(n).choices(letters, k=400)) for n in range(30)]
    calls = Calls()
    calls.send([RULES, user("\n".join(lines[:10]))])
    calls.send([RULES, user("\n".join([*lines[20 : 30 - kept], *lines[10 - kept : 11]]))])
    assert calls.joined == joins
