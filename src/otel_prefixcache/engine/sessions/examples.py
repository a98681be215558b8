"""Tells one-shot calls that draw worked examples from one pool from two turns of one session."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import count_replies, slight_edit
from otel_prefixcache.engine.diff.comparison import Comparison
from otel_prefixcache.engine.sessions.evidence import answer_in
from otel_prefixcache.engine.sessions.replies import SUMMARY_BLOCKS, is_repeated
from otel_prefixcache.model.prompt import ASSISTANT, Prompt
from otel_prefixcache.model.state import SessionState

_MOST_QUESTION_BLOCKS: Final = 3


def has_other_examples(comparison: Comparison, state: SessionState) -> bool:
    """Whether the later call has some of the earlier one's examples, but not its outcome."""
    old, new = comparison.earlier, comparison.later
    if not (new.source and state.reply.leads and old.opening < old.open_end < old.end):
        return False
    if (
        comparison.shared >= old.open_end
        and count_replies(new, old.open_end + comparison.shift) < 2
    ):
        return False  # one reply more is a next turn, whatever became of the question
    examples = set(old.column("identity", old.opening, old.open_end))
    history = new.column("identity", new.opening, new.open_end)
    if examples.isdisjoint(history):
        return False  # as after a summary
    asked = set(old.column("identity", old.open_end)) - examples
    if asked.intersection(history) or asked.issubset(new.column("identity", new.open_end)):
        return False
    quoting = list(range(new.opening, min(new.end, new.opening + SUMMARY_BLOCKS)))
    if (answer := answer_in(state, new)) is not None:
        if state.reply.calls_tool or _is_asked_again(old, new, answer - 1, examples):
            return False
        quoting.append(answer)
    return not any(is_repeated(state.reply, new.source.block(i).text()) for i in quoting)


def _is_asked_again(old: Prompt, new: Prompt, index: int, examples: set[int]) -> bool:
    """Whether this block is the last question of `old`, edited or without its context.

    The reply after it cannot tell, since a label such as "spam" answers examples too.
    """
    if index < new.opening or new.roles[index] == ASSISTANT or new.row(index).identity in examples:
        return False
    if not (old.source and new.source):
        return True
    asked = new.source.block(index).text()
    return any(
        asked in old.source.block(at).text() or slight_edit(old, at, new, index)
        for at in range(old.open_end, old.end)[-_MOST_QUESTION_BLOCKS:]
    )
