"""What mends a miss, in the words of the framework that made the call where it has a setting."""

from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.model.breaks import Change
from otel_prefixcache.model.turn import SourceLine


def advice_for(
    cause: str,
    framework: str | None = None,
    change: Change | None = None,
    source: SourceLine | None = None,
) -> str:
    known = CAUSES.get(cause)
    return known.advice if known else "This version of otel-prefixcache does not know this cause."
