"""Whether a prompt goes on from a branch's latest call, though it does not simply extend it."""

from typing import Final

from otel_prefixcache.engine.diff.blocks import (
    describe,
    length,
    question,
    reply_start,
    same_head,
    shared_blocks,
    slight_edit,
)
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.heads import heads_related, systems_related
from otel_prefixcache.engine.sessions.replies import is_quoted, phrases_in
from otel_prefixcache.model.prompt import ASSISTANT, CALL, COMPACTION, Prompt, column
from otel_prefixcache.model.state import SessionState

SKIPPED_TURNS: Final = 8  # how many turns other workers may have taken in between
_ANCHOR_BLOCKS: Final = 24  # how far from a prompt's end its predecessor's last blocks are sought
_WIDEST_TURN: Final = 512  # blocks
_DISTINCTIVE_SIZE: Final = 80  # two blocks smaller than this together, like "ok" and "go on", recur
_DISTINCTIVE_QUESTION: Final = 20  # characters; one like "Hi" is part of many others
_DISTINCTIVE_BLOCKS: Final = 4  # however small they are


def recent_start(prompt: Prompt) -> int:
    """Where to start looking for the predecessor's last blocks, however wide the last fan-out."""
    before_reply = reply_start(prompt, prompt.open_end) - _ANCHOR_BLOCKS // 2
    start = min(prompt.end - _ANCHOR_BLOCKS, before_reply)
    return max(prompt.opening, start, prompt.end - _WIDEST_TURN)


def answer_in(state: SessionState, prompt: Prompt) -> int | None:
    """The block of this prompt that repeats the state's latest reply."""
    leads = column(prompt.rows, "lead")
    for index in range(prompt.open_end - 1, recent_start(prompt) - 1, -1):
        if leads[index] in state.reply.leads and prompt.roles[index] == ASSISTANT:
            return index
    return None


def carries_on(state: SessionState, prompt: Prompt, answer: int | None, *, stock: bool) -> bool:
    """Whether the end of the branch's latest call, and its reply, are found again in this prompt.

    `answer` is the block that repeats the reply. A `stock` reply is one that other states got too.
    """
    old = state.latest.prompt
    if not length(old):
        return False
    answered = answer is not None
    own_answer = answered and not stock
    history = prompt.column("identity", prompt.opening, prompt.open_end)
    if old.server_side:
        # A whole history again, as when a tool runner starts on the user's next message.
        # A warm-up call has no conversation to be found again.
        sent = [each for each in (state.whole, old) if each and length(each)]
        return answered and all(each.row(each.end - 1).identity in history for each in sent)
    if answer is not None and _is_new_call(state, prompt, answer):
        return old.has_history or heads_related(old, prompt)
    ending = [old.row(i) for i in (old.open_end - 1, question(old)) if old.opening <= i < old.end]
    kept = [row for row in ending if row.identity in history]
    if not old.has_history:
        if not heads_related(old, prompt):
            return False
        if answer is not None and (kept or _lost_a_note(state, prompt, answer, stock=stock)):
            return True
        return _same_opener(state, prompt, own_answer)
    if _window_slid(old, prompt):
        return True
    if len(kept) + own_answer < 2:
        return False
    asked_before = ending[-1].identity in old.column("identity", old.opening, old.open_end)
    if not answered and asked_before and history[-1] == ending[0].identity:
        # The same examples, unless there are more of them: then it is a script's next turn.
        grew = len(history) > old.open_end - old.opening
        return grew and _same_opener(state, prompt, own_answer=False)
    if only_openers_differ(old, prompt):
        return _same_opener(state, prompt, own_answer=False)
    return (
        sum(row.size for row in kept) >= _DISTINCTIVE_SIZE
        or _in_common(old, prompt, "digest") >= _DISTINCTIVE_BLOCKS
        or _same_opener(state, prompt, own_answer)
    )


