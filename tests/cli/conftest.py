import signal
import subprocess

import pytest

from tests.support.programs import BIN, child_env


def hear_ctrl_c():
    """A test run in a shell's background would pass on that it ignores SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Starts the installed command in an empty folder, with no terminal."""
    started = []

    def start(*arguments, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [BIN / "otel-prefixcache", *arguments],
            env=child_env(COLUMNS="80", NO_COLOR="1", **env or {}),
            cwd=tmp_path,
            text=True,
            start_new_session=True,
            **pipes | {"preexec_fn": hear_ctrl_c} | options,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def cli(start):
    """Runs it to its end."""

    def cli(*arguments, env=None, stdin=""):
        process = start(*arguments, env=env)
        out, err = process.communicate(stdin, timeout=300)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    return cli
