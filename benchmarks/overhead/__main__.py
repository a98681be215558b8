"""Measures the CPU that we and other instrumentors add to each model call.

A cell is named API-SIZE[-stream][-async][-FAULT][-1000sessions]. `tiny` is 2,000 short messages,
`image` holds a 3 MB picture, and `oneshot` is one new 100 KB message on every call. With a fault
(`timestamp`, `shuffle`, `edit` or `window`) every turn misses. `litellm` calls Claude,
`converse` is boto3's, and `gemini` is google-genai's.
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
from benchmarks.overhead.contenders import CONTENDERS, OURS, PLAIN, TITLES
from benchmarks.overhead.environments import versions_of

_STARTUP = "startup"


def _parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="cells, as in '*-400KB*'")
    add("--headline", action="store_true", help="only the plain 400 KB cells, and start-up")
    add("--contenders", metavar="NAME,...", help=f"some of {','.join(TITLES)}")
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
    if options.headline:
        options.only = [n for n in options.only if n == _STARTUP or CELLS[n].is_headline]
    default = [OURS] if options.profile else TITLES
    chosen = set(options.contenders.split(",") if options.contenders else default)
    if unknown := chosen - set(TITLES):
        parser.error(f"unknown contender {min(unknown)!r}; choose from {','.join(TITLES)}")
    options.contenders = [name for name in TITLES if name in chosen]
    if options.calls is not None and options.calls < 2:
        parser.error("--calls must be at least 2")
    if not shutil.which("uv"):
        parser.error("uv must be on PATH, to install the other libraries and instrumentors")
    return options


def _profile(options):
    cell = CELLS[options.profile]
    for name in options.contenders:
        if name in driver.contenders_in(cell):
            calls = options.calls or cell.calls
            process = driver.process_of("profiling", cell.library, name, cell.name, calls)
            subprocess.run(**process, check=True)


def _measure(library, cells, names, calls):
    """Yields each cell that one of these contenders takes part in, and its results."""
    if OURS in names and any(cell.name != cell.plain_name for cell in cells):
        names = [*names, PLAIN]
    with driver.started(library, names) as workers:
        for cell in cells:
            if results := driver.measure_cell(workers, cell, calls or cell.calls):
                yield cell, results


def _compare(options):
    began, names, rows, versions = time.monotonic(), options.contenders, {}, []
    chosen = [CELLS[name] for name in options.only if name != _STARTUP]
    if chosen:
        print(markdown.heading(names), flush=True)
    for library, contenders in CONTENDERS.items():
        cells = [cell for cell in chosen if cell.library == library]
        if cells or (library == "sdks" and _STARTUP in options.only):
            present = [name for name in names if name in contenders]
            for cell, results in _measure(library, cells, present, options.calls):
                rows[cell.name] = results
                print(markdown.row(cell, results, names), flush=True)
            versions += (v for name in (OURS, *present) for v in versions_of(library, name))
    startups = driver.measure_startup(names) if _STARTUP in options.only else {}
    failures = markdown.failed_checks(rows)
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
