"""The fix plan: each call's remedies, summed into steps for the whole run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct

from otel_prefixcache.engine.verdict.replay.faults import fault_of, order
from otel_prefixcache.logs.recording import grouped
from otel_prefixcache.model.breaks import Break, Change
from otel_prefixcache.model.turn import Fault, Remedy, Turn
from otel_prefixcache.report import text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.latency import Fit
from otel_prefixcache.report.money import per_thousand

# Their fixes make prompts longer, or writes dearer.
_HAVE_A_PRICE: Final = ("history_rewritten", "history_trimmed", "ttl_expired")


class Fix(Struct, kw_only=True):
    """Its predictions are for the whole run, with this fix and those before it made."""

    cause: str
    path: str | None
    advice: str
    hit_ratio: float | None = None
    cost_usd: float | None = None
    cost_per_1000_calls_usd: float | None = None
    saved_s: float | None = None  # of waiting for first tokens, where TTFT could be fitted
    policy: str | None = None  # what the predictions assume, where the fix is a policy
    pays: bool = True  # False if it costs more than it saves, and no later fix builds on it
    turns: int
    hidden_turns: int  # those in which another break came first
    changes: list[Change]
    place: Place  # its first occurrence

    @property
    def size(self) -> str:
        turns, hidden = text.count(self.turns, "turn"), self.hidden_turns
        if not hidden:
            return turns
        share = "" if hidden == self.turns else f"{hidden:,} "
        return f"{turns}, {share}hidden behind another break"

    def is_same_as(self, other: "Fix") -> bool:
        """In another run, where lines may have moved. A span may give a cause and no path."""
        one, two = (
            fault_of(Break(fix.cause, change=fix.place.change, path=fix.path))
            for fix in (self, other)
        )
        return one == two or (one.cause == two.cause and not (one.place and two.place))

    @property
    def location(self) -> str:
        """The file's own name and the line, short enough for a table."""
        return Path(self.place.blamed[0]).name if self.place.blamed else ""


class Tally(Struct):
    """A run's totals, or what a fix adds to them."""

    input: int = 0
    read: int = 0
    usd: float = 0
    waited: float = 0


class _Step(NamedTuple):
    fault: Fault
    shown: list[tuple[Turn, Remedy]]  # the calls that show the fault
    effect: Tally | None  # None if it cannot be predicted
    pays: bool = True


def plan(calls: list[Turn], as_run: Tally, fits: Mapping[str | None, Fit | None]) -> list[Fix]:
    steps = _in_order(_steps(calls, fits))
    priced = sum(call.calls for call in calls if call.cost)
    costs_known = all(
        remedy.usd is not None
        for call in calls
        for remedy in call.remedies
        if call.cost and remedy.usage
    )
    fixes, total = [], as_run
    for step in steps:
        fixes.append(fix := _fix(step))
        if effect := step.effect:
            total = Tally(
                total.input + effect.input,
                total.read + effect.read,
                total.usd + effect.usd,
                total.waited + effect.waited,
            )
            fix.hit_ratio = min(1.0, total.read / total.input) if total.input > 0 else None
            fix.cost_usd = total.usd if priced and costs_known else None
            fix.cost_per_1000_calls_usd = per_thousand(fix.cost_usd, priced)
            fix.saved_s = 0.0 - total.waited if any(fits.values()) else None
    return fixes


def _steps(calls: list[Turn], fits: Mapping[str | None, Fit | None]) -> list[_Step]:
    missed = [call for call in calls if call.miss]
    missed.sort(key=lambda call: call.started or 0)
    shown = [(call, each) for call in missed for each in call.remedies or _from_breaks(call)]
    by_fault = grouped((pair for pair in shown if pair[1].found), lambda pair: pair[1].fault)
    # A span names only the cause of a hidden break. It is taken for one whose place is known.
    placed = {fault.cause: fault for fault in reversed(by_fault) if fault.place}
    for cause, fault in placed.items():
        unplaced = by_fault.get(Fault(cause), [])
        if not any(call.remedies for call, _ in unplaced):
            by_fault[fault] += by_fault.pop(Fault(cause), [])
    # With part of a run missing from the replay, any total would be invented.
    effects = _effects(calls, fits) if all(call.remedies for call in missed) else {}
    return [_Step(fault, pairs, effects.get(fault)) for fault, pairs in by_fault.items()]


