"""Places each call in its session and judges it."""

from array import array
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from otel_prefixcache.analysis import first_calls
from otel_prefixcache.analysis.changes import MECHANICAL
from otel_prefixcache.analysis.comparison import Comparison, compare_prompts, much_shorter
from otel_prefixcache.analysis.expectation import Sent, Tokens
from otel_prefixcache.analysis.judge import Baseline, judge, next_turn
from otel_prefixcache.analysis.lines import Line, Lines, Session
from otel_prefixcache.analysis.rules import RuleBook, Rules
from otel_prefixcache.analysis.sessions import Finder, head_key, name_key, reply_leads, shape_keys
from otel_prefixcache.prompt import ASSISTANT, Prompt
from otel_prefixcache.records import Reply, Verdict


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
        head = head_key(prompt)
        found = self._finder.find(prompt, name)
        placed = self._follow(found, sent, rules) if found else None
        line, baseline = placed or self._begin(sent, name, rules)

        outcome, miss, missed, gap, lifetime = judge(baseline, sent, reply, rules)
        session = line.session
        session.turns += 1
        line.turn = session.turns
        if usage and usage.cache_read is not None:
            judged = outcome in ("hit", "miss")
            lost = outcome == "miss" if baseline else None
            step = rules.step or 0
            session.curve.add(usage.input, usage.cache_read, judged=judged, missed=lost, step=step)
            if lost:
                line.forget_unread(usage.cache_read)

        line.leads = reply_leads(reply)
        shared_keys = [head, name_key(name), name_key(name, head)] if name else [head]
        if not placed:
            if reply.call_id and prompt.envelope.tool_count and not first_calls.forces_tool(prompt):
                line.one_shot = False  # an agent has begun its loop
            shared_keys += (head_key(prompt, 1), *shape_keys(prompt))
        keys = self._finder.keys(line, prompt, reply)
        keys.update(shared_keys)
        self._lines.store(line, sent, keys, shared_keys)

        pattern = session.curve.pattern
        verdict = Verdict(session.id, line.turn, outcome, pattern, miss, missed, gap, lifetime)
        unhealthy = pattern not in ("healthy", "undetermined")
        if miss and unhealthy and self._on_unhealthy and miss.cause not in session.warned:
            session.warned += (miss.cause,)
            self._on_unhealthy(verdict)
        return verdict

    def _follow(self, line: Line, sent: Sent, rules: Rules) -> tuple[Line, Baseline] | None:
        """Continue a line, or branch off it. None if the call only shares its examples."""
        replayed = line.whole is not None and not sent.prompt.server_side
        # A replay is compared with as much of the history as was ever sent.
        earlier = replace(line.latest, prompt=line.whole) if replayed else line.latest
        comparison = compare_prompts(earlier.prompt, sent.prompt)
        if _branches(comparison, line):
            return self._branch(line, earlier, sent, comparison, rules)
        if line.name and not sent.prompt.has_history and not sent.prompt.server_side:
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
        blocks, tokens, error, started = branch.past[-4:] or (0, 0, 0, earlier.started)
        stable = old.opening + int(blocks)
        # That turn's breakpoints are gone with its request, so they are taken to have been sound.
        marks = bytes(stable - 1) + bytes([max(old.marks)]) if stable else b""
        then = replace(old, marks=marks, marked_end=stable if old.marked_end else 0)
        comparison = replace(comparison, shared=stable, stable=stable)
        reusable = Tokens(int(tokens), int(error))
        return branch, Baseline(
            Sent(then, earlier.usage, started, started), comparison, stable, reusable
        )

    def _begin(self, sent: Sent, name: str | None, rules: Rules) -> tuple[Line, Baseline | None]:
        prompt = sent.prompt
        find = self._lines.find
        namesakes = find(name_key(name), 1) if name else ()
        line = Line(Session(name, namesakes[0].session if namesakes else None), name, sent)
        if prompt.server_side:
            return line, None
        for like in find(head_key(prompt, 1), 1) or find(head_key(prompt), 1):
            line.one_shot = all(other.one_shot for other in (like, *find(head_key(prompt), 1)))
            earlier = like.latest
            one_shot = line.one_shot and earlier.prompt.has_history == prompt.has_history
            if sent.started - earlier.started < first_calls.SECOND_TURN_DUE:
                line.since = like.since
            baseline = first_calls.first_call(
                earlier, sent, rules, one_shot=one_shot, since=line.since
            )
            # Other settings or another scope make it a different agent that shares a head.
            miss = baseline.comparison.explain()
            other_agent = miss and miss.layer == "settings"
            recent = first_calls.is_recent(earlier, sent, rules, one_shot=one_shot)
            return line, baseline if recent and not other_agent else None
        for like in dict.fromkeys(like for key in shape_keys(prompt) for like in find(key, 2)):
            earlier = like.latest
            if not first_calls.same_examples(earlier.prompt, prompt):
                continue
            edits = first_calls.head_edits(earlier.prompt, prompt)
            if edits is not None:
                mechanical = MECHANICAL.issuperset(edits)
                line.variants = like.variants + 1
                if mechanical or line.variants >= first_calls.PER_REQUEST_VARIANTS:
                    return line, first_calls.first_call(
                        earlier, sent, rules, one_shot=True, since=line.since
                    )
                break
        return line, None


def _branches(comparison: Comparison, line: Line) -> bool:
    """Whether the later call goes back to, or repeats, a point that the line has been at."""
    old, new = comparison.earlier, comparison.later
    there = comparison.shared + comparison.shift
    if new.server_side:
        return False
    if comparison.shared >= old.open_end:
        return new.open_end <= there and (old.has_history or not much_shorter(old, new))
    if comparison.shared <= old.first_reply:
        return there == new.end
    replies = [i for i in range(there, new.open_end) if new.roles[i] == ASSISTANT]
    if replies and replies[-1] - replies[0] >= len(replies):
        return False  # more than one reply has followed
    known = set(old.column("identity", comparison.shared))
    return not any(new.row(i).identity in known or new.row(i).lead in line.leads for i in replies)
