"""The manual against the code."""

import re
import shlex
import sys
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from docs.tables import PAGES, regenerated
from otel_prefixcache.model import breaks, turn
from otel_prefixcache.settings import PREFIX, Settings
from otel_prefixcache.telemetry import names
from tests.support.programs import ROOT, run

TEXTS = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *PAGES)}
EXAMPLES = {
    f"{page.name}-{number}": code
    for page, text in TEXTS.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}


def rows(page, heading):
    """The cells of the first table under a heading."""
    section = TEXTS[ROOT / "docs" / page].partition(f"## {heading}\n")[2]
    table = re.search(r"(?:^\|.*\n)+", section, re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def listed(page, heading):
    return {name for row in rows(page, heading) for name in re.findall("`(.*?)`", row[0])}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_sections_are_current(page):
    assert TEXTS[page] == regenerated(TEXTS[page]), "run python -m docs.tables"


def test_every_span_attribute_is_listed():
    source = (Path(names.__file__).parent / "attributes.py").read_text(encoding="utf-8")
    exported = {getattr(names, name) for name in re.findall(r"\bn\.(?!HASHES)([A-Z_]+)", source)}
    assert listed("telemetry.md", "The span") == exported | set(names.HASHES.values())


def test_every_setting_is_listed_with_its_default():
    documented = {row[0]: row[1] for row in rows("telemetry.md", "Settings")}
    assert documented == {
        f"`{name.upper()}`": "none" if default in (None, {}) else f"`{str(default).lower()}`"
        for name, default in msgspec.structs.asdict(Settings()).items()
    }


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("Outcomes", turn.Outcome),
        ("Patterns", turn.Pattern),
        ("Layers", breaks.Layer),
        ("Kinds of change", breaks.Change),
    ],
)
def test_every_value_is_explained(heading, values):
    assert listed("causes.md", heading) == set(get_args(values))


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path):
    path = tmp_path / "test_example.py"
    path.write_text(EXAMPLES[name], encoding="utf-8")
    runner = ["-m", "pytest"] if "def test_" in EXAMPLES[name] else []
    run(sys.executable, *runner, path, cwd=tmp_path)


def test_example_settings_are_accepted(monkeypatch):
    examples = re.findall(rf"^export {PREFIX}(.*)", "\n".join(TEXTS.values()), re.MULTILINE)
    assert examples
    for example in examples:
        name, _, value = shlex.split(example)[0].partition("=")
        monkeypatch.setenv(PREFIX + name, value)
        assert getattr(Settings.load(), name.lower()) != getattr(Settings(), name.lower())


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", TEXTS[target].lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
