"""Measures the CPU that we and other instrumentors add to each model call.

A cell is named API-SIZE[-stream][-async][-FAULT][-1000sessions]. `tiny` is 2,000 short messages,
`image` holds a 3 MB picture, and `oneshot` is one new 100 KB message on every call. With a fault
(`timestamp`, `shuffle`, `edit` or `window`) every turn misses. The contender `floor` is ours with
the request left unread.
The exit code is 1 if a span failed its check; a target that is not met is only reported.
"""

import argparse
import shutil
import subprocess
import sys
import time
from fnmatch import fnmatchcase

from benchmarks.overhead import driver, markdown, targets
from benchmarks.overhead.cells import CELLS
from benchmarks.overhead.contenders import CONTENDERS, OURS

_STARTUP = "startup"


def _parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="cells, as in '*-400KB*'")
    add("--contenders", metavar="NAME,...", help=f"some of {','.join(CONTENDERS)}")
    add("--calls", type=int, metavar="N", help="timed pairs per cell")
    add(
        "--profile", choices=CELLS, metavar="CELL", help="profile one cell instead; ours by default"
    )
    add("--list", action="store_true", help="print the cells' names")
    options = parser.parse_args()

    names = [*CELLS, _STARTUP]
    for pattern in options.only:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no cell's whole name matches {pattern!r}; see --list")
    options.only = [n for n in names if any(fnmatchcase(n, pattern) for pattern in options.only)]
    default = [OURS] if options.profile else CONTENDERS
    chosen = set(options.contenders.split(",") if options.contenders else default)
    if unknown := chosen - set(CONTENDERS):
        parser.error(f"unknown contender {min(unknown)!r}; choose from {','.join(CONTENDERS)}")
    options.contenders = [name for name in CONTENDERS if name in chosen]
    if options.calls is not None and options.calls < 2:
        parser.error("--calls must be at least 2")
    if any(CONTENDERS[name].packages for name in chosen) and not shutil.which("uv"):
        parser.error("uv must be on PATH, to install the other instrumentors")
    return options


def _profile(options):
    cell = CELLS[options.profile]
    for name in options.contenders:
        if cell.api in CONTENDERS[name].apis:
            process = driver.process_of("profiling", name, cell.name, options.calls or cell.calls)
            subprocess.run(**process, check=True)


def _compare(options):
    began, names, rows = time.monotonic(), options.contenders, {}
    cells = [CELLS[name] for name in options.only if name != _STARTUP]
    with driver.started(names) as workers:
        if cells:
            print(markdown.heading(names), flush=True)
        for cell in cells:
            if results := driver.measure_cell(workers, cell, options.calls or cell.calls):
                rows[cell.name] = results
                print(markdown.row(cell, results, names), flush=True)
    startups = driver.measure_startup(names) if _STARTUP in options.only else {}
    failures = markdown.failed_checks(rows)
    versions = {p: v for name in (OURS, *names) for p, v in driver.versions_of(name).items()}
    sections = (
        "\n".join(failures),
        startups and markdown.startup_table(startups),
        "\n".join(f"- {line}" for line in targets.verdicts(rows, startups)),
        markdown.machine(versions, time.monotonic() - began),
    )
    for section in filter(None, sections):
        print(f"\n{section}")
    return 1 if failures else 0


def main():
    options = _parse()
    if options.list:
        return print("\n".join(options.only))
    return _profile(options) if options.profile else _compare(options)


if __name__ == "__main__":
    sys.exit(main())
