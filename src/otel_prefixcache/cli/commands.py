"""What each command does. Each returns its exit code."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec, TextIO

import msgspec
from rich.console import Console
from rich.text import Text

from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.logs import otlp, readers, requests
from otel_prefixcache.logs.files import BadInput, naming
from otel_prefixcache.model.breaks import Break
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
            message = str(error)
        except MemoryError:
            message = "out of memory. Give it fewer calls at a time, or more memory"
        # Outside the handler, where the traceback no longer holds what filled the memory.
        _say("Error", message)
        return BAD_INPUT

    return without_traceback


@_command
def demo(html: Path | None, export: bool) -> int:
    if not (find_spec("anthropic") and find_spec("openai")):
        raise BadInput("the demo needs both SDKs: pip install 'otel-prefixcache[all]'")
    from otel_prefixcache.cli.demo.play import instrumented, play
    from otel_prefixcache.cli.run.analysis import Analysis

    _check_outputs(html)
    settings, console = Settings.load(), _console(sys.stdout)
    with _printing():
        console.print(
            "Simulated provider: the SDKs, the instrumentation and the analysis are real.\n"
            "The model, its cache and its clock are not.\n",
            style="yellow",
        )
    with progress.spinner("Running four agents"):
        if export:
            from otel_prefixcache.cli.demo.export import play_and_export

            events = play_and_export()
        else:
            with instrumented() as provider:
                events = play(provider)
        analysis = Analysis(settings)
        for event in events:
            analysis.take(event)
        summary = summarise(analysis.finish(), settings)
    with _printing():
        terminal.show(summary, console)
    _write_page(html, summary, settings, simulated=True)
    if export:
        _say("Sent", "spans and metrics to the collector")
    with _printing():
        console.print("\nNow try your own agent: otel-prefixcache run -- python agent.py")
    return FINE


@_command
def run(
    command: list[str],
    html: Path | None,
    save: Path | None,
    fail_on_miss: bool,
    proxy: bool = False,
) -> int:
    from otel_prefixcache.cli.run.session import observe

    _check_outputs(html, save, [Path(word) for word in command])
    code, analysis = observe(command, Settings.load(), proxy=proxy)
    settings = analysis.settings
    with progress.spinner("Working out the report"):
        recording = analysis.finish()
        summary = summarise(recording, settings)
    for warning in summary.warnings:
        _say("Warning", warning)
    if summary.verdict.calls or summary.verdict.unseen:
        console = _console(sys.stderr)
        # The terminal may be gone (rich then exits), and the files and exit code still matter.
        with suppress(OSError, SystemExit):
            console.print()
            terminal.show(summary, console)
    else:
        _say(
            "Warning",
            "no model calls were seen. They must be made with the anthropic or openai package, by "
            "a Python that has otel-prefixcache installed and does not ignore PYTHONPATH"
            + ("" if proxy else ". For any other program, add --proxy"),
        )
    if save:
        with naming(save), save.open("wb") as file:
            file.writelines(otlp.lines(recording, settings.capture_excerpt))
        _say("Wrote", str(save))
    _write_page(html, summary, settings)
    return _gate(summary) if fail_on_miss and not code else code


@_command
def report(files: list[Path], html: Path | None, as_json: bool, fail_on_miss: bool) -> int:
    _check_outputs(html, inputs=files)
    settings = Settings.load()
    with progress.reading() as watch:
        recording = readers.read(files, watch, settings)
    with progress.spinner("Working out the report"):
        summary = summarise(recording, settings)
    for warning in summary.warnings:
        _say("Warning", warning)
    with _printing():
        if as_json:
            _print_json(_shareable(summary, settings).json_pieces())
        else:
            terminal.show(summary, _console(sys.stdout))
    _write_page(html, summary, settings)
    return _gate(summary) if fail_on_miss else FINE


@_command
def diff(earlier: Path, later: Path, as_json: bool) -> int:
    prompts = requests.read_prompts((str(path), requests.load(path)) for path in (earlier, later))
    breaks = every_break(*prompts)
    with _printing():
        if as_json:
            listed = [_break_as_json(each) for each in breaks]
            first = listed[0] if listed else {}
            _print_json([msgspec.json.encode({"stable": not breaks, **first, "breaks": listed})])
        else:
            console = _console(sys.stdout)
            verdict = "breaks the prefix of" if breaks else "keeps the prefix of"
            places = f" in {len(breaks)} places" if len(breaks) > 1 else ""
            title = text.printable(f"{later} {verdict} {earlier}{places}{':' if breaks else '.'}")
            console.print(Text(title), soft_wrap=True)
            for index, each in enumerate(breaks):
                if index:
                    console.print()
                terminal.show_break(console, each.cause, Place.of(each))
    return FINDING if breaks else FINE


def _break_as_json(found: Break) -> dict[str, object]:
    public = ("cause", "layer", "change", "path", "offset", "excerpt")
    return {key: getattr(found, key) for key in public} | {"advice": CAUSES[found.cause].advice}


def _gate(summary: Report) -> int:
    """The exit code under --fail-on-miss. A check that could not see must not pass."""
    verdict = summary.verdict
    if verdict.status in ("healthy", "too_short"):
        return FINE
    if verdict.status == "broken":
        return FINDING
    why = "calls went unseen" if verdict.status == "incomplete" else "no call could be judged"
    _say("Error", f"--fail-on-miss cannot pass, because {why}")
    return BAD_INPUT


@contextmanager
def _printing() -> Iterator[None]:
    """The reader may leave early, as `head` does. The files and the exit code still matter."""
    try:
        yield
    except (OSError, SystemExit) as error:  # rich exits on a broken pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise BadInput(f"standard output: {error.strerror}") from None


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
    if html and not (find_spec("plotly") and find_spec("jinja2")):
        raise BadInput("--html needs Plotly and Jinja2: pip install 'otel-prefixcache[html]'")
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
