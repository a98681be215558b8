"""Replays each agent's calls once for each fix, and tells every call what that fix does for it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Final

from msgspec.structs import replace

from otel_prefixcache.engine.verdict.replay.cache import Cache, Outcome
from otel_prefixcache.engine.verdict.replay.calls import Call, Sign
from otel_prefixcache.engine.verdict.replay.faults import MARKER_FAULTS, fault_of, order
from otel_prefixcache.engine.verdict.replay.mending import Mended, Mender
from otel_prefixcache.engine.verdict.replay.trace import Trace
from otel_prefixcache.engine.verdict.replay.values import faults_of_values
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.model_names import plain_name
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Fault, Remedy, SourceLine, Turn

Blame = Callable[[int, Break], SourceLine | None]  # takes a call's index

MOST_REPLAYS: Final = 16  # for one agent. Further fixes are listed with no prediction
_ALWAYS_REPLAYED: Final = (*MARKER_FAULTS, "lookback_exceeded", "concurrent_start")
_POLICIES: Final = {
    "model_changed": "Every call goes to the model that its session began with.",
    "history_rewritten": "Every message is sent again as it was first sent.",
    "history_trimmed": "The history grows until it has over twice the turns of today's window, "
    "and is then cut back to that window.",
    "no_breakpoint": "Breakpoints end the system prompt and the history.",
    "concurrent_start": "Each call waits until the one that writes its prefix begins to answer.",
}


def with_remedies(turns: list[Turn], trace: Trace, blame: Blame | None = None) -> None:
    """Fills in the remedies of `turns`, which `trace` has followed."""
    agents = [_Agent(calls, blame) for calls in trace.agents if any(c.breaks for c in calls)]
    makers: defaultdict[Fault, set[str]] = defaultdict(set)
    for agent in agents:
        for fault, maker in agent.makers.items():
            makers[fault].add(maker)
    for agent in agents:
        several = {fault: maker for fault, maker in agent.makers.items() if len(makers[fault]) > 1}
        for index, remedies in agent.remedies(turns).items():
            for at, remedy in enumerate(remedies):
                if line := several.get(remedy.fault):
                    remedies[at] = replace(remedy, fault=replace(remedy.fault, maker=line))
            turns[index] = replace(turns[index], remedies=tuple(remedies))


def _longer_lifetime(call: Call) -> int | None:
    """In hours, if the call could have asked for one."""
    if not call.at_markers:
        return None
    if call.rules.markers == "implicit":
        return call.traits.longest_hours
    return 1 if plain_name(call.model or "").startswith("claude") else None


class _Agent:
    """Sessions that open alike. One program sends them, so a fix changes them all."""

    def __init__(self, calls: list[Call], blame: Blame | None) -> None:
        self._calls = calls
        self._shown: dict[Fault, dict[int, tuple[Break, SourceLine | None]]] = defaultdict(dict)
        self._hours = None
        self._values = faults_of_values(calls)
        named: dict[Sign, set[Fault]] = defaultdict(set)
        likely: dict[Sign, set[Fault]] = {}
        for call in calls:
            for found in reversed(call.every_break):
                source = blame and blame(call.index, found)
                self._shown[self._fault(found)][call.index] = found, source
                if found.cause == "ttl_expired":
                    self._hours = _longer_lifetime(call)
            for sign, found, exact in call.signs:
                if exact:
                    named[sign].add(self._fault(found))
                else:
                    likely.setdefault(sign, {self._fault(found)})
        self._needs = likely | named  # by sign, the fixes that together hold it still
        self._minded = {str(path) for kind, path in self._needs if kind == "setting"}
        self.makers = {
            fault: lines.most_common(1)[0][0]
            for fault, shown in self._shown.items()
            if (
                lines := Counter(
                    f"{s.file}:{s.line}" for _, s in shown.values() if s and s.is_guilty
                )
            )
        }

    def _fault(self, found: Break) -> Fault:
        return self._values.get(found) or fault_of(found)

    def remedies(self, turns: list[Turn]) -> dict[int, list[Remedy]]:
        faults = sorted(self._shown, key=order)
        replayed = [fault for fault in faults if self._can_replay(fault)][:MOST_REPLAYS]
        as_run = self._replay(set()) if replayed else []
        latest = [(call.usage, call.model) for call in self._calls]
        remedies: defaultdict[int, list[Remedy]] = defaultdict(list)
        for fault in faults:
            made = set(replayed[: replayed.index(fault) + 1]) if fault in replayed else set()
            outcomes = self._replay(made) if made else None
            for position, call in enumerate(self._calls):
                found, source = self._shown[fault].get(call.index, (None, None))
                usage = model = None
                if outcomes:
                    outcome, served_by = outcomes[position]
                    left = [each for each in call.every_break if self._fault(each) not in made]
                    now = _predicted(call, as_run[position][0], outcome, left), served_by
                    if now != latest[position]:
                        latest[position] = now
                        usage = _as_billed(turns[call.index], call.usage, now[0])
                        model = None if served_by == call.model else served_by
                if found or usage:
                    remedies[call.index].append(
                        Remedy(
                            fault=fault,
                            found=found,
                            source=source,
                            replayed=bool(made),
                            policy=self._policy(fault) if found and made else None,
                            usage=usage,
                            model=model,
                        )
                    )
        return remedies

    def _can_replay(self, fault: Fault) -> bool:
        shown = self._shown[fault]
        if not any(call.reusable for call in self._calls if call.index in shown):
            return False  # no counts were reported
        if fault.cause == "ttl_expired":
            return self._hours is not None
        return fault.cause in _ALWAYS_REPLAYED or any(
            fault in each for each in self._needs.values()
        )

    def _policy(self, fault: Fault) -> str | None:
        if fault.cause == "ttl_expired":
            return f"Every write asks for the {self._hours}-hour lifetime."
        return _POLICIES.get(fault.cause)

    def _replay(self, made: set[Fault]) -> list[tuple[Outcome, str | None]]:
        causes = {fault.cause for fault in made}
        mender = Mender({sign for sign, needs in self._needs.items() if needs <= made}, causes)
        lifetime = 3600.0 * self._hours if self._hours and "ttl_expired" in causes else None
        cache = Cache(
            self._minded,
            lambda found: self._fault(found) not in made,
            lifetime=lifetime,
            waits="concurrent_start" in causes,
        )
        outcomes = []
        for call, mended in _mended(self._calls, mender):
            rows = mended.rows
            outcome = cache.serve(call, mended, rows, mender.marks(call, mended, rows))
            outcomes.append((outcome, mended.served_as.model))
        return outcomes


def _mended(calls: list[Call], mender: Mender) -> Iterator[tuple[Call, Mended]]:
    """A prompt is kept only until the last call that is told as a change to it."""
    last_child = {call.parent: call for call in calls}
    kept: dict[Call | None, Mended] = {}
    for call in calls:
        mended = mender.mend(call, kept.get(call.parent))
        if last_child[call.parent] is call:
            kept.pop(call.parent, None)
        if call in last_child:
            kept[call] = mended
        yield call, mended


def _predicted(call: Call, as_run: Outcome, mended: Outcome, left: list[Break]) -> Usage | None:
    """The model says what a fix changes. Where it sees no change, the real counts stand."""
    usage = call.usage
    if usage is None or usage.cache_read is None:
        return usage
    read = mended.read if mended.read < as_run.read else max(mended.read, usage.cache_read)
    covered = mended.covered
    if call.reusable and not left and _is_recut(call):
        # Rows cannot show a block being cut in two, so here the verdict's own estimate is used.
        if call.continues:
            read = max(read, call.reusable)
        else:
            read, covered = call.reusable, min(covered, call.reusable)
    elif (left or not call.breaks) and mended == as_run:
        return usage
    for found in left:
        if not _is_modelled(call, found):
            first = found is call.breaks[0]
            read = min(read, usage.cache_read if first else max(usage.cache_read, mended.head))
    read = min(read, mended.input)
    # Some providers leave the count out when nothing was written.
    if not (usage.cache_creation or (call.at_markers and _bills_writes(call))):
        return replace(usage, input=mended.input, cache_read=read)
    written = max(0, (covered if call.at_markers else mended.input) - read)
    long = min(written, max(0, mended.covered_long - read))
    return replace(
        usage, input=mended.input, cache_read=read, cache_creation=written, cache_creation_long=long
    )


def _bills_writes(call: Call) -> bool:
    counted = call.usage is not None and call.usage.cache_creation is not None
    return counted or call.rules.markers == "required"


def _is_recut(call: Call) -> bool:
    causes = {each.cause for each in call.breaks}
    return call.is_one_shot or (call.continues and causes == {"breakpoint_on_volatile"})


def _is_modelled(call: Call, found: Break) -> bool:
    """Whether the cache model loses by itself what this break loses."""
    if found.cause in (*MARKER_FAULTS, "compaction", "concurrent_start"):
        return True
    if found.cause == "ttl_expired":
        return call.at_markers
    return any(found is named for _, named, _ in call.signs)


def _as_billed(turn: Turn, first_pass: Usage | None, predicted: Usage | None) -> Usage | None:
    """A reply may bill further passes over the prompt, and those are left as they were."""
    billed = turn.reply.usage
    if not (billed and first_pass and predicted) or billed is first_pass:
        return predicted
    counts = ("input", "cache_read", "cache_creation", "cache_creation_long")
    return replace(
        billed,
        **{
            name: max(0, total + (getattr(predicted, name) or 0) - (getattr(first_pass, name) or 0))
            for name in counts
            if (total := getattr(billed, name)) is not None
        },
    )
