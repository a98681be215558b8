"""Each program renders a prompt from a value. The line to blame carries the word GUILTY."""

import runpy
import textwrap

import pytest

from otel_prefixcache.cli.blame.origin import Origin
from otel_prefixcache.cli.blame.search import Blamer
from otel_prefixcache.engine.diff.changes import compare_text
from otel_prefixcache.model.breaks import Break

HEAD = """\
import json, logging, string, textwrap
from pathlib import Path
RULES = "You are a careful assistant who answers questions about our handbook. " * 3
def read(name):
    return Path(__file__).with_name(name).read_text()
def decoys(now):
    logging.info(f"Current time: {now}")
    return f"Lunch time: {now} sharp", {"role": now}, f"- {now}"
def render(now):
"""
PROGRAMS = {
    "f-string": 'return f"{RULES}Current time: {now}."  # GUILTY',
    "plus": 'return RULES + "Current time: " + now  # GUILTY',
    "format": 'line = "Current time: {}"  # GUILTY\nreturn RULES + line.format(now)',
    "percent": 'return RULES + "Today is %s." % now  # GUILTY',
    "short label": 'return RULES + f"\\nNow: {now}"  # GUILTY',
    "string.Template": 'line = string.Template("Date: $now")  # GUILTY\n'
    "return line.substitute(now=now) + RULES",
    "only a constant beside it": 'return f"{now}\\n{RULES}"  # GUILTY',
    "only text after it": 'line = f"{now} is the time at head office."  # GUILTY\n'
    "return line + RULES",
    "inner before outer": 'line = f"Current time: {now}"  # GUILTY\nreturn f"{RULES}\\n{line}"',
    "inner before a later constant": 'line = f"Current time: {now}\\n"  # GUILTY\n'
    "return line + RULES",
    "inner, inside a template": 'line = f"{now} at head office."  # GUILTY\n'
    'return f"Things to know: {line} Answer briefly."',
    "second of two values": 'who = "Ada"\nhead = f"User name: {who}"\n'
    'return head + f" Signed in: {now}"  # GUILTY',
    "dedented block": 'return textwrap.dedent(f"""\n    Answer briefly.\n    Be polite.\n'
    '    Current time: {now} GUILTY\n    Cite sources.\n""")',
    "formatted block": 'return """\nAnswer briefly.\nThe "clock" says {now} GUILTY\n"""'
    ".format(now=now)",
    "adjacent literals": 'return (\n    "Be brief.\\n"\n    f"Current time: {now}"  # GUILTY\n'
    '    "\\nCite sources."\n)',
    "joined list": 'return " ".join([\n    RULES,\n    "Current time:",\n    now,  # GUILTY\n])',
    "json": 'return json.dumps({\n    "rows": 3,\n    "fetched_at": now,  # GUILTY\n})',
    "other script": 'return f"あなたは助手です。現在の時刻: {now}"  # GUILTY',
    "switched on": 'text = RULES\nif now.endswith("6"):\n'
    '    text += "Hurry, the budget is nearly spent."  # GUILTY\nreturn text',
    "jinja file": 'import jinja2\nreturn jinja2.Template(read("a.j2")).render(now=now)',
    "text file": 'return read("b.md").format(now=now)',
}
FILES = {
    "a.j2": "{% if true %}Answer briefly.{% endif %}\r\nWall clock: {{ now }} GUILTY\r\n",
    "b.md": "# Rules\n\nThe date today is {now} GUILTY\n",
    "dump.txt": "Current time: 2031-05-04 09:16\nWall clock: 2031-05-04 09:16\n",
}


def blame(folder, body, cause="system_changed"):
    program = folder / "prompts.py"
    program.write_text(HEAD + textwrap.indent(body, "    ") + "\n")
    for name, content in FILES.items():
        (folder / name).write_text(content)
    render = runpy.run_path(str(program))["render"]
    found = compare_text("system", render("2031-05-04 09:15"), render("2031-05-04 09:16"))
    miss = Break(cause, "system", found.change, found.path, found.offset, found.excerpt)
    return Blamer().blame(miss, Origin(((str(program), 1),), (str(program),), str(folder)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_line_that_made_the_text_is_named(tmp_path, name):
    source = blame(tmp_path, PROGRAMS[name])
    assert source.kind == "text"
    assert "GUILTY" in source.code
    assert (tmp_path / source.file).read_text().splitlines()[source.line - 1].strip() == source.code


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return now", "system_changed"),
        (
            'return "fetched from a database, with no literal in sight at ".upper() + now',
            "system_changed",
        ),
        (PROGRAMS["f-string"], "history_trimmed"),
    ],
)
def test_otherwise_the_calling_line_is_named_as_such(tmp_path, body, cause):
    source = blame(tmp_path, body, cause)
    assert (source.kind, source.file, source.line) == ("call", "prompts.py", 1)


def test_the_calling_line_is_the_programs_and_not_a_librarys():
    stack = [(textwrap.__file__, 1), (pytest.__file__, 2), ("<string>", 3), (__file__, 4)]
    assert Origin.here(stack).frames == ((__file__, 4),)
