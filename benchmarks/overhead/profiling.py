"""Where instrumented calls spend their time outside the SDK: `profiling LIBRARY NAME CELL N`."""

import asyncio
import cProfile
import pstats
import sys
from pathlib import Path
from time import thread_time_ns

from benchmarks.overhead.cells import CELLS
from benchmarks.overhead.worker import Bench, Run

_SHOWN = ("/otel_prefixcache/", "/opentelemetry/", "/openinference/", "_tracing", "/genai_prices/")
_ROWS = 45


def main(library, name, cell, calls):
    # Without built-ins, a function's own time includes the hashing and parsing that it calls.
    profile = cProfile.Profile(thread_time_ns, 1e-9, builtins=False)
    with asyncio.Runner() as runner:
        problems = Run(Bench(library, name), cell, calls, runner).measure(calls, profile)[
            "problems"
        ]
    rows = [
        (own * 1e6 / calls, whole * 1e6 / calls, count / calls, Path(file), line, function)
        for (file, line, function), (_, count, own, whole, _) in pstats.Stats(profile).stats.items()
        if any(part in file for part in _SHOWN)
    ]
    print(f"{name}, {cell.name}, per model call. The profiler inflates small functions.\n")
    print("  own µs  with callees    calls")
    for own, whole, count, file, line, function in sorted(rows, reverse=True)[:_ROWS]:
        print(
            f"{own:8.1f} {whole:13.1f} {count:8.1f}  {file.parent.name}/{file.name}:{line}",
            function,
        )
    print(f"{sum(row[0] for row in rows):8.1f} {'':13} {sum(row[2] for row in rows):8.1f}  in all")
    for problem, count in problems.items():
        print(f"Failed check on {count} of {calls} calls: {problem}")


if __name__ == "__main__":
    main(*sys.argv[1:3], CELLS[sys.argv[3]], int(sys.argv[4]))
