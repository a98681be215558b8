import gzip
import json
import os
import pty
import resource
import sys
from contextlib import suppress
from functools import partial

import pytest

from tests.report.samples import jsonl, log


def test_help_imports_none_of_the_heavy_libraries(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert all(
        f"\n  {name} " in done.stdout for name in ("demo", "run", "report", "compare", "diff")
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"rich", "jinja2", "opentelemetry", "msgspec", "pydantic"}


def test_report_reads_standard_input(cli):
    done = cli("report", "--json", "-", stdin=jsonl(log("sawtooth")))
    assert json.loads(done.stdout)["sessions"][0]["pattern"] == "sawtooth"


def test_a_terminal_without_unicode_gets_ascii(cli):
    done = cli("report", "-", stdin=jsonl(log(session="café")), env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert done.stdout.isascii()
    assert "healthy" in done.stdout


def test_progress_shows_in_a_terminal_and_stays_out_of_the_json(start, tmp_path):
    (tmp_path / "turns.jsonl").write_text(jsonl(log()))
    screen, terminal = pty.openpty()
    process = start("report", "--json", "turns.jsonl", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux ends a terminal with an error
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"Reading" in shown
    assert json.load(process.stdout)["totals"]["turns"] == 12


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_reader_that_leaves_early_changes_neither_page_nor_exit_code(start, tmp_path, options):
    (tmp_path / "turns.jsonl").write_text(jsonl(log()))
    reader, writer = os.pipe()
    os.close(reader)
    process = start("report", "--html", "page.html", *options, "turns.jsonl", stdout=writer)
    os.close(writer)
    assert (process.stderr.read(), process.wait()) == ("Wrote page.html\n", 0)
    assert "healthy" in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_running_out_of_memory_gives_a_message(start, tmp_path):
    with gzip.open(tmp_path / "long.jsonl.gz", "wb", compresslevel=1) as file:
        file.writelines([b'{"a": "', *[b"x" * 10**6] * 200, b'"}'])
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (150 << 20, 150 << 20))
    process = start("report", "long.jsonl.gz", preexec_fn=limit)
    assert process.stderr.read().startswith("Error: out of memory")
    assert process.wait() == 2
