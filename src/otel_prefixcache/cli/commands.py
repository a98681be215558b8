"""What each command does. Each returns its exit code."""

import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec, TextIO

import msgspec
from rich.console import Console
from rich.text import Text

from otel_prefixcache.engine.verdict.causes import CAUSES, first_break
from otel_prefixcache.logs import readers, requests
from otel_prefixcache.logs.files import BadInput, naming
from otel_prefixcache.report import progress, terminal, text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.summary import Report, summarise
from otel_prefixcache.settings import Settings

FINE, FINDING, BAD_INPUT = 0, 1, 2
_DOCTYPE = b"<!doctype html>"
_Arguments = ParamSpec("_Arguments")


def _command(function: Callable[_Arguments, int]) -> Callable[_Arguments, int]:
    @wraps(function)
    def without_traceback(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> int:
        try:
            return function(*args, **kwargs)
        except BadInput as error:
            _say("Error", str(error))
            return BAD_INPUT

    return without_traceback


@_command
def demo(html: Path | None, otlp: bool) -> int:
    if not (find_spec("anthropic") and find_spec("openai")):
        raise BadInput("the demo needs both SDKs: pip install 'otel-prefixcache[all]'")
    from otel_prefixcache.cli.demo.play import instrumented, play
    from otel_prefixcache.cli.run import results

    _check_outputs(html)
    settings, console = Settings.load(), _console(sys.stdout)
    console.print(
        "Simulated provider: the SDKs, the instrumentation and the analysis are real.\n"
        "The model, its cache and its clock are not.\n",
        style="yellow",
    )
    with progress.spinner("Running four agents"):
        if otlp:
            from otel_prefixcache.cli.demo.export import play_and_export

            events = play_and_export()
        else:
            with instrumented() as provider:
                events = play(provider)
        summary = summarise(results.record(events), settings)
    terminal.show(summary, console)
    _write_page(html, summary, settings, simulated=True)
    if otlp:
        _say("Sent", "spans and metrics to the collector")
    console.print("\nNow try your own agent: otel-prefixcache run -- python agent.py")
    return FINE


@_command
def run(command: list[str], html: Path | None, save: Path | None, fail_on_miss: bool) -> int:
    from otel_prefixcache.cli.run import program, results
    from otel_prefixcache.cli.run.listener import EventListener

    _check_outputs(html, save, [Path(word) for word in command])
    with naming(Path(tempfile.gettempdir())):  # where its socket goes
        listener = EventListener()
    try:
        code = program.execute(command, listener.address)
    except OSError as error:
        hint = ""
        if command[0].endswith(".py") or " " in command[0]:
            hint = ". Give the whole command, without quotes, as in: run -- python agent.py"
        raise BadInput(f"cannot run {command[0]}: {error.strerror}{hint}") from None
    finally:
        listener.close()

    settings = Settings.load()
    with progress.spinner("Working out the report"):
        recording = results.record(listener.events)
        summary = summarise(recording, settings)
    if listener.unreadable:
        _say("Warning", f"{text.count(listener.unreadable, 'call')} did not arrive whole")
    if recording.calls:
        console = _console(sys.stderr)
        # The terminal may be gone (rich then exits), and the files and exit code still matter.
        with suppress(OSError, SystemExit):
            console.print()
            terminal.show(summary, console)
    else:
        _say(
            "Warning",
            "no model calls were seen. They must be made with the anthropic or openai package, by "
            "a Python that has otel-prefixcache installed and does not ignore PYTHONPATH",
        )
    if save:
        with naming(save), save.open("wb") as file:
            lines = results.saved_lines(listener.events, recording, settings.capture_excerpt)
            file.writelines(lines)
        _say("Wrote", str(save))
    _write_page(html, summary, settings)
    if code or not fail_on_miss:
        return code
    if not recording.calls:
        return BAD_INPUT  # a check that saw nothing must not pass
    return FINDING if summary.has_misses else FINE


@_command
def report(files: list[Path], html: Path | None, as_json: bool, fail_on_miss: bool) -> int:
    _check_outputs(html, inputs=files)
    settings = Settings.load()
    with progress.reading() as watch:
        recording = readers.read(files, watch)
    with progress.spinner("Working out the report"):
        summary = summarise(recording, settings)
    for warning in summary.warnings:
        _say("Warning", warning)
    if as_json:
        _print_json(_shareable(summary, settings).json_pieces())
    else:
        terminal.show(summary, _console(sys.stdout))
    _write_page(html, summary, settings)
    return FINDING if fail_on_miss and summary.has_misses else FINE


@_command
def diff(earlier: Path, later: Path, as_json: bool) -> int:
    prompts = requests.read_prompts((str(path), requests.load(path)) for path in (earlier, later))
    miss = first_break(*prompts)
    if as_json:
        details = msgspec.to_builtins(miss) | {"advice": CAUSES[miss.cause].advice} if miss else {}
        _print_json([msgspec.json.encode({"stable": not miss} | details)])
    else:
        console = _console(sys.stdout)
        verdict = "breaks the prefix of" if miss else "keeps the prefix of"
        title = text.printable(f"{later} {verdict} {earlier}{':' if miss else '.'}")
        console.print(Text(title), soft_wrap=True)
        if miss:
            terminal.show_break(console, miss.cause, Place.of(miss))
    return FINDING if miss else FINE


def _console(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(file=stream, markup=False, highlight=False, emoji=False)


def _say(label: str, message: str) -> None:
    line = f"{label}: {message}." if label in ("Error", "Warning") else f"{label} {message}"
    with suppress(OSError):
        print(text.printable(line), file=sys.stderr)


def _print_json(pieces: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def _check_outputs(
    html: Path | None, save: Path | None = None, inputs: Sequence[Path] = ()
) -> None:
    """Fail before the work rather than after it, and leave the files as they were."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in filter(None, (html, save)):
        if (real := os.path.realpath(path)) in taken:
            raise BadInput(f"{path}: named twice, and writing it would overwrite the other")
        taken.add(real)
        with naming(path):
            if path.is_dir() or not path.exists():
                path.open("ab").close()
                Path(real).unlink()
            elif not os.access(path, os.W_OK):
                raise BadInput(f"{path}: Permission denied")
            elif path == html and not _may_become_a_page(path):
                raise BadInput(f"{path}: not a page, so it is kept. --html takes the page's name")


def _may_become_a_page(path: Path) -> bool:
    """In `report --html *.jsonl`, the first log is taken for the page's name."""
    if path.suffix.lower() in (".html", ".htm") or not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(len(_DOCTYPE)) in (b"", _DOCTYPE)


def _shareable(summary: Report, settings: Settings) -> Report:
    return summary if settings.capture_excerpt else summary.without_prompt_text()


def _write_page(
    path: Path | None, summary: Report, settings: Settings, simulated: bool = False
) -> None:
    if path:
        from otel_prefixcache.report import page

        with naming(path):
            html = page.render(_shareable(summary, settings), simulated=simulated)
            path.write_text(html, "utf-8")
        _say("Wrote", str(path))
