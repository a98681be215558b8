"""The verdict that every report opens with: what is broken, what is healthy, what is unknown."""

from collections import Counter
from typing import Final, Literal

from msgspec import Struct

from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.report import text
from otel_prefixcache.report.sessions import SessionSummary

Status = Literal[
    "broken",  # a miss, or a session with a broken pattern
    "incomplete",  # neither, but calls are known to have gone unseen
    "healthy",
    "too_short",  # nothing was judged, and nothing could have been cached
    "unknown",  # nothing was judged, or next to nothing
]
# Why a call was not judged: its key in JSON, and the words that follow its count.
REASONS: Final = {
    "did_not_arrive": "did not reach the command",
    "failed": "failed",
    "unreadable_request": "whose request was unreadable or not seen",
    "no_usage": "with no cache usage reported",
    "nothing_earlier": "with nothing earlier to compare with",
    "erratic_cache": "that went unread with no change seen, on a cache that often reads nothing",
    "too_short": "too short to be cached",
    "batch_result": "from batch results, which hold no prompts",
    "plain_log": "from a plain log, which shows only each session's pattern",
    "torn_line": "on a torn line",
}
# Past this many unread calls for each one judged, an erratic cache may well be a broken one.
_MOST_UNREAD: Final = 4


class Conclusion(Struct, kw_only=True):
    status: Status
    calls: int
    judged: int
    misses: int
    estimated: int  # of those judged, how many from their request alone
    broken_sessions: int
    healthy_sessions: int
    not_judged: dict[str, int]  # by the keys of REASONS
    unseen: list[str]  # what was loaded that makes calls which cannot be seen

    @property
    def headline(self) -> str:
        judged = f"{text.count(self.judged, 'call')} judged"
        if self.status == "broken":
            broken = text.count(self.broken_sessions, "session")
            misses = f", with a miss in {self.misses:,} of the {judged}" if self.misses else ""
            return f"Broken: {broken}{misses}."
        if self.status == "too_short":
            return "Nothing to cache: the prompts were too short."
        if self.status == "incomplete":
            found = f"no miss in the {judged}" if self.judged else "no call could be judged"
            return f"Incomplete: {found}, and the program's calls were not all seen."
        if self.status == "unknown":
            return f"Unknown: {self.shortfall}."
        if self.judged:
            return f"No misses in the {judged}."
        return f"Healthy: the pattern of {text.count(self.healthy_sessions, 'session')}."

    @property
    def shortfall(self) -> str:
        """Why the status is unknown."""
        few = f"only {text.count(self.judged, 'call')}" if self.judged else "no call"
        return f"{few} could be judged"

    @property
    def details(self) -> list[str]:
        sentences = []
        if self.status == "broken" and (self.healthy_sessions or self.judged > self.misses):
            healthy = [
                self.healthy_sessions and text.count(self.healthy_sessions, "session"),
                self.judged > self.misses
                and f"{text.count(self.judged - self.misses, 'call')} with no miss",
            ]
            sentences.append(f"Healthy: {text.joined(healthy)}.")
        if self.estimated:
            sentences.append(
                f"Estimated: {text.count(self.estimated, 'verdict')}, from the request alone, "
                "because the earlier turn was not seen."
            )
        if self.not_judged:
            reasons = "; ".join(f"{n:,} {REASONS[key]}" for key, n in self.not_judged.items())
            number = self.calls - self.judged
            sentences.append(
                f"Not judged: {number:,} of {text.count(self.calls, 'call')} ({reasons})."
            )
        sentences += [f"Not seen: any calls by {text.printable(what)}." for what in self.unseen]
        return sentences


def why_not_judged(turn: Turn, rules: RuleBook) -> str | None:
    """A key of REASONS, or None for a call that was judged."""
    verdict = turn.verdict
    if turn.miss:
        return None
    if turn.error:
        return "failed"
    if turn.batch:
        return "batch_result"
    if verdict is None:
        return "unreadable_request"
    if verdict.outcome == "unreported":
        return "no_usage"
    if verdict.outcome == "too_short":
        return "too_short"
    compared_in_vain = verdict.outcome == "cold" and verdict.basis
    if compared_in_vain and rules.rules(turn.model, turn.reply.model).erratic:
        return "erratic_cache"
    if verdict.basis == "turn":
        return None
    # A first call that reads something is a hit, though nothing shows that it read all it could.
    # Spans of version 0.1 have no basis, so there the turn number tells.
    compared = verdict.basis or verdict.turn > 1
    return None if verdict.outcome != "cold" and compared else "nothing_earlier"


def conclude(
    recording: Recording, logged_turns: int, sessions: list[SessionSummary], rules: RuleBook
) -> Conclusion:
    reasons = Counter(
        did_not_arrive=recording.lost_calls, plain_log=logged_turns, torn_line=recording.torn_lines
    )
    judged = []
    for turn in recording.calls:
        if reason := why_not_judged(turn, rules):
            reasons[reason] += turn.calls
        elif turn.verdict:
            judged.append(turn.verdict)
    not_judged = {reason: reasons[reason] for reason in REASONS if reasons[reason]}
    broken = sum(session.is_faulty for session in sessions)
    healthy = sum(session.pattern == "healthy" and not session.causes for session in sessions)

    status: Status = "unknown"
    if broken:
        status = "broken"
    elif recording.lost_calls or recording.unseen:
        status = "incomplete"
    elif reasons["erratic_cache"] > _MOST_UNREAD * len(judged):
        status = "unknown"
    elif judged or healthy:
        status = "healthy"
    elif not_judged.keys() == {"too_short"}:  # a call that failed may have been a long one
        status = "too_short"
    return Conclusion(
        status=status,
        calls=len(judged) + reasons.total(),
        judged=len(judged),
        misses=sum(bool(verdict.miss) for verdict in judged),
        estimated=sum(verdict.basis == "request" for verdict in judged),
        broken_sessions=broken,
        healthy_sessions=healthy,
        not_judged=not_judged,
        unseen=sorted(set(recording.unseen)),
    )
