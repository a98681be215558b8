"""A recording reduced to what every kind of report shows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from otel_prefixcache.engine.verdict.rules import RuleBook
from otel_prefixcache.logs.recording import Point, Recording, grouped, known_sum
from otel_prefixcache.model.reply import Usage
from otel_prefixcache.model.turn import Turn
from otel_prefixcache.report import money, notes, sessions
from otel_prefixcache.report.conclusion import Conclusion, conclude, why_not_judged
from otel_prefixcache.report.findings import Finding, find
from otel_prefixcache.report.fixes import Fix, Tally, plan
from otel_prefixcache.report.latency import Fit, fit_ttft, percentiles
from otel_prefixcache.report.notes import Note
from otel_prefixcache.report.sessions import Curves, SessionSummary
from otel_prefixcache.settings import Settings


class Coverage(Struct, kw_only=True):
    """How many turns each kind of figure is made from."""

    answered: int  # all but those that failed with no usage, which no figure could cover
    tokens: int
    hit_ratio: int
    misses: int  # those judged
    cost: int
    ttft: int


class Totals(Struct, kw_only=True):
    """For one model, or for everything. None means unknown, never zero."""

    model: str | None = None
    turns: int
    failed_turns: int
    batch_turns: int
    input_tokens: int
    cache_read_tokens: int
    cache_creation_tokens: int | None
    output_tokens: int | None
    hit_ratio: float | None
    hit_ratio_input_tokens: int  # the input of the turns that reported their reads
    missed_tokens: int | None
    ttft_p50_s: float | None
    ttft_p95_s: float | None
    latency_p95_s: float | None
    cost_usd: float | None
    saved_usd: float | None  # against no cache at all; negative when writes are not read
    wasted_usd: float | None
    tasks_succeeded: int
    tasks_failed: int
    cost_per_success_usd: float | None  # failed tasks' spend included
    ttft_fit: Fit | None = None
    lost_s: float | None = None
    coverage: Coverage


class Report(Struct, kw_only=True):
    verdict: Conclusion
    fixes: list[Fix]  # in the order to make them
    sessions: list[SessionSummary]  # the worst first
    patterns: dict[str, int]
    totals: Totals
    models: list[Totals]
    findings: list[Finding]
    notes: list[Note]
    warnings: list[str]
    curves: Curves  # at least those of the first MAX_DRAWN sessions

    def without_prompt_text(self) -> "Report":
        findings = msgspec.convert(msgspec.to_builtins(self.findings), list[Finding])
        fixes = msgspec.convert(msgspec.to_builtins(self.fixes), list[Fix])
        places = [place for finding in findings for place in finding.places]
        for place in (*places, *(fix.place for fix in fixes)):
            place.excerpt = None
            place.source = place.source and msgspec.structs.replace(place.source, code=None)
        return msgspec.structs.replace(self, findings=findings, fixes=fixes)

    def json_pieces(self) -> Iterator[bytes]:
        """One JSON object, in pieces, because its sessions can run to hundreds of megabytes."""
        fields = msgspec.structs.asdict(self)
        del fields["curves"], fields["sessions"]
        yield b'{"verdict":%b,"sessions":[' % msgspec.json.encode(fields.pop("verdict"))
        for index, session in enumerate(self.sessions):
            yield (b"," if index else b"") + msgspec.json.encode(session)
        yield b"]," + msgspec.json.encode(fields)[1:]


def summarise(recording: Recording, settings: Settings) -> Report:
    calls = recording.calls
    rules = RuleBook(settings.cache_rules)
    book = money.price(calls, settings.prices)
    tasks = money.task_spend(calls, recording.tasks)
    by_model = grouped(calls, lambda call: call.model)
    models = []
    for model, own in by_model.items():
        totals = _totals(own, [], [task for task in tasks if task.model == model], rules)
        totals.model, totals.ttft_fit = model, fit_ttft([Point.of(call) for call in own])
        if totals.ttft_fit and totals.missed_tokens is not None:
            totals.lost_s = totals.ttft_fit.prefill_s_per_token * totals.missed_tokens
        models.append(totals)
    models.sort(key=lambda totals: (totals.cost_usd or 0, totals.input_tokens), reverse=True)

    logged = [point for points in recording.logged.values() for point in points]
    overall = _totals(calls, logged, tasks, rules)
    overall.lost_s = known_sum(totals.lost_s for totals in models)
    overall.ttft_fit = fit_ttft(logged)
    logged_turns = len(logged)
    del logged  # so that the curves which `describe` deletes are freed

    curves, warnings = sessions.join(recording)
    described = sessions.describe(curves, rules)
    fits = {totals.model: totals.ttft_fit for totals in models}
    return Report(
        verdict=conclude(recording, logged_turns, described, rules),
        fixes=plan(calls, _as_run(overall), fits),
        sessions=sessions.worst_first(described),
        patterns=dict(Counter(session.pattern for session in described)),
        totals=overall,
        models=models,
        findings=find(calls, fits),
        notes=notes.write(calls, described, curves, book, overall.ttft_fit),
        warnings=[*recording.warnings, *warnings],
        curves=curves,
    )


def _as_run(totals: Totals) -> Tally:
    return Tally(totals.hit_ratio_input_tokens, totals.cache_read_tokens, totals.cost_usd or 0)


def _totals(
    calls: list[Turn], logged: list[Point], tasks: Sequence[money.TaskSpend], rules: RuleBook
) -> Totals:
    usages = [call.reply.usage for call in calls if call.reply.usage]
    counted: list[Point | Usage] = [*usages, *logged]
    judged = sum([each.input or 0 for each in counted if each.cache_read is not None])
    read = sum([each.cache_read or 0 for each in counted])
    timed: list[Turn | Point] = [*calls, *logged]
    ttft_p50, ttft_p95 = percentiles((each.ttft for each in timed), 0.5, 0.95)
    compared = [call.missed for call in calls if call.verdict and call.reply.usage]
    costs = [call.cost for call in calls if call.cost]
    savings = [cost.uncached_usd - cost.usd for cost in costs if cost.uncached_usd is not None]
    succeeded = sum(task.succeeded for task in tasks)
    task_usd = known_sum(task.usd for task in tasks)
    all_priced = all(task.usd is not None for task in tasks)
    return Totals(
        turns=_count(calls) + len(logged),
        failed_turns=_count(call for call in calls if call.error),
        batch_turns=_count(call for call in calls if call.batch),
        input_tokens=sum([each.input or 0 for each in counted]),
        cache_read_tokens=read,
        cache_creation_tokens=_whole(known_sum(usage.cache_creation for usage in usages)),
        output_tokens=_whole(known_sum(usage.output for usage in usages)),
        hit_ratio=min(1.0, read / judged) if judged else None,
        hit_ratio_input_tokens=judged,
        missed_tokens=sum(compared) if compared else None,
        ttft_p50_s=ttft_p50,
        ttft_p95_s=ttft_p95,
        latency_p95_s=percentiles((call.duration for call in calls), 0.95)[0],
        cost_usd=known_sum(call.cost.usd for call in calls if call.cost),
        saved_usd=known_sum(savings) if len(savings) == len(costs) else None,
        wasted_usd=known_sum(call.cost.wasted_usd for call in calls if call.cost and call.verdict),
        tasks_succeeded=succeeded,
        tasks_failed=sum(task.failed for task in tasks),
        cost_per_success_usd=(
            task_usd / succeeded if task_usd is not None and succeeded and all_priced else None
        ),
        coverage=_coverage(calls, logged, rules),
    )


def _coverage(calls: list[Turn], logged: list[Point], rules: RuleBook) -> Coverage:
    with_reads = (
        call for call in calls if call.reply.usage and call.reply.usage.cache_read is not None
    )
    return Coverage(
        answered=_count(call for call in calls if call.reply.usage or not call.error) + len(logged),
        tokens=_count(call for call in calls if call.reply.usage)
        + sum([point.input is not None for point in logged]),
        hit_ratio=_count(with_reads) + sum([point.cache_read is not None for point in logged]),
        misses=_count(call for call in calls if not why_not_judged(call, rules)),
        cost=_count(call for call in calls if call.cost),
        ttft=_count(call for call in calls if call.ttft is not None)
        + sum([point.ttft is not None for point in logged]),
    )


def _count(turns: Iterable[Turn]) -> int:
    return sum(turn.calls for turn in turns)


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)
