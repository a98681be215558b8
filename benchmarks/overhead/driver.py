"""Starts the contenders' processes, and gives them turns."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks.overhead.contenders import CONTENDERS, OURS, PLAIN, SDKS
from benchmarks.overhead.environments import python_of
from benchmarks.overhead.results import Measured, Startup
from tests.support.programs import ROOT, child_env

_NO_USER_FILES = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
# Otherwise glibc returns a large request's pages to the kernel after some calls and not others,
# and the next call, bare or not, pays milliseconds to fault them in again.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_PAIRS_PER_TURN = 10
_STARTS = 3


def process_of(module, library, name, *arguments):
    """The keywords for `subprocess` that run one of this package's modules as a contender."""
    settings = dict(CONTENDERS[library][name].environment)
    env = child_env(PYTHONHASHSEED="0", **_STEADY_HEAP | _NO_USER_FILES | settings)
    command = [python_of(library, name), "-m", f"{__package__}.{module}", library, name]
    command += map(str, arguments)
    return {"args": command, "env": env, "cwd": ROOT, "text": True}


class Worker:
    def __init__(self, name, process):
        self._name, self._process = name, process

    def ask(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return self.answer()

    def answer(self):
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"The worker for {self._name} stopped; its error is above.")
        return json.loads(line)


@contextmanager
def started(library, names):
    """A worker for each of these, which may include PLAIN, by name."""
    with ExitStack() as stack:
        workers = {}
        for name in names:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = process_of("worker", library, OURS if name == PLAIN else name)
            workers[name] = Worker(name, stack.enter_context(subprocess.Popen(**command, **pipes)))
        for worker in workers.values():
            worker.answer()
        yield workers


def contenders_in(cell):
    return [name for name, each in CONTENDERS[cell.library].items() if cell.api not in each.lacks]


def measure_cell(workers, cell, calls):
    """Each contender's measurements. Only one runs at a time, and they take turns to go first."""
    order = [name for name in contenders_in(cell) if name in workers]
    if PLAIN in workers and cell.name != cell.plain_name:
        order.append(PLAIN)  # the machine drifts too much to compare with another row
    results = {name: Measured() for name in order}
    for name in order:
        workers[name].ask([cell.plain_name if name == PLAIN else cell.name, calls])
    step = min(_PAIRS_PER_TURN, max(2, calls // 10 * 2))
    for lap, done in enumerate(range(0, calls, step)):
        for name in order:
            # To keep the run short, peers sit out every other lap where no target rests on them.
            if name in (OURS, PLAIN) or cell.is_headline or lap % 2 == 0:
                results[name].add(**workers[name].ask(min(step, calls - done)))
        order = order[1:] + order[:1]
    for name in order:
        workers[name].ask(0)
    return results


def start_once(name, used):
    process = process_of("startup", "sdks", name, used)
    return json.loads(subprocess.run(**process, stdout=subprocess.PIPE, check=True).stdout)


def measure_startup(names):
    """Call it after the workers have run, and so compiled everything."""
    names = [n for n, each in CONTENDERS["sdks"].items() if n in names and each.instrumentors]
    seconds = {name: [] for name in names}
    for _ in range(_STARTS):
        for name in names:
            seconds[name].append(start_once(name, "both")["seconds"])
    results = {}
    for name in names:
        starts = [start_once(name, sdk) for sdk in SDKS * (2 if name == OURS else 1)]
        results[name] = Startup(
            median(seconds[name]),
            median(start["seconds"] for start in starts),
            sorted({sdk for start in starts for sdk in start["unwanted"]}),
        )
    return results
