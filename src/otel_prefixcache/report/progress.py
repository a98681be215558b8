"""Progress on standard error, shown only in a terminal and only until the work is done."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from otel_prefixcache.report import text


@contextmanager
def spinner(label: str | Callable[[], str]) -> Iterator[None]:
    console, wheel = Console(stderr=True), Spinner("line")
    if not console.is_interactive:
        yield
        return

    def frame() -> RenderableType:
        wheel.update(text=Text(label if isinstance(label, str) else label()))
        return wheel

    with Live(console=console, get_renderable=frame, transient=True, redirect_stdout=False):
        yield


@contextmanager
def reading() -> Iterator[Callable[[BinaryIO], None]]:
    """Yields a function to call with each file, whose position is then polled."""
    files: list[BinaryIO] = []

    def label() -> str:
        with suppress(IndexError, OSError, ValueError, ZeroDivisionError):  # closed, or a pipe
            number = files[-1].fileno()
            share = os.lseek(number, 0, os.SEEK_CUR) / os.fstat(number).st_size
            return text.printable(f"Reading {files[-1].name}: {share:.0%}")
        return "Reading"

    with spinner(label):
        yield files.append
