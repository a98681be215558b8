"""Where the commands' results go: the standard streams, and the files that were asked for."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

from rich.console import Console

from otel_prefixcache.logs.files import BadInput, naming
from otel_prefixcache.report import markdown, text
from otel_prefixcache.report.summary import Report
from otel_prefixcache.settings import Settings


@contextmanager
def printing() -> Iterator[None]:
    """The reader may leave early, as `head` does. The files and the exit code still matter."""
    try:
        yield
    except (OSError, SystemExit) as error:  # rich exits on a broken pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise BadInput(f"standard output: {error.strerror}") from None


def console_on(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(file=stream, markup=False, highlight=False, emoji=False)


def say(label: str, message: str) -> None:
    line = f"{label}: {message}." if label in ("Error", "Warning") else f"{label} {message}"
    with suppress(OSError):
        print(text.printable(line), file=sys.stderr)


def print_json(pieces: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def shareable(summary: Report, settings: Settings) -> Report:
    return summary if settings.capture_excerpt else summary.without_prompt_text()


def write(path: Path, pieces: Iterable[bytes]) -> None:
    with naming(path), path.open("wb") as file:
        file.writelines(pieces)
    say("Wrote", str(path))


class Files(NamedTuple):
    html: Path | None = None
    markdown: Path | None = None
    json: Path | None = None
    save: Path | None = None

    def check(self, inputs: Sequence[Path] = ()) -> None:
        """Fail before the work rather than after it, and leave the files as they were."""
        if self.html and not (find_spec("plotly") and find_spec("jinja2")):
            raise BadInput("--html needs Plotly and Jinja2: pip install 'otel-prefixcache[html]'")
        taken = {os.path.realpath(path) for path in inputs}
        for path in filter(None, self):
            if (real := os.path.realpath(path)) in taken:
                raise BadInput(f"{path}: named twice, and writing it would overwrite the other")
            taken.add(real)
            with naming(path):
                if path.is_dir() or not path.exists():
                    path.open("ab").close()
                    Path(real).unlink()
                elif not os.access(path, os.W_OK):
                    raise BadInput(f"{path}: Permission denied")
        _check_page(self.html, "--html", (".html", ".htm"), b"<!doctype html>")
        _check_page(self.markdown, "--markdown", (".md", ".markdown"), markdown.OPENING.encode())

    def write_reports(self, summary: Report, settings: Settings, simulated: bool = False) -> None:
        shared = shareable(summary, settings)
        if self.json:
            write(self.json, chain(shared.json_pieces(), [b"\n"]))
        if self.markdown:
            write(self.markdown, [markdown.of_report(shared).encode()])
        if self.html:
            from otel_prefixcache.report import page

            write(self.html, [page.render(shared, simulated=simulated).encode()])


def _check_page(path: Path | None, option: str, suffixes: Sequence[str], opening: bytes) -> None:
    """In `report --html *.jsonl`, the first log is taken for the page's name."""
    if path and path.suffix.lower() not in suffixes and path.is_file():
        with naming(path), path.open("rb") as file:
            if file.read(len(opening)) not in (b"", opening):
                raise BadInput(f"{path}: not a page, so it is kept. {option} takes the page's name")
