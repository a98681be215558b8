"""What each command does. Each returns its exit code."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec

import msgspec
from rich.text import Text

from otel_prefixcache.cli.output import (
    Files,
    console_on,
    print_json,
    printing,
    say,
    shareable,
    write,
)
from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.engine.verdict.replay.values import with_further_values
from otel_prefixcache.logs import otlp, readers, requests
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.report import comparison, markdown, progress, terminal, text
from otel_prefixcache.report.findings import Place
from otel_prefixcache.report.summary import Report, summarise
from otel_prefixcache.settings import Settings

FINE, FINDING, BAD_INPUT = 0, 1, 2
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
        say("Error", message)
        return BAD_INPUT

    return without_traceback


@_command
def demo(html: Path | None, export: bool) -> int:
    if not (find_spec("anthropic") and find_spec("openai")):
        raise BadInput("the demo needs both SDKs: pip install 'otel-prefixcache[all]'")
    from otel_prefixcache.cli.demo.play import instrumented, play
    from otel_prefixcache.cli.run.analysis import Analysis

    files = Files(html)
    files.check()
    settings, console = Settings.load(), console_on(sys.stdout)
    with printing():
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
    with printing():
        terminal.show(summary, console)
    files.write_reports(summary, settings, simulated=True)
    if export:
        say("Sent", "spans and metrics to the collector")
    with printing():
        console.print("\nNow try your own agent: otel-prefixcache run -- python agent.py")
    return FINE


@_command
def run(command: list[str], files: Files, fail_on_miss: bool, proxy: bool) -> int:
    from otel_prefixcache.cli.run.session import observe

    files.check([Path(word) for word in command])
    code, analysis = observe(command, Settings.load(), proxy=proxy)
    settings = analysis.settings
    with progress.spinner("Working out the report"):
        recording = analysis.finish()
        summary = summarise(recording, settings)
    for warning in summary.warnings:
        say("Warning", warning)
    if summary.verdict.calls or summary.verdict.unseen:
        console = console_on(sys.stderr)
        # The terminal may be gone (rich then exits), and the files and exit code still matter.
        with suppress(OSError, SystemExit):
            console.print()
            terminal.show(summary, console)
    else:
        say(
            "Warning",
            "no model calls were seen. They must be made with a library that docs/setup.md lists "
            "(the SDKs, boto3, google-genai, LiteLLM, httpx, aiohttp, requests), by a Python that "
            "has otel-prefixcache installed and does not ignore PYTHONPATH"
            + ("" if proxy else ". For any other program, add --proxy"),
        )
    if files.save:
        write(files.save, otlp.lines(recording, settings.capture_excerpt))
    files.write_reports(summary, settings)
    return _gate(summary) if fail_on_miss and not code else code


@_command
def report(
    paths: list[Path],
    html: Path | None,
    as_json: bool,
    fail_on_miss: bool,
    page: Path | None = None,
) -> int:
    files = Files(html, markdown=page)
    files.check(paths)
    settings = Settings.load()
    summary = _read(paths, settings)
    with printing():
        if as_json:
            print_json(shareable(summary, settings).json_pieces())
        else:
            terminal.show(summary, console_on(sys.stdout))
    files.write_reports(summary, settings)
    return _gate(summary) if fail_on_miss else FINE


@_command
def compare(
    before: Path, after: Path, page: Path | None, as_json: bool, fail_on_regression: bool
) -> int:
    Files(markdown=page).check([before, after])
    settings = Settings.load()
    runs = [_read([path], settings) for path in (before, after)]
    shared = comparison.compare(*(shareable(run, settings) for run in runs))
    with printing():
        if as_json:
            print_json([msgspec.json.encode(shared)])
        else:
            terminal.show_comparison(comparison.compare(*runs), console_on(sys.stdout))
    if page:
        write(page, [markdown.of_comparison(shared).encode()])
    if not fail_on_regression or shared.status == "no_regression":
        return FINE
    if shared.status == "regression":
        return FINDING
    raise BadInput(f"--fail-on-regression cannot pass, because {' and '.join(shared.reasons)}")


def _read(paths: list[Path], settings: Settings) -> Report:
    with progress.reading() as watch:
        recording = readers.read(paths, watch, settings)
    with progress.spinner("Working out the report"):
        summary = summarise(recording, settings)
    for warning in summary.warnings:
        say("Warning", warning)
    return summary


@_command
def diff(earlier: Path, later: Path, as_json: bool) -> int:
    prompts = requests.read_prompts((str(path), requests.load(path)) for path in (earlier, later))
    breaks = with_further_values(every_break(*prompts), *prompts)
    with printing():
        if as_json:
            listed = [_break_as_json(each) for each in breaks]
            first = listed[0] if listed else {}
            print_json([msgspec.json.encode({"stable": not breaks, **first, "breaks": listed})])
        else:
            console = console_on(sys.stdout)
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
    why = "calls went unseen" if verdict.status == "incomplete" else verdict.shortfall
    raise BadInput(f"--fail-on-miss cannot pass, because {why}")