def _from_breaks(call: Turn) -> Iterator[Remedy]:
    """For a call that was never replayed, such as a span from a collector."""
    if call.verdict and call.verdict.miss:
        yield Remedy(fault=fault_of(call.verdict.miss), found=call.verdict.miss, source=call.source)
        for hidden in {fault_of(each): each for each in call.verdict.also}.values():
            yield Remedy(fault=fault_of(hidden), found=hidden)


def _effects(calls: list[Turn], fits: Mapping[str | None, Fit | None]) -> dict[Fault, Tally]:
    effects: dict[Fault, Tally] = {}
    for call in calls:
        usage, usd, fit = call.reply.usage, call.cost and call.cost.usd, fits.get(call.model)
        for remedy in (each for each in call.remedies if each.replayed):
            effect = effects.setdefault(remedy.fault, Tally())
            if usage and remedy.usage:
                more_input = remedy.usage.input - usage.input
                more_read = (remedy.usage.cache_read or 0) - (usage.cache_read or 0)
                effect.input += more_input
                effect.read += more_read
                effect.waited += fit.prefill_s_per_token * (more_input - more_read) if fit else 0
                effect.usd += remedy.usd - usd if remedy.usd and usd else 0
                usage, usd = remedy.usage, remedy.usd
    return effects


def _in_order(steps: list[_Step]) -> list[_Step]:
    """Fixes that meet in a session keep their order. Of such groups, the dearest comes first."""
    groups = sorted(_groups(steps), key=_loss, reverse=True)
    ordered = [step for group in groups for step in _with_what_pays(group)]
    return sorted(ordered, key=lambda step: (step.effect is None, not step.pays))


def _groups(steps: list[_Step]) -> list[list[_Step]]:
    """The steps in cache order, with those together that any session links."""
    steps = sorted(steps, key=lambda step: order(step.fault))
    linked_to = list(range(len(steps)))

    def leader(index: int) -> int:
        while linked_to[index] != index:
            index = linked_to[index]
        return index

    first_in: dict[object, int] = {}
    for index, step in enumerate(steps):
        for call, _ in step.shown:
            met = first_in.setdefault(call.verdict and call.verdict.session_id, index)
            low, high = sorted((leader(index), leader(met)))
            linked_to[high] = low
    return [[steps[i] for i in group] for group in grouped(range(len(steps)), leader).values()]


def _loss(group: list[_Step]) -> tuple[float, int]:
    """In dollars, and in tokens."""
    calls = [call for step in group for call, remedy in step.shown if not _is_hidden(call, remedy)]
    return sum(c.cost.wasted_usd for c in calls if c.cost), sum(call.missed for call in calls)


def _with_what_pays(group: list[_Step]) -> list[_Step]:
    """A fix that adds to the cost pays only if a later one builds on it."""
    steps, built_on = [], False
    for step in reversed(group):
        is_dearer = step.effect and step.effect.usd > 0 and step.fault.cause in _HAVE_A_PRICE
        pays = built_on or not is_dearer
        built_on = built_on or bool(step.effect and pays)
        steps.append(step._replace(pays=pays))
    return steps[::-1]


def _is_hidden(call: Turn, remedy: Remedy) -> bool:
    miss = call.miss
    if not (miss and (found := remedy.found) and fault_of(miss) == fault_of(found)):
        return True
    return found.path == miss.path and miss.offset is not None and (found.offset or 0) > miss.offset


def _fix(step: _Step) -> Fix:
    # The occurrence that names the guilty line is the most use.
    call, told = max(step.shown, key=lambda pair: bool(pair[1].source and pair[1].source.is_guilty))
    assert told.found
    lost = sum(each.missed for each, remedy in step.shown if not _is_hidden(each, remedy))
    place = Place.told_by(call, told.found, told.source, len(step.shown), lost)
    changes = Counter(r.found.change for _, r in step.shown if r.found and r.found.change)
    policy = told.policy if step.effect else None
    if not step.pays:
        policy = f"{policy} Here that costs more than it saves."
    return Fix(
        cause=step.fault.cause,
        path=told.found.path,
        advice=place.advice(step.fault.cause),
        policy=policy,
        pays=step.pays,
        turns=len(step.shown),
        hidden_turns=sum(_is_hidden(*pair) for pair in step.shown),
        changes=[change for change, _ in changes.most_common()],
        place=place,
    )