def fit(state: SessionState, prompt: Prompt) -> tuple[int, bool, int, bool]:
    """Ranks states: the more of one that a prompt holds, and the less it lacks, the better."""
    old = state.latest.prompt
    prefix = shared_blocks(old, prompt)
    advances = prompt.open_end - prompt.opening > prefix
    extends = advances and prefix >= old.open_end - old.opening
    answer = answer_in(state, prompt) if advances else None
    answered = answer is not None
    # A first turn stays stored when the head changes, and every later turn holds its reply too.
    answered_last = answer is not None and answer >= reply_start(prompt, prompt.open_end)
    # A stream that was dropped early leaves no reply to know it by.
    abandoned = advances and not state.reply.leads and prefix == length(old)
    held = sum(prefix + _in_common(old, prompt, name, prefix) for name in ("digest", "identity"))
    # A state that this call extends outranks a twin that has merely got further.
    score = held + 4 * extends + 4 * answered + 4 * answered_last + 3 * abandoned
    return score, same_head(old, prompt), prefix - length(old), extends


def _same_opener(state: SessionState, prompt: Prompt, own_answer: bool) -> bool:
    old = state.latest.prompt
    openers = old, old.opening, prompt, prompt.opening
    edit = slight_edit(*openers)
    if own_answer:
        # The opener may have carried a note or passages that are sent only once.
        if edit or describe(*openers).change in ("removed", "truncated"):
            return True
        return _was_unwrapped(old, prompt)
    # Openers from one template differ by an id as well.
    return edit in MECHANICAL and (edit != "identifier" or not state.reply.leads)


def _lost_a_note(state: SessionState, prompt: Prompt, answer: int, *, stock: bool) -> bool:
    """Whether a first turn is resent without what was added to its question for that call alone."""
    old = state.latest.prompt
    if not (prompt.source and prompt.opening < prompt.first_reply == answer):
        return False
    if old.source:
        asked = prompt.source.block(answer - 1).text()
        return len(asked) >= _DISTINCTIVE_QUESTION and _was_unwrapped(old, prompt)
    # With the question's text gone, the reply has to tell, by more than its first words.
    shrank = prompt.size_of(prompt.opening, answer) < old.size_of(old.opening, old.end)
    phrases = phrases_in(prompt.source.block(answer).text())
    return shrank and not stock and is_quoted(state.reply, phrases)


def _was_unwrapped(old: Prompt, new: Prompt) -> bool:
    """Whether the first question of `new` is part of the last block that `old` sent."""
    if not (old.source and new.source and new.opening < new.first_reply):
        return False
    return new.source.block(new.first_reply - 1).text() in old.source.block(old.end - 1).text()


def _window_slid(old: Prompt, new: Prompt) -> bool:
    """Whether `new` starts, after any opener that it keeps, where `old` ended, and has a reply."""
    kept = shared_blocks(old, new)
    history = new.digests_of(new.opening + kept, new.open_end - 1)
    stop = min(old.end, old.open_end + 1)
    starts = range(max(old.opening + kept + 1, stop - _ANCHOR_BLOCKS), stop)
    overlaps = any(history.startswith(old.digests_of(start, stop)) for start in starts)
    return overlaps and systems_related(old, new)


def only_openers_differ(old: Prompt, new: Prompt) -> bool:
    """Two sessions that follow one script, rather than two turns of one."""
    ours, theirs = (p.digests_of(p.first_reply, p.open_end + 1) for p in (old, new))
    return ours == theirs


def _is_new_call(state: SessionState, prompt: Prompt, index: int) -> bool:
    """Whether this block has an id that only the provider's latest reply can have given it."""
    row = prompt.row(index)
    is_new = row.identity not in state.latest.prompt.column("identity")
    return row.form in (CALL, COMPACTION) and row.lead == state.reply.unique_lead and is_new


def _in_common(old: Prompt, new: Prompt, name: str, skipped: int = 0) -> int:
    ours, theirs = (each.column(name, each.opening + skipped) for each in (old, new))
    return len(set(ours).intersection(theirs))
