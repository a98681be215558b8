"""Starts the user's program as if we were not between it and the shell."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_WITNESS = "import os, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); os.read(0, 1)"
_WITNESS_SECONDS = 0.25


def execute(command: list[str], variables: dict[str, str]) -> int:
    """Run it to its end, and return its exit code as a shell would report it."""
    startup = str(Path(__file__).with_name("startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    environment = os.environ | variables | {"PYTHONPATH": path}
    with _Relay() as relay:
        code = relay.follow(subprocess.Popen(command, env=environment, close_fds=False))
    return 128 - code if code < 0 else code


class _Relay:
    """Passes on the signals sent to us alone.

    Ctrl-C goes to the whole process group, and a second copy would interrupt the program's
    clean-up. A signal does not say whom else it reached, so an idle process stands in the group
    as a witness: if it dies too, the program has had the signal already.
    """

    def __enter__(self) -> "_Relay":
        self._program: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._witness = self._start_witness()
        numbers = [getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)]
        self._previous = {
            number: signal.signal(number, self._handle)
            for number in numbers
            if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._witness.kill()
        self._witness.communicate()

    def follow(self, program: subprocess.Popen[bytes]) -> int:
        self._program = program
        for number in self._early:
            program.send_signal(number)
        return program.wait()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._program is None:
            self._early.append(number)
            return
        witness = self._witness  # another signal can interrupt this handler, and replace it
        with suppress(subprocess.TimeoutExpired):
            witness.wait(_WITNESS_SECONDS)
        if witness.returncode is None:
            self._program.send_signal(number)
        elif witness is self._witness:
            self._witness = self._start_witness()
            witness.communicate()

    @staticmethod
    def _start_witness() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
