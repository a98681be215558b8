"""Places each call in its session and judges it."""

from array import array
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from otel_prefixcache.engine.diff.blocks import length, much_shorter, reply_start
from otel_prefixcache.engine.diff.changes import MECHANICAL
from otel_prefixcache.engine.diff.comparison import Comparison, compare_prompts
from otel_prefixcache.engine.diff.heads import head_edits
from otel_prefixcache.engine.sessions.finder import Finder
from otel_prefixcache.engine.sessions.keys import (
    head_key,
    history_keys,
    name_key,
    prefix_key,
    reply_leads,
    scope_of,
    shape_keys,
)
from otel_prefixcache.engine.sessions.lines import Line, Lines, Session
from otel_prefixcache.engine.verdict import first_calls
from otel_prefixcache.engine.verdict.expectation import Sent, Tokens
from otel_prefixcache.engine.verdict.judge import Baseline, judge, next_turn
from otel_prefixcache.engine.verdict.rules import RuleBook, Rules
from otel_prefixcache.model.prompt import ASSISTANT, Prompt
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.turn import Verdict


class Tracker:
    """Not thread-safe. `on_unhealthy` is called once per session and cause."""

    def __init__(
        self,
        memory: int = 48 << 20,
        rules: Mapping[str, Rules] | None = None,
        on_unhealthy: Callable[[Verdict], None] | None = None,
    ) -> None:
        self._lines = Lines(memory)
        self._finder = Finder(self._lines)
        self._rules = RuleBook(rules).rules
        self._on_unhealthy = on_unhealthy

    def lacks_previous_turn(self, prompt: Prompt, name: str | None) -> bool:
        """Whether a history's last reply answers no line's latest call."""
        if not prompt.has_history:
            return False
        key = prefix_key(prompt, reply_start(prompt, prompt.open_end), scope_of(name))
        return self._lines.newest(key) is None

    def judge(
        self,
        prompt: Prompt,
        reply: Reply,
        *,
        name: str | None = None,
        started: float = 0.0,
        answered: float = 0.0,
    ) -> Verdict:
        """`answered` is when the reply began. Times are seconds on any one clock."""
        usage = reply.first_pass or (None if reply.summed else reply.usage)
        sent = Sent(prompt, usage, started, answered)
        rules = self._rules(prompt.model, reply.model)
        scope = scope_of(name)
        found = self._finder.find(prompt, name, scope)
        placed = self._follow(found, sent, rules) if found else None
        line, baseline = placed or self._begin(sent, name, rules)

        judgement = judge(baseline, sent, reply, rules)
        outcome, miss, session = judgement.outcome, judgement.miss, line.session
        session.turns += 1
        line.turn = session.turns
        if usage and usage.cache_read is not None:
            judged = outcome in ("hit", "miss")
            lost = outcome == "miss" if baseline else None
            step = rules.step or 0
            session.curve.add(usage.input, usage.cache_read, judged=judged, missed=lost, step=step)
            if lost:
                line.forget_unread(usage.cache_read)

        self._file(line, sent, reply, scope, first=not placed)

        pattern = session.curve.pattern
        missed, gap, lifetime = judgement.missed, judgement.gap, judgement.lifetime
        verdict = Verdict(
            session_id=session.id,
            turn=line.turn,
            outcome=outcome,
            pattern=pattern,
            miss=miss,
            missed=missed,
            gap=gap,
            lifetime=lifetime,
        )
        unhealthy = pattern not in ("healthy", "undetermined")
        if miss and unhealthy and self._on_unhealthy and miss.cause not in session.warned:
            session.warned += (miss.cause,)
            self._on_unhealthy(verdict)
        return verdict

    def _file(self, line: Line, sent: Sent, reply: Reply, scope: int, *, first: bool) -> None:
        """Make this the line's latest call, and index it for the calls to come."""
        prompt, name, head = sent.prompt, line.name, head_key(sent.prompt)
        line.leads = reply_leads(reply)
        shared_keys = [head, name_key(name), name_key(name, head)] if name else [head]
        if first:
            if reply.call_id and prompt.envelope.tool_count and not first_calls.forces_tool(prompt):
                line.one_shot = False  # an agent has begun its loop
            shared_keys += (head_key(prompt, 1), *shape_keys(prompt))
        if prompt.has_history and not prompt.server_side:
            self._finder.note_reply(reply)
        keys = history_keys(prompt, reply, line.leads, scope)
        keys.update(shared_keys)
        self._lines.store(line, sent, keys, shared_keys)

    def _follow(self, line: Line, sent: Sent, rules: Rules) -> tuple[Line, Baseline] | None:
        """Continue a line, or branch off it. None if the call only shares its examples."""
        replayed = line.whole is not None and not sent.prompt.server_side
        # A replay is compared with as much of the history as was ever sent.
        earlier = replace(line.latest, prompt=line.whole) if replayed else line.latest
        comparison = compare_prompts(earlier.prompt, sent.prompt)
        if _branches(comparison, line):
            return self._branch(line, earlier, sent, comparison, rules)
        if line.name and not sent.prompt.has_history and comparison.shared < earlier.prompt.end:
            # A compaction, unless it proves to be a sub-agent with the same head: keep both lines.
            line = Line(line.session, line.name, sent)
            line.one_shot = False
            return line, next_turn(earlier, sent, comparison, rules)
        if line.epoch != line.session.epoch:
            line.session = line.session.split(line.name, line.turn)
        line.epoch = line.session.epoch = line.session.epoch + 1
        line.one_shot = False
        baseline = next_turn(earlier, sent, comparison, rules)
        opening = earlier.prompt.opening
        if replayed:
            del line.past[:]  # its blocks were counted from where each request began
        elif comparison.shared < baseline.stable:
            line.forget_after(comparison.shared - opening)
        else:
            line.remember(baseline.stable - opening, baseline.reusable, earlier.started)
        return line, baseline

    def _branch(
        self, line: Line, earlier: Sent, sent: Sent, comparison: Comparison, rules: Rules
    ) -> tuple[Line, Baseline] | None:
        """A retry, rewind or fork. The line stays as it is, in case it goes on too."""
        old = earlier.prompt
        if line.turn == 1 and not line.name:
            return None
        branch = Line(line.session, line.name, sent)
        branch.one_shot, branch.past = False, array("d", line.past)
        branch.forget_after(comparison.shared - old.opening)
        if comparison.shared == old.end:
            return branch, next_turn(earlier, sent, comparison, rules)
        blocks, reusable, started = branch.last_remembered() or (0, Tokens(0), earlier.started)
        stable = old.opening + blocks
        # That turn's breakpoints are gone with its request, so they are taken to have been sound.
        marks = bytes(stable - 1) + bytes([max(old.marks)]) if stable else b""
        then = replace(old, marks=marks, marked_end=stable if old.marked_end else 0)
        comparison = replace(comparison, shared=stable, stable=stable)
        return branch, Baseline(
            Sent(then, earlier.usage, started, started), comparison, stable, reusable
        )

    def _begin(self, sent: Sent, name: str | None, rules: Rules) -> tuple[Line, Baseline | None]:
        """Start a line. Its first call is judged against a recent one with much the same head."""
        prompt, newest = sent.prompt, self._lines.newest
        namesake = newest(name_key(name)) if name else None
        line = Line(Session(name, namesake.session if namesake else None), name, sent)
        if prompt.server_side:
            return line, None
        with_head = newest(head_key(prompt))
        like = newest(head_key(prompt, 1)) or with_head
        if like is None:
            return line, self._against_similar_head(line, rules)
        line.one_shot = like.one_shot and (with_head or like).one_shot
        return line, _against_same_head(line, like, rules)

    def _against_similar_head(self, line: Line, rules: Rules) -> Baseline | None:
        sent = line.latest
        similar = (like for key in shape_keys(sent.prompt) for like in self._lines.find(key, 2))
        for like in dict.fromkeys(similar):
            earlier = like.latest
            if not first_calls.same_examples(earlier.prompt, sent.prompt):
                continue
            edits = head_edits(earlier.prompt, sent.prompt)
            if edits is None:
                continue
            line.variants = like.variants + 1
            if MECHANICAL.issuperset(edits) or line.variants >= first_calls.PER_REQUEST_VARIANTS:
                return first_calls.first_call(earlier, sent, rules, one_shot=True, since=line.since)
            break
        return None


def _against_same_head(line: Line, like: Line, rules: Rules) -> Baseline | None:
    earlier, sent = like.latest, line.latest
    one_shot = line.one_shot and earlier.prompt.has_history == sent.prompt.has_history
    if sent.started - earlier.started < first_calls.SECOND_TURN_DUE:
        line.since = like.since
    if not first_calls.is_recent(earlier, sent, rules, one_shot=one_shot):
        return None
    baseline = first_calls.first_call(earlier, sent, rules, one_shot=one_shot, since=line.since)
    # Other settings or another scope make it a different agent that shares a head.
    miss = baseline.comparison.explain()
    return None if miss and miss.layer == "settings" else baseline


def _branches(comparison: Comparison, line: Line) -> bool:
    """Whether the later call goes back to, or repeats, a point that the line has been at."""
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
    replies = [i for i in range(there, new.open_end) if new.roles[i] == ASSISTANT]
    if replies and replies[-1] - replies[0] >= len(replies):
        return False  # more than one reply has followed
    known = set(old.column("identity", comparison.shared))
    return not any(new.row(i).identity in known or new.row(i).lead in line.leads for i in replies)
