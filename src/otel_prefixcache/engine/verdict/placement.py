"""Where a call stands among the branches of its session, and what it could have read there."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import (
    count_replies,
    length,
    much_shorter,
    question,
    reply_start,
)
from otel_prefixcache.engine.diff.comparison import Comparison, compare_prompts
from otel_prefixcache.engine.sessions.evidence import answer_in
from otel_prefixcache.engine.sessions.keys import frame_key, head_key
from otel_prefixcache.engine.sessions.lookalikes import Lookalikes
from otel_prefixcache.engine.sessions.scripted import answered_calls
from otel_prefixcache.engine.sessions.textless import stretch_since
from otel_prefixcache.engine.sessions.transcripts import SMALL_TRANSCRIPT, growth
from otel_prefixcache.engine.verdict import first_calls
from otel_prefixcache.engine.verdict.expectation import (
    Baseline,
    next_turn,
    tokens_before,
)
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.engine.verdict.unseen import implies_held_turn, is_own_reply
from otel_prefixcache.model.prompt import ASSISTANT, CALL
from otel_prefixcache.model.state import Landmark, Progress, Sent, SessionState, Tokens

_MOST_LANDMARKS: Final = 64
_MOST_EXAMPLES: Final = 2  # replies in a call that is taken for a one-shot call under a name


class Placement(Struct, frozen=True, kw_only=True, gc=False):
    state: SessionState  # the branch that the call joins, as it stands before the verdict
    earlier: Sent | None = None  # the session's latest call that was seen
    baseline: Baseline | None = None
    unseen: int = 0  # turns just before it that were not seen. With any, it is judged alone
    older: Baseline | None = None  # what `earlier` left, before those turns
    replaces: bool = False  # it moves a stored branch on, rather than starting one


def begin(
    sent: Sent, name: str | None, namesakes: int, lookalikes: Lookalikes, rules: Rules, new_id: int
) -> Placement:
    """Start a session. Its first call is judged against recent calls like it, or else alone."""
    prompt = sent.prompt
    replies = int(implies_held_turn(sent, None)) if prompt.server_side else answered_calls(prompt)
    # Under a name, a history from elsewhere is that session's own, whichever worker it reaches.
    resumed = prompt.server_side or replies > _MOST_EXAMPLES or CALL in prompt.forms()
    ordinal = 1 if resumed else namesakes + 1
    state = SessionState(
        branch=new_id,
        name=name,
        session=_new_session(name, ordinal, new_id),
        namesakes=max(namesakes, ordinal),
        latest=sent,
        frames=(frame_key(prompt),),
        likeness_keys=lookalikes.keys,
        kept=lookalikes.growth.kept,
        since=sent.started,
    )
    if prompt.server_side:
        return Placement(state=state, unseen=replies)
    state, baseline = first_calls.against_lookalikes(state, lookalikes, rules)
    return Placement(state=state, baseline=baseline, unseen=0 if baseline else replies)


def _new_session(name: str | None, ordinal: int, new_id: int) -> Progress:
    named = name if ordinal == 1 else f"{name}/{ordinal}"
    return Progress(key=new_id, id=named if name and named else f"{new_id:016x}", ordinal=ordinal)


def follow(
    state: SessionState, newest: SessionState, sent: Sent, rules: Rules, new_id: int, *, grown: bool
) -> Placement | None:
    """Continue a branch, or start one from it. None if the call only shares its examples.

    `newest` is the latest state of any branch of that session. `grown` says that the call is the
    branch's latest one with a longer transcript in one of its blocks.
    """
    replayed = state.whole is not None and not sent.prompt.server_side
    # A replay is compared with as much of the history as was ever sent.
    earlier = replace(state.latest, prompt=state.whole) if replayed else state.latest
    comparison = compare_prompts(earlier.prompt, sent.prompt)
    branch = replace(state, branch=new_id, session=newest.session, one_shot=False)
    if not grown and _goes_back(comparison, state):
        kept, transcript = growth(state, sent.prompt)
        grown = transcript is not None and kept >= SMALL_TRANSCRIPT
        if not grown:
            shares_examples = state.calls == 1 and not state.name
            return None if shares_examples else _rewind(branch, earlier, sent, comparison, rules)
    baseline = next_turn(earlier, sent, comparison, () if replayed else state.past, rules)
    if grown and comparison.same_head and comparison.shared >= baseline.stable:
        stretch = stretch_since(replace(state, latest=earlier), sent.prompt)
        within = first_calls.with_stretch(
            earlier, sent, stretch, behind=stretch.behind > stretch.ahead
        )
        baseline = replace(within, basis="turn")
    elif state.name and not sent.prompt.has_history and comparison.shared < earlier.prompt.end:
        # A compaction, unless it proves to be a sub-agent with the same head: keep both branches.
        return Placement(state=replace(branch, past=()), earlier=earlier, baseline=baseline)

    # A new head may be a fork's, so a branch whose head was steady stays for others to go on from.
    stays = not (comparison.same_head or state.head_moved)
    session, namesakes = _continued(state, newest, sent, new_id)
    moved_on = replace(
        branch,
        branch=new_id if stays else state.branch,
        session=session,
        namesakes=namesakes,
        past=() if replayed else _landmarks(state.past, baseline),
        head_moved=not comparison.same_head,
    )
    unseen = 0 if replayed or grown else _unseen_turns(state, baseline, sent, rules)
    return Placement(
        state=moved_on,
        earlier=earlier,
        baseline=None if unseen else baseline,
        unseen=unseen,
        older=baseline if unseen else None,
        replaces=not stays,
    )


def _continued(
    state: SessionState, newest: SessionState, sent: Sent, new_id: int
) -> tuple[Progress, int]:
    """The first branch to be continued keeps the session, and so does a parent after its forks."""
    session, namesakes = newest.session, state.namesakes
    if state.session.epoch != session.epoch:
        own_head = head_key(state.latest.prompt)
        if head_key(sent.prompt) == own_head != head_key(newest.latest.prompt):
            session = replace(session, curve=state.session.curve)
        else:
            namesakes += 1
            split = _new_session(state.name, namesakes, new_id)
            session = replace(split, turns=state.turn, curve=state.session.curve)
    return replace(session, epoch=session.epoch + 1), namesakes


def _landmarks(past: tuple[Landmark, ...], baseline: Baseline) -> tuple[Landmark, ...]:
    opening, shared = baseline.earlier.prompt.opening, baseline.comparison.shared
    if shared < baseline.stable or baseline.partial:
        return _within(past, shared - opening)
    latest = Landmark(baseline.stable - opening, baseline.reusable, baseline.earlier.started)
    return (*past[1 - _MOST_LANDMARKS :], latest)


def _within(past: tuple[Landmark, ...], blocks: int) -> tuple[Landmark, ...]:
    return tuple([mark for mark in past if mark.blocks <= blocks])


def _unseen_turns(state: SessionState, baseline: Baseline, sent: Sent, rules: Rules) -> int:
    """How many replies the call holds beyond the one to the branch's latest call."""
    comparison = baseline.comparison
    old, new = comparison.earlier, comparison.later
    if new.server_side:
        return int(implies_held_turn(sent, baseline.earlier))
    if comparison.shared >= old.open_end:
        unseen = count_replies(new, comparison.shared + comparison.shift) - 1
    else:
        identities = new.column("identity")
        asked = old.row(question(old)).identity if old.open_end < old.end else None
        if asked and identities.count(asked) == 1:
            unseen = count_replies(new, identities.index(asked)) - 1
        elif (answer := answer_in(state, new)) is not None:
            unseen = count_replies(new, answer) - 1
        else:
            unseen = count_replies(new) - count_replies(old) - 1
    if unseen == 1 and is_own_reply(state, baseline, sent, rules):
        return 0
    return max(0, unseen)


