"""One run of a program, from its start to the last of its calls."""

import secrets
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from otel_prefixcache.cli.proxy.session import Proxying
from otel_prefixcache.cli.run import program
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.listener import Listener
from otel_prefixcache.logs.files import BadInput, naming
from otel_prefixcache.settings import PREFIX, Settings


def observe(command: list[str], settings: Settings, *, proxy: bool = False) -> tuple[int, Analysis]:
    """The program's exit code, and its calls."""
    variables = {}
    if not settings.hash_key:
        variables[f"{PREFIX}HASH_KEY"] = key = secrets.token_hex(32)
        settings = replace(settings, hash_key=key)
    analysis = Analysis(settings)
    with ExitStack() as running:
        proxying = running.enter_context(closing(Proxying(analysis))) if proxy else None
        with naming(Path(tempfile.gettempdir())):  # where its socket goes
            listener = Listener(proxying.pairing.from_hook if proxying else analysis.take)
        running.callback(listener.close)
        variables |= listener.variables | (proxying.variables if proxying else {})
        code = _execute(command, variables)
    # A base URL that is set in code leads round the proxy, so it must show that it saw something.
    covered = proxying is not None and proxying.pairing.proxy_saw_more
    recording = analysis.recording
    recording.lost_calls += listener.lost_calls
    recording.unseen += [] if covered else listener.unseen
    for unseen in analysis.unseen:
        if not (proxy and unseen.proxy_sees):
            recording.unseen.append(str(unseen))
        elif not covered:
            recording.unseen.append(f"{unseen.library}, which sent none through the proxy")
    return code, analysis


def _execute(command: list[str], variables: dict[str, str]) -> int:
    try:
        return program.execute(command, variables)
    except OSError as error:
        hint = ""
        if command[0].endswith(".py") or " " in command[0]:
            hint = ". Give the whole command, without quotes, as in: run -- python agent.py"
        raise BadInput(f"cannot run {command[0]}: {error.strerror}{hint}") from None
