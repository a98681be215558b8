"""One run of a program, from its start to the last of its calls."""

import secrets
import tempfile
from pathlib import Path

from msgspec.structs import replace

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
    with naming(Path(tempfile.gettempdir())):  # where its socket goes
        listener = Listener(analysis.take)
    try:
        code = _execute(command, variables | listener.variables)
    finally:
        listener.close()
    analysis.recording.lost_calls += listener.lost_calls
    analysis.recording.unseen += listener.unseen
    return code, analysis


def _execute(command: list[str], variables: dict[str, str]) -> int:
    try:
        return program.execute(command, variables)
    except OSError as error:
        hint = ""
        if command[0].endswith(".py") or " " in command[0]:
            hint = ". Give the whole command, without quotes, as in: run -- python agent.py"
        raise BadInput(f"cannot run {command[0]}: {error.strerror}{hint}") from None