def _rewind(
    branch: SessionState, earlier: Sent, sent: Sent, comparison: Comparison, rules: Rules
) -> Placement:
    """A retry, rewind or fork. The branch that it leaves stays, in case that goes on too."""
    old = earlier.prompt
    branch = replace(branch, past=_within(branch.past, comparison.shared - old.opening))
    if comparison.shared >= min(old.end, max(old.marked_end, old.open_end + 1)):
        comparison = replace(comparison, stable=comparison.shared)
        return Placement(
            state=branch,
            earlier=earlier,
            baseline=next_turn(earlier, sent, comparison, branch.past, rules),
        )
    landmark = branch.past[-1] if branch.past else Landmark(0, Tokens(0), earlier.started)
    if not (branch.past or comparison.same_head):
        # A fork of a turn whose counts are not on this branch. The new head loses that history.
        end = reply_start(old, old.roles.rfind(ASSISTANT, 0, comparison.shared) + 1) or old.opening
        landmark = Landmark(end - old.opening, tokens_before(earlier, end, sent), earlier.started)
    stable = old.opening + landmark.blocks
    # That turn's breakpoints are gone with its request, so they are taken to have been sound.
    marks = bytes(stable - 1) + bytes([max(old.marks)]) if stable else b""
    then = Sent(
        prompt=replace(old, marks=marks, marked_end=stable if old.marked_end else 0),
        usage=earlier.usage,
        started=landmark.started,
        answered=landmark.started,
    )
    baseline = Baseline(
        basis="turn",
        earlier=then,
        comparison=replace(comparison, shared=stable, stable=stable),
        stable=stable,
        reusable=landmark.tokens,
    )
    return Placement(state=branch, earlier=earlier, baseline=baseline)


def _goes_back(comparison: Comparison, state: SessionState) -> bool:
    """Whether the later call goes back to, or repeats, a point that the branch has been at."""
    old, new = comparison.earlier, comparison.later
    there = comparison.shared + comparison.shift
    if new.server_side:
        return False
    if comparison.shared >= old.open_end:
        if new.open_end > there:
            return False  # a new reply has followed
        appended = comparison.shared == old.end and length(new) > length(old)
        return old.has_history or not (appended or much_shorter(old, new))
    if comparison.shared <= old.first_reply:
        return there == new.end
    if count_replies(new, there) > 1:
        return False
    known = set(old.column("identity", comparison.shared))
    rows = (new.row(i) for i in range(there, new.open_end) if new.roles[i] == ASSISTANT)
    return not any(row.identity in known or row.lead in state.reply.leads for row in rows)
