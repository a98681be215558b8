"""Misses grouped by cause, and within a cause by the place that they come from."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from msgspec import Struct

from otel_prefixcache.logs.recording import grouped, known_sum
from otel_prefixcache.model.breaks import Break, Change, Excerpt, Layer
from otel_prefixcache.model.turn import SourceLine, Turn
from otel_prefixcache.report import text
from otel_prefixcache.report.advice import advice_for
from otel_prefixcache.report.latency import Fit

_MAX_PLACES = 20
_ROLES = {
    "text": "makes the changing text",
    "edit": "changes what was already sent",
    "call": "makes the call",
    "none": "none found in your own code",
}
_Missed = tuple[Turn, Break]


class Place(Struct, kw_only=True):
    """Misses that look alike, told by the first of them."""

    misses: int = 1
    missed_tokens: int = 0
    session: str | None = None
    turn: int | None = None
    layer: Layer | None
    change: Change | None
    path: str | None
    offset: int | None
    excerpt: Excerpt | None
    source: SourceLine | None
    framework: str | None = None
    model: str | None = None

    @classmethod
    def of(
        cls,
        miss: Break,
        source: SourceLine | None = None,
        framework: str | None = None,
        model: str | None = None,
    ) -> "Place":
        return cls(
            layer=miss.layer,
            change=miss.change,
            path=miss.path,
            offset=miss.offset,
            excerpt=miss.excerpt,
            source=source,
            framework=framework,
            model=model,
        )

    @classmethod
    def told_by(
        cls, call: Turn, miss: Break, source: SourceLine | None, misses: int, missed_tokens: int
    ) -> "Place":
        place = cls.of(miss, source, call.framework, call.model)
        place.misses, place.missed_tokens = misses, missed_tokens
        if call.verdict:
            place.session, place.turn = call.verdict.session_id, call.verdict.turn
        return place

    def advice(self, cause: str) -> str:
        return advice_for(cause, self.framework, self.change, self.source, self.model)

    @property
    def where(self) -> str:
        offset = self.offset is not None and f"character {self.offset:,}"
        return text.printable(text.joined([self.path, offset, self.change]))

    @property
    def blamed(self) -> tuple[str, str] | None:
        """The file and line, and the part that it plays."""
        if not self.source:
            return None
        location = self.source.file and f"{self.source.file}:{self.source.line}"
        return text.printable(location), _ROLES[self.source.kind]


class Finding(Struct, kw_only=True):
    cause: str
    misses: int
    sessions: int
    missed_tokens: int | None  # None when the prefix changed but no usage was reported
    wasted_usd: float | None
    lost_s: float | None  # the prefill time of the missed tokens, where TTFT could be fitted
    advice: str
    provider_reasons: dict[str, int]  # the provider's own diagnostics, and how often each came
    provider_missed_tokens: int | None
    places: list[Place]
    place_count: int  # `places` holds only the largest
    also: dict[str, int]  # the causes of further breaks behind this one, and in how many turns

    @property
    def size(self) -> str:
        lost = self.missed_tokens
        return text.joined(
            [
                f"{text.count(self.misses, 'turn')} in {text.count(self.sessions, 'session')}",
                "no usage reported" if lost is None else f"{text.count(lost, 'token')} lost",
                self.wasted_usd and text.dollars(self.wasted_usd),
                self.lost_s and text.seconds(self.lost_s),
            ]
        )

    def elsewhere(self, shown: int) -> str:
        """What lies beyond the first `shown` places. Empty if nothing does."""
        places = self.places[:shown]
        if self.place_count == len(places):
            return ""
        turns = self.misses - sum(place.misses for place in places)
        more = text.count(self.place_count - len(places), "more place")
        return f"{more}, in {text.count(turns, 'turn')}"

    @property
    def hides(self) -> str:
        causes = (f"{cause} ({text.count(n, 'turn')})" for cause, n in self.also.items())
        return text.printable(text.joined(causes))

    @property
    def provider_says(self) -> str:
        reasons = [f"{name} ({text.count(n, 'turn')})" for name, n in self.provider_reasons.items()]
        lost = self.provider_missed_tokens
        return text.printable(text.joined([*reasons, lost and f"{text.count(lost, 'token')} lost"]))


def find(calls: Iterable[Turn], fits: Mapping[str | None, Fit | None]) -> list[Finding]:
    """One finding for each cause, ranked by dollars wasted and then by tokens lost."""
    missed = [(call, call.miss) for call in calls if call.miss]
    missed.sort(key=lambda pair: pair[0].started or 0)
    findings = [
        _finding(cause, group, fits)
        for cause, group in grouped(missed, lambda pair: pair[1].cause).items()
    ]
    findings.sort(key=lambda f: (f.wasted_usd or 0, f.missed_tokens or 0, f.misses), reverse=True)
    return findings


def _finding(cause: str, group: list[_Missed], fits: Mapping[str | None, Fit | None]) -> Finding:
    calls = [call for call, _ in group]
    replies = [call.reply for call in calls]
    places = [_place(alike) for alike in grouped(group, _likeness).values()]
    places.sort(key=lambda place: (place.missed_tokens, place.misses), reverse=True)
    return Finding(
        cause=cause,
        misses=len(calls),
        sessions=len({call.verdict.session_id for call in calls if call.verdict}),
        missed_tokens=sum(call.missed for call in calls) or None,
        wasted_usd=known_sum(call.cost.wasted_usd for call in calls if call.cost),
        lost_s=known_sum(
            fit.prefill_s_per_token * call.missed for call in calls if (fit := fits.get(call.model))
        ),
        advice=places[0].advice(cause),
        provider_reasons=dict(Counter(r.provider_reason for r in replies if r.provider_reason)),
        provider_missed_tokens=sum(reply.provider_missed or 0 for reply in replies) or None,
        places=places[:_MAX_PLACES],
        place_count=len(places),
        also=dict(Counter(cause for call in calls for cause in _causes_behind(call))),
    )


def _causes_behind(call: Turn) -> Iterable[str]:
    return dict.fromkeys(each.cause for each in call.verdict.also) if call.verdict else ()


def _likeness(missed: _Missed) -> Hashable:
    call, miss = missed
    if call.source and call.source.is_guilty:
        return call.source
    # One bug in the history shows at a later message on every turn.
    return re.sub(r"\d+", "", miss.path or ""), miss.change, call.source


def _place(alike: list[_Missed]) -> Place:
    call, miss = alike[0]
    return Place.told_by(call, miss, call.source, len(alike), sum(each.missed for each, _ in alike))
