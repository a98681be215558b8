"""Times the command line, each case in a new process.

    python benchmarks/report_speed.py [--turns 1000000] [--spans 100000] [--megabytes 1000]
    python benchmarks/report_speed.py --only-captures

The goals: a million log turns in 10 seconds and 500 MB, `--help` in 0.3 seconds, `demo` in 15,
and a 1 GB capture in 30 seconds and 500 MB.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import yaml

from otel_prefixcache.logs import otlp
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import Turn, Verdict

LIVE_SESSIONS = 100  # interleaved, as a server writes them
URL = "http://127.0.0.1:9/v1/messages"


def turns(total, length):
    """Session, turn, input, read and TTFT. One session in ten never hits."""
    chance = random.Random(1)
    live = min(LIVE_SESSIONS, total // length)
    for index in range(total):
        wave, within = divmod(index, live * length)
        turn, slot = divmod(within, live)
        session = wave * live + slot
        size = 4000 + 700 * (turn % 250)
        read = 0 if turn == 0 or session % 10 == 9 or chance.random() < 0.02 else size - 700
        ttft = 0.2 + (size - read) * 5e-5 + chance.expovariate(10)
        yield f"{session:032x}", turn + 1, size, read, round(ttft, 3)


def write_log(path, total, length):
    with path.open("w") as file:
        for session, turn, size, read, ttft in turns(total, length):
            line = {"session": session, "turn": turn, "ttft_s": ttft, "input_total": size}
            line |= {"cached": read, "cache_hit_ratio": round(read / size, 3)}
            print(json.dumps(line), file=file)


def write_spans(path, total):
    miss = Break("system_changed", "system", "timestamp", "system", 31)
    with path.open("wb") as file:
        for index, (session, number, size, read, ttft) in enumerate(turns(total, 40)):
            verdict = Verdict(
                session_id=session,
                turn=number,
                outcome="hit" if read else "cold",
                pattern="healthy",
            )
            if number > 1 and not read:
                verdict = Verdict(
                    session_id=session,
                    turn=number,
                    outcome="miss",
                    pattern="flat_zero",
                    miss=miss,
                    missed=size - 700,
                    gap=5,
                    lifetime=300,
                )
            turn = Turn(
                server=Server("anthropic"),
                model="claude-sonnet-5-5",
                started=1.8e9 + index,
                duration=ttft + 2,
                ttft=ttft,
                reply=Reply(id=f"msg_{index}", usage=Usage(size, read, size - read, 200)),
                hashes=dict.fromkeys(("tools", "system", "history"), f"{index:016x}"),
                verdict=verdict,
            )
            file.write(otlp.turn_line(turn, excerpts=False))


def write_request(path, last_word):
    messages = [
        {"role": ("user", "assistant")[i % 2], "content": f"Message {i}. " + "word " * 400}
        for i in range(2001)
    ]
    messages[1990]["content"] += last_word
    path.write_text(json.dumps({"model": "gpt-5.5", "messages": messages}))


def agent_calls():
    """The time, request and reply of a coding agent's 100 calls, of 60 to 360 kB each."""
    chance = random.Random(1)
    words = [f"{chance.getrandbits(24):x}" for _ in range(999)] + ['"name"', "it's", "\n"] * 40

    def text(size):
        return " ".join(chance.choices(words, k=size // 7))

    system, messages, size = text(60_000), [], 14_400
    for turn in range(100):
        messages.append({"role": "user", "content": "@SESSION " + text(2500)})
        request = {"model": "claude-sonnet-5-5", "system": system, "messages": list(messages)}
        read, size = size, 15_000 + 750 * turn
        usage = {"input_tokens": 0, "cache_read_input_tokens": read, "output_tokens": 99}
        usage["cache_creation_input_tokens"] = size - read
        said = {"role": "assistant", "content": [{"type": "text", "text": "@SESSION " + text(500)}]}
        messages.append(said)
        reply = said | {"id": f"msg_@SESSION_{turn}", "model": request["model"], "usage": usage}
        yield 1.8e9 + 9 * turn, request | {"cache_control": {"type": "ephemeral"}}, reply


def as_har(when, request, reply):
    entry = {
        "startedDateTime": datetime.fromtimestamp(when, UTC).isoformat(),
        "request": {"method": "POST", "url": URL, "postData": {"text": json.dumps(request)}},
        "response": {"status": 200, "content": {"text": json.dumps(reply)}},
    }
    return json.dumps(entry, indent=2) + ",\n"


def as_trace(when, request, reply):
    sent = {"timestamp": when, "url": URL, "body": request}
    return json.dumps({"request": sent, "response": {"status_code": 200, "body": reply}}) + "\n"


def as_cassette(when, request, reply):
    response = {"body": {"string": json.dumps(reply)}, "status": {"code": 200}}
    interaction = {"request": {"body": json.dumps(request), "uri": URL}, "response": response}
    return yaml.dump([interaction], Dumper=yaml.CSafeDumper)


def as_transcript(when, request, reply):
    """Claude Code writes a tool's result twice, and a row for each block of a reply."""
    result = request["messages"][-1]
    rows = [{"type": "user", "message": result, "toolUseResult": result["content"]}]
    rows += [{"type": "assistant", "message": reply}] * 2
    common = {"sessionId": "@SESSION", "timestamp": datetime.fromtimestamp(when, UTC).isoformat()}
    return "".join(
        json.dumps(common | row | {"uuid": f"@SESSION-{when}-{number}".ljust(36, "0")}) + "\n"
        for number, row in enumerate(rows)
    )


LAST_ENTRY = '{"request": {"url": "/"}, "response": {}}'
CAPTURES = {
    "HAR": ('{"log": {"entries": [', as_har, LAST_ENTRY + "]}}"),
    "claude-trace": ("", as_trace, ""),
    "vcrpy cassette": ("interactions:\n", as_cassette, "version: 1\n"),
    "transcript": ("", as_transcript, ""),
}


def measure_captures(path, megabytes):
    """The sessions ran at once but are written one after another, so all must be reordered."""
    for name, (opening, write, closing) in CAPTURES.items():
        session = "".join(write(*call) for call in agent_calls())
        sessions = math.ceil(megabytes * 1e6 / len(session))
        with path.open("w") as file:
            file.write(opening)
            file.writelines(session.replace("@SESSION", f"{n:08}") for n in range(sessions))
            file.write(closing)
        label = f"report, {megabytes:,} MB {name}, {100 * sessions:,} calls"
        measure(label, "report", "--fail-on-miss", path, runs=1)


def measure(label, *arguments, runs=3, expect=0):
    walls, cpus, peaks = [], [], []
    for _ in range(runs):
        started = time.perf_counter()
        command = [sys.executable, "-m", "otel_prefixcache", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        walls.append(time.perf_counter() - started)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expect:
            sys.exit(f"{label}: exit code {process.returncode}")
        cpus.append(used.ru_utime + used.ru_stime)
        peaks.append(used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
    wall, cpu = statistics.median(walls), statistics.median(cpus)
    print(f"{label:<52}{wall:>8.2f}{cpu:>8.2f}{max(peaks):>9.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--spans", type=int, default=100_000)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--only-captures", action="store_true")
    args = parser.parse_args()

    heading = "median of 3 runs (9 for --help, 1 for a capture)"
    print(f"{heading:<52}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        measure_captures(Path(folder, "capture"), args.megabytes)
    if args.only_captures:
        return
    measure("--help", "--help", runs=9)
    measure("demo", "demo")
    measure("run -- python -c pass", "run", "--", sys.executable, "-c", "pass")
    with tempfile.TemporaryDirectory() as folder:
        data, other, page = (Path(folder, name) for name in ("data", "other", "page.html"))
        write_log(data, 40, 40)
        measure("report, 40 log turns", "report", data)
        for length in (40, 4, 1, args.turns):
            write_log(data, args.turns, length)
            label = f"report, {args.turns:,} log turns, {length:,} a session"
            measure(label, "report", data)
            if length == 40:
                measure("  with --json --html", "report", data, "--json", "--html", page)
        write_spans(data, args.spans)
        measure(f"report, {args.spans:,} OTLP spans", "report", data)
        write_request(data, "one")
        write_request(other, "two")
        measure("diff, two 4 MB requests", "diff", data, other, expect=1)


if __name__ == "__main__":
    main()
