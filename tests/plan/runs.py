"""Runs agents with faults switched on or off, and reports on them as `run` does."""

import random
import re
from collections.abc import Callable
from typing import NamedTuple

from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.logs.collector import Collector
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from otel_prefixcache.telemetry import observers
from otel_prefixcache.testing import SimulatedProvider
from tests.plan.cloud_agents import CLOUDS, CONVERSE, CloudAgent
from tests.support import faults
from tests.support.agents import CLAUDE, FLAVOURS, MARKED, Agent

WINDOW = 3  # turns
EVERY_API = [*FLAVOURS, *CLOUDS]
CLAUDES = [CLAUDE, CONVERSE]
LONG_LIVED = [flavour for flavour in (*MARKED, CONVERSE) if flavour.api != "chat"]


def record(program):
    """Calls `program` under the telemetry fixture."""
    collector = Collector(Settings.load())
    unsubscribe = observers.subscribe(lambda seen: collector.take(Event.of(seen).exchange))
    try:
        program()
    finally:
        unsubscribe()
    return collector.finish()


def report_of(telemetry, program):
    provider = SimulatedProvider()
    telemetry.instrument(clock=provider.clock.now)
    return summarise(record(lambda: program(provider)), Settings.load())


class Bug(NamedTuple):
    """`broken` and `mended` are applied to the agent before each of its turns."""

    cause: str
    path: str  # a pattern
    broken: Callable
    mended: Callable = lambda agent: None
    flavours: list = EVERY_API
    group: str = ""  # bugs of one group share a place, so an agent gets only one of them

    def is_named_by(self, fix):
        return fix.cause == self.cause and re.fullmatch(self.path, fix.path or "")


def every_turn(strike):
    return lambda agent: agent.turns and agent.turns % agent.period == 0 and strike(agent)


def sent_results(agent):
    return [message for message in agent.history[:-2] if message.role == "tool"]


def cut_old_results(agent):
    for message in sent_results(agent):
        message.text = message.text[:300]


def restamp_results(agent):
    for message in sent_results(agent):
        message.text = re.sub(r"T\d\d:\d\d", f"T09:{agent.turns:02}", message.text, count=1)


def slide(agent, slack=1):
    if len(agent.history) // 2 > slack * WINDOW:
        del agent.history[1 : -2 * WINDOW]


def pause(agent):
    if agent.turns and agent.turns % 3 == 0:
        agent.provider.clock.advance(2000)


def pause_with_longer_lifetime(agent):
    pause(agent)
    if agent.flavour in CLAUDES:
        agent.marker = {"type": "ephemeral", "ttl": "1h"}
    else:
        agent.fields = agent.fields | {"prompt_cache_options": {"ttl": "12h"}}


def marking(*markers, tail=None):
    def mark(agent):
        agent.markers = set(markers)
        agent.has_tail = agent.has_tail if tail is None else tail

    return mark


def changing(name, cause, path, group=""):
    fault = faults.FAULTS[name]
    flavours = EVERY_API if fault.flavours == FLAVOURS else fault.flavours
    return Bug(cause, path, every_turn(fault.strike), flavours=flavours, group=group)


SYSTEM = r"system.*|instructions|(messages|input)\[0\].*"
RESULT = r".*\.(content|output|parts|result).*"
BUGS = {
    "tools_shuffled": changing("tools_shuffled", "tools_changed", r".*(\]|toolSpec)"),
    "tool_edited": changing("tool_edited", "tools_changed", r".*description", "tool"),
    "schema_keys": changing("schema_keys", "tools_changed", r".*([sS]chema|parameters).*", "tool"),
    "system_time": changing("system_time", "system_changed", SYSTEM, "system"),
    "system_id": changing("system_id", "system_changed", SYSTEM, "system"),
    "system_edited": changing("system_edited", "system_changed", SYSTEM, "system"),
    "files_shuffled": changing("files_shuffled", "context_changed", ".*", "context"),
    "file_added": changing("file_added", "context_changed", ".*", "context"),
    "thinking_budget": changing("thinking_budget", "settings_changed", "thinking"),
    "betas": changing("betas", "settings_changed", "betas"),
    "cache_key": changing("cache_key", "scope_changed", "prompt_cache_key"),
    "results_cut": Bug("history_rewritten", RESULT, cut_old_results, group="results"),
    "results_restamped": Bug("history_rewritten", RESULT, restamp_results, group="results"),
    "window": Bug("history_trimmed", ".*", slide, lambda agent: slide(agent, slack=2)),
    "no_marker": Bug(
        "no_breakpoint", "", marking(), marking("system", "history"), CLAUDES, "markers"
    ),
    "head_marked": Bug(
        "history_not_cached",
        ".*",
        marking("system"),
        marking("system", "history"),
        CLAUDES,
        "markers",
    ),
    "tail_marked": Bug(
        "breakpoint_on_volatile",
        ".*",
        marking("system", "tail", tail=True),
        marking("system", "history", tail=True),
        [*MARKED, CONVERSE],
        "markers",
    ),
    "long_pauses": Bug("ttl_expired", "", pause, pause_with_longer_lifetime, LONG_LIVED),
}


class Program(NamedTuple):
    flavour: object
    bugs: list
    seed: int = 0
    turns: int = 10
    sessions: int = 1
    period: int = 1  # how many turns pass between changes to the head or settings
    tail: bool = False
    size: int = 900

    @classmethod
    def random(cls, flavour, seed, count=None):
        rng = random.Random(f"{flavour} {seed}")
        names = [name for name, bug in BUGS.items() if flavour in bug.flavours]
        rng.shuffle(names)
        one_of_each = list({BUGS[name].group or name: name for name in names}.values())
        return cls(
            flavour,
            rng.sample(one_of_each, rng.randint(2, 4) if count is None else count),
            seed,
            turns=rng.randint(8, 14),
            sessions=rng.choice((1, 1, 2)),
            period=rng.choice((1, 1, 2, 3)),
            tail=rng.random() < 0.3,
            size=rng.choice((400, 900, 2000)),
        )

    def run(self, provider, mended=()):
        for session in range(self.sessions):
            seed = f"{self.seed} {session}"
            agent = (CloudAgent if self.flavour in CLOUDS else Agent)(
                provider, self.flavour, seed, head=self.seed, tail=self.tail, size=self.size
            )
            agent.period = self.period
            for _ in range(self.turns):
                for name in self.bugs:
                    (BUGS[name].mended if name in mended else BUGS[name].broken)(agent)
                agent.turn()


class Trial(NamedTuple):
    listed_all: bool
    extra: list  # fixes for no bug of the program
    errors: list  # for each step: its bug, and how far off its hit ratio and its cost were


def trial(telemetry, program):
    """One run's plan against a real rerun for each of its steps."""
    fixes = report_of(telemetry, program.run).fixes
    mended, extra, errors = [], [], []
    for fix in fixes:
        name = next((n for n in program.bugs if BUGS[n].is_named_by(fix)), None)
        if name is None or name in mended:
            extra.append((fix.cause, fix.path))
            continue
        mended.append(name)
        real = report_of(telemetry, lambda provider: program.run(provider, mended)).totals
        assert fix.hit_ratio is not None, (program, fix)
        errors.append((name, fix.hit_ratio - real.hit_ratio, fix.cost_usd / real.cost_usd - 1))
    return Trial(len(mended) == len(program.bugs), extra, errors)
