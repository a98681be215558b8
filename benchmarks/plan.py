"""The time and memory that one long session's fix plan takes: python benchmarks/plan.py [TURNS]

The agent has four faults. Each cache is measured in a process of its own, in CPU time.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

from otel_prefixcache.logs.collector import Collector, engine_for
from otel_prefixcache.logs.recording import Recording
from otel_prefixcache.model.exchange import Api, Exchange, Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings

MODELS: dict[str, Api] = {"claude-sonnet-5-5": "messages", "gpt-4.1": "chat"}
MOST_SECONDS, MOST_MEGABYTES = 30, 500
RULES = "Follow the handbook. " * 500


def exchanges(model: str, turns: int) -> Iterator[Exchange]:
    """It rotates its tools, tells the time, counts its steps and shortens old messages."""
    api, history = MODELS[model], list[str]()
    for turn in range(turns):
        names = [f"tool_{(n + turn) % 20}" for n in range(20)]
        system = f"It is {turn // 60 % 24:02}:{turn % 60:02}. {RULES}"
        history.append(json.dumps({"role": "user", "content": f"Result {turn}. {'data ' * 40}"}))
        if turn > 4:
            history[-7] = json.dumps({"role": "user", "content": f"Result {turn - 3}. data "})
        opening = [{"role": "user", "content": f"Do the task. Steps so far: {turn}"}]
        if api == "chat":
            tools = [{"type": "function", "function": {"name": name}} for name in names]
            head: dict[str, object] = {"tools": tools}
            opening.insert(0, {"role": "system", "content": system})
        else:
            head = {"tools": [{"name": name} for name in names], "system": system}
            head["cache_control"] = {"type": "ephemeral"}
        messages = ",".join([*map(json.dumps, opening), *history])
        body = f'{json.dumps({"model": model} | head)[:-1]},"messages":[{messages}]}}'.encode()
        said, tokens = f"Answer {turn}.", len(body) // 4
        yield Exchange(
            api=api,
            server=Server("simulated"),
            request=body,
            reply=Reply(
                lead=said, usage=Usage(tokens, 0, tokens if api == "messages" else None, 5)
            ),
            started=1.8e9 + turn,
            ended=1.8e9 + turn + 0.5,
        )
        history.append(json.dumps({"role": "assistant", "content": said}))


def measure(model: str, turns: int) -> bool:
    settings = Settings.load()
    collector = Collector(settings)
    for exchange in exchanges(model, turns):
        collector.take(exchange)
    judged = time.process_time()
    fixes = summarise(collector.finish(), settings).fixes
    seconds = time.process_time()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    engine = engine_for(settings, Recording())
    for exchange in exchanges(model, turns):
        engine.turn(exchange)
    print(
        f"{model}: {turns:,} turns, {len(fixes)} fixes, predicted hit ratio "
        f"{fixes[-1].hit_ratio:.0%}. {seconds:.1f} s and {megabytes:.0f} MB in all: "
        f"{seconds - judged:.1f} s after the last call. Judging alone takes "
        f"{time.process_time() - seconds:.1f} s"
    )
    return seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES


if __name__ == "__main__":
    length = sys.argv[1] if len(sys.argv) > 1 else "2000"
    if len(sys.argv) > 2:
        sys.exit(not measure(sys.argv[2], int(length)))
    runs = [
        subprocess.run([sys.executable, __file__, length, name], check=False) for name in MODELS
    ]
    sys.exit(any(run.returncode for run in runs))
