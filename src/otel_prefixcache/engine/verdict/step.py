"""The pure step: a placed call to its verdict, and to the next state of its branch."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from otel_prefixcache.engine.sessions.keys import frame_key
from otel_prefixcache.engine.sessions.replies import print_of
from otel_prefixcache.engine.verdict import counts, named_caches, patterns
from otel_prefixcache.engine.verdict.estimates import judge_alone
from otel_prefixcache.engine.verdict.explanations import questions
from otel_prefixcache.engine.verdict.judge import Judgement, judge
from otel_prefixcache.engine.verdict.placement import Placement
from otel_prefixcache.engine.verdict.rules import Rules
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.state import Habits, Progress, Sent, SessionState
from otel_prefixcache.model.turn import Basis, Reach, Verdict

_MOST_FRAMES: Final = 8


class Step(Struct, frozen=True, gc=False):
    verdict: Verdict
    state: SessionState
    reply: Reply  # with its counts put right
    newly_unhealthy: bool  # the session is broken, by a cause that it had not shown before


def step(placement: Placement, sent: Sent, reply: Reply, rules: Rules) -> Step:
    state, earlier = placement.state, placement.earlier
    scale = placement.baseline.earlier if placement.baseline and not earlier else earlier
    reported = sent.usage
    if (corrected := counts.corrected(reply, sent.prompt, scale, state.habits, rules)) is not reply:
        reply, sent = corrected, replace(sent, usage=corrected.usage)
    if earlier and earlier.lifetime and sent.usage and sent.usage.cache_creation == 0:
        # It wrote nothing, and so only renewed the earlier entry.
        sent = replace(sent, lifetime=sent.lifetime or earlier.lifetime)
    if named_caches.is_renewed(placement, sent):
        sent = replace(sent, renews_cache=True)

    basis: Basis | None
    if placement.unseen:
        basis, judgement = "request", judge_alone(sent, reply, placement.older, rules)
    else:
        basis = placement.baseline.basis if placement.baseline else None
        judgement = judge(placement.baseline, state, sent, reply, rules)
    saved = sent.usage  # with only those reads that spared the caller anything
    if saved and (wasted := named_caches.judge_renewal(placement, sent)):
        judgement, saved = wasted, replace(saved, cache_read=0)
    session = _advanced(state.session, placement, judgement, saved, rules)
    miss, broken = judgement.miss, session.curve.pattern in patterns.BROKEN
    newly_unhealthy = bool(miss and broken and miss.cause not in session.warned)
    if miss and newly_unhealthy:
        session = replace(session, warned=(*session.warned, miss.cause))

    verdict = Verdict(
        session_id=session.id,
        turn=session.turns,
        outcome=judgement.outcome,
        pattern=session.curve.pattern,
        basis=basis,
        reach=_reach(judgement, saved or reply.usage) if basis in ("turn", "request") else None,
        miss=miss,
        also=judgement.also,
        missed=judgement.missed,
        gap=judgement.gap,
        lifetime=judgement.lifetime,
    )
    habits = counts.learned(state.habits, placement, sent, reported, judgement)
    state = _next_state(state, session, habits, sent, reply, judgement)
    return Step(verdict, state, reply, newly_unhealthy)


def _advanced(
    session: Progress, placement: Placement, judgement: Judgement, usage: Usage | None, rules: Rules
) -> Progress:
    compared = bool(placement.baseline or placement.unseen)
    curve = patterns.after_turn(session.curve, usage, judgement.outcome, rules, compared=compared)
    return replace(session, turns=session.turns + placement.unseen + 1, curve=curve)


def _reach(judgement: Judgement, usage: Usage | None) -> Reach | None:
    if judgement.outcome != "miss":
        return "all" if judgement.outcome == "hit" else None
    share = (usage.hit_ratio if usage else None) or 0
    if share >= patterns.DEEP_SHARE:
        return "most"
    return "head" if share >= patterns.LOW_SHARE else "none"


def _next_state(
    state: SessionState,
    session: Progress,
    habits: Habits,
    sent: Sent,
    reply: Reply,
    judgement: Judgement,
) -> SessionState:
    prompt, frame = sent.prompt, frame_key(sent.prompt)
    before, past = state.latest.prompt, state.past
    if judgement.outcome == "miss" and sent.usage:
        # A rewind cannot expect more of the earlier turns than this miss read.
        past = tuple([mark for mark in past if mark.tokens.count <= (sent.usage.cache_read or 0)])
    frames = state.frames
    if frame != frames[-1]:
        frames = (*(each for each in frames[1 - _MOST_FRAMES :] if each != frame), frame)
    began_a_loop = reply.call_id and prompt.envelope.tool_count and not prompt.envelope.forces_tool
    still_held = state.holds_reasoning and not questions(prompt, prompt.open_end)
    return replace(
        state,
        session=session,
        calls=state.calls + 1,
        turn=session.turns,
        latest=sent,
        reply=print_of(reply, prompt),
        whole=(state.whole if before.server_side else before) if prompt.server_side else None,
        past=past,
        frames=frames,
        holds_reasoning=still_held or bool(reply.reasoned and reply.call_id),
        habits=habits,
        one_shot=state.one_shot and not began_a_loop,
    )
