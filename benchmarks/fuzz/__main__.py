"""Feeds damaged requests, replies and capture files to the instrumentation and the report."""

import argparse
import logging
import time
import traceback
from collections import Counter
from itertools import count

from benchmarks.fuzz import captures, libraries, sdks

TARGETS = {"sdks": sdks.check, "libraries": libraries.check, "captures": captures.check}


def failures_of(name, first_seed, seconds):
    deadline, outcomes, failures = time.monotonic() + seconds, Counter(), 0
    for seed in count(first_seed):
        try:
            outcomes += TARGETS[name](seed)
        except Exception:
            failures += 1
            print(f"--only {name} --seed {seed} --seconds 0\n{traceback.format_exc(limit=-4)}")
        if time.monotonic() > deadline:
            break
    print(f"{name}, seeds {first_seed} to {seed}: {failures} failed.", end=" ")
    print(f"{outcomes.total()} in all: {dict(outcomes)}", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=300, help="shared among the targets")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    options = parser.parse_args()
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: "Internal error" in record.getMessage())
    logging.basicConfig(handlers=[handler])
    seconds = options.seconds / len(options.only)
    return bool(sum(failures_of(name, options.seed, seconds) for name in options.only))


if __name__ == "__main__":
    raise SystemExit(main())
