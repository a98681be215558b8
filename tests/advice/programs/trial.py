"""Plays one conversation for each set of options on the command line, and prints the reports."""

import json
import os
import sys
from pathlib import Path

import msgspec

from otel_prefixcache import PrefixCacheInstrumentor
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from otel_prefixcache.testing import PrefixGuard, SimulatedProvider

MODEL = "claude-sonnet-4-6"
ON_BEDROCK = f"us.anthropic.{MODEL}"
POLICY = " ".join(f"Rule {n}: refund order class {n * 37} within {n} days." for n in range(150))


def scans(parcel):
    return " ".join(f"Parcel {parcel} passed depot {n}." for n in range(200))


def failure_of(guard):
    try:
        guard.assert_stable()
    except AssertionError as failure:
        return " ".join(str(failure).split())
    return ""


def play(converse, provider, turns=5, idle=0, **options):
    def questions():
        for turn in range(turns):
            yield f"Where is parcel {turn}? {scans(turn)}"
            provider.clock.advance(idle)

    analysis, instrumentor = Analysis(Settings()), PrefixCacheInstrumentor()
    instrumentor.instrument(clock=provider.clock.now)
    stop = watch(lambda seen: analysis.take(Event.of(seen)))
    with provider.serve() as url, PrefixGuard() as guard:
        for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "AWS_ENDPOINT_URL"):
            os.environ[name] = url
        converse(questions(), **options)
    stop()
    instrumentor.uninstrument()
    report = summarise(analysis.finish(), analysis.settings)
    return {
        "findings": report.findings,
        "fixes": report.fixes,
        "guard": failure_of(guard),
        "reads": [call.cache_read for call in provider.calls],
    }


def main(converse, reply=None):
    """Each argument is Python, as in `idle=400, cache=True`, with the program's own imports."""
    reports = {}
    for options in json.loads(sys.argv[1]):
        provider = SimulatedProvider(
            reply=reply, base_ttft=0.001, seconds_per_input_token=0, seconds_per_output_token=0
        )
        reports[options] = play(
            converse, provider, **eval(f"dict({options})", converse.__globals__)
        )
    Path("reports.json").write_bytes(msgspec.json.encode(reports))
