"""The text of the user's program: its modules, its notebook cells and the templates near it."""

import ast
import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.logs.recording import grouped
from otel_prefixcache.model.turn import SourceLine

_TEMPLATES = {
    *(".j2", ".jinja", ".jinja2", ".mustache", ".hbs", ".liquid", ".tmpl", ".tpl", ".template"),
    *(".prompt", ".prompty", ".txt", ".md", ".yaml", ".yml", ".toml", ".xml"),
}
_NOT_SOURCE = {"node_modules", "site-packages", "dist-packages", "__pycache__", "build", "dist"}
_MAX_FOLDERS = 2000
_MAX_TEMPLATES = 2000
_MAX_FILE_BYTES = 1_000_000
_MAX_TEMPLATE_BYTES = 20_000_000  # in all

Line = tuple[str, int]  # a file or cell, and a line's number in it


class Program:
    def __init__(self, origin: Origin) -> None:
        self._folder = origin.folder
        self._cells = {cell.file: cell for cell in origin.cells}
        self._modules = sorted(self.files_of(origin) - self._cells.keys())

    @staticmethod
    def files_of(origin: Origin) -> frozenset[str]:
        return frozenset(file for file, _ in origin.frames).union(origin.modules)

    @cached_property
    def trees(self) -> dict[str, ast.Module]:
        """Cells come first, the latest leading, less the functions that a later cell replaced."""
        trees, defined = {}, set[str]()
        for file in (*self._cells, *self._modules):
            if tree := _parse(self._code(file)):
                trees[file] = tree
                if file in self._cells:
                    tree.body = [n for n in tree.body if getattr(n, "name", None) not in defined]
                    defined.update(node.name for node in tree.body if hasattr(node, "name"))
        return trees

    def imported_by(self, files: frozenset[str]) -> dict[str, ast.Module]:
        """These files, the cells, and what they import. A test run loads much else besides."""
        named = grouped(self.trees, _module_name)
        found = [file for file in self.trees if file in files or file in self._cells]
        for file in found:
            for node in ast.walk(self.trees[file]):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    dotted = [getattr(node, "module", None) or "", *(n.name for n in node.names)]
                    for name in ".".join(dotted).split("."):
                        found += (each for each in named.pop(name, ()) if each not in found)
        return {file: self.trees[file] for file in found}

    def templates(self) -> Iterator[tuple[str, str]]:
        """Each file's name and text."""
        roots = [*sorted({str(Path(file).parent) for file in self._modules}), self._folder]
        room = _MAX_TEMPLATE_BYTES
        for file in islice(_templates(roots), _MAX_TEMPLATES):
            content = _read(file)
            if (room := room - len(content)) < 0:
                break
            yield file, content.decode(errors="replace")

    def lines(self, file: str) -> list[str]:
        return [line.decode(errors="replace") for line in self._code(file).splitlines()]

    def source(self, kind: Literal["text", "edit", "call"], file: str, line: int) -> SourceLine:
        lines, path = self.lines(file), Path(file)
        code = lines[line - 1].strip() if 0 < line <= len(lines) else None
        if cell := self._cells.get(file):
            return SourceLine(kind, f"Cell In[{cell.number}]", line, code)
        shown = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        return SourceLine(kind, str(shown), line, code)

    def _code(self, file: str) -> bytes:
        cell = self._cells.get(file)
        return cell.code.encode(errors="replace") if cell else _read(file)


def _module_name(file: str) -> str:
    path = Path(file)
    return path.parent.name if path.stem == "__init__" else path.stem


def _parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the program has had its SyntaxWarnings
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _templates(roots: list[str]) -> Iterator[str]:
    """Breadth first, so that the limits cut off the folders farthest from the program."""
    queue, seen = list(roots), set[str]()
    for folder in queue:
        if folder in seen or len(seen) >= _MAX_FOLDERS:
            continue
        seen.add(folder)
        _, folders, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" in files:
            continue
        yield from (str(Path(folder, n)) for n in sorted(files) if Path(n).suffix in _TEMPLATES)
        wanted = (n for n in sorted(folders) if n not in _NOT_SOURCE and not n.startswith("."))
        queue.extend(str(path) for n in wanted if not (path := Path(folder, n)).is_symlink())


def _read(file: str) -> bytes:
    path = Path(file)
    try:
        return (
            path.read_bytes() if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES else b""
        )
    except OSError:
        return b""
