"""The `otel-prefixcache` command. Each command imports its own work, so `--help` is quick."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Find, explain and price prompt-cache misses.",
    epilog="Exit codes: 0 fine, 1 a miss or regression that you asked to fail on, or a diff that "
    "breaks the prefix, 2 bad usage or input, or a check that could judge nothing.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which hold prompt text
    context_settings={"help_option_names": ["-h", "--help"]},
)

Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write the report as one page.")
]
Markdown = Annotated[
    Path | None,
    typer.Option("--markdown", metavar="FILE", help="Also write a short page for a pull request."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
FailOnMiss = Annotated[
    bool, typer.Option("--fail-on-miss", help="Exit with 1 on a miss, and 2 if it cannot tell.")
]


def _print_version(asked: bool) -> None:
    if asked:
        from otel_prefixcache import __version__

        print(f"otel-prefixcache {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    html: Html = None,
    otlp: Annotated[
        bool, typer.Option("--otlp", help="Also send spans and metrics to a collector.")
    ] = False,
) -> None:
    """Run four example agents on a simulated provider, with no key."""
    from otel_prefixcache.cli import commands

    sys.exit(commands.demo(html, otlp))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    html: Html = None,
    markdown: Markdown = None,
    json: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write what `report --json` prints.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save the turns as OTLP JSON, for `report` and `compare`."
        ),
    ] = None,
    fail_on_miss: FailOnMiss = False,
    proxy: Annotated[
        bool,
        typer.Option(
            "--proxy",
            help="Also see calls through a local proxy, for programs that no hook reaches.",
        ),
    ] = False,
) -> None:
    """Run a program, then report on its model calls.

    As in: otel-prefixcache run -- python agent.py
    """
    from otel_prefixcache.cli import commands, output

    sys.exit(commands.run(command, output.Files(html, markdown, json, save), fail_on_miss, proxy))


@app.command()
def report(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH",
            help="Saved runs, logs, captures (HAR, cassettes, Claude Code transcripts) or folders "
            "of them. - is standard input.",
        ),
    ],
    html: Html = None,
    markdown: Markdown = None,
    as_json: Json = False,
    fail_on_miss: FailOnMiss = False,
) -> None:
    """Report on saved turns, joined by session id."""
    from otel_prefixcache.cli import commands

    gc.disable()  # a report makes no cycles, and collecting would rescan millions of turns
    sys.exit(commands.report(files, html, as_json, fail_on_miss, markdown))


@app.command()
def compare(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="A saved run, or a capture.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The same after a change.")],
    markdown: Markdown = None,
    as_json: Json = False,
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 on a regression, and 2 if it cannot tell."
        ),
    ] = False,
) -> None:
    """Show two saved runs side by side, per call."""
    from otel_prefixcache.cli import commands

    sys.exit(commands.compare(before, after, markdown, as_json, fail_on_regression))


@app.command()
def diff(
    earlier: Annotated[Path, typer.Argument(metavar="A.json", help="A request body.")],
    later: Annotated[Path, typer.Argument(metavar="B.json", help="The request that follows it.")],
    as_json: Json = False,
) -> None:
    """Show where a request stops extending the one before."""
    from otel_prefixcache.cli import commands

    sys.exit(commands.diff(earlier, later, as_json))
